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

{{- /* Takes a list: the context, and the component's name. */}}
{{- define "vacate.componentMetadata" -}}
{{- $root := first . -}}
name: {{ include "vacate.name" $root }}-{{ last . }}
labels:
  app.kubernetes.io/name: vacate-{{ last . }}
  app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{- define "vacate.image" -}}
{{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "vacate.rebootAction" -}}
job:
  spec:
    hostPID: true
    automountServiceAccountToken: false
    imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
    containers:
      - name: reboot
        image: {{ include "vacate.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        command: {{ toJson .Values.rebootAction.command }}
        securityContext: {privileged: true, runAsUser: 0}
{{- end }}

{{- define "vacate.config" -}}
{{- $config := deepCopy (.Values.config | default dict) }}
{{- if (.Values.rebootAction).enabled }}
{{- $actions := $config.actions | default dict }}
{{- if hasKey $actions "reboot" }}
{{- fail "rebootAction.enabled: config.actions already has an action named reboot. Remove one of the two" }}
{{- end }}
{{- if not (and (kindIs "slice" .Values.rebootAction.command) .Values.rebootAction.command) }}
{{- fail "rebootAction.command: give a list of arguments" }}
{{- end }}
{{- $_ := set $config "actions" (set $actions "reboot" (include "vacate.rebootAction" . | fromYaml)) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- /* Takes a list: the context, a suffix for the name, and further labels. */}}
{{- define "vacate.labelledMetadata" -}}
{{- $metadata := include "vacate.metadata" (first .) | fromYaml }}
{{- $_ := set $metadata "name" (print $metadata.name (index . 1)) }}
{{- range $key, $value := last . }}
{{- $_ := set $metadata.labels $key (toString $value) }}
{{- end }}
{{- toYaml $metadata }}
{{- end }}
