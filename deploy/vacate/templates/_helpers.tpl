{{- define "vacate.name" -}}
{{- if contains "vacate" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name }}-vacate{{ end -}}
{{- end }}

{{- define "vacate.selector" -}}
app.kubernetes.io/name: vacate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vacate.clusterMetadata" -}}
name: {{ include "vacate.name" . }}
labels:
  {{- include "vacate.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "vacate.metadata" -}}
{{ include "vacate.clusterMetadata" . }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}
