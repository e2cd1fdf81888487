{{- $monitor := (.Values.monitoring).serviceMonitor | default dict }}
{{- $rule := (.Values.monitoring).prometheusRule | default dict }}
{{- $dashboard := (.Values.monitoring).dashboard | default dict }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "vacate.labelledMetadata" (list . "" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "vacate.selector" . | nindent 6 }}
  endpoints:
    - interval: {{ $monitor.interval | default "30s" | quote }}
      {{- if .Values.tls.secret }}
      port: https
      scheme: https
      tlsConfig:
        {{- with $monitor.tlsConfig }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        ca: {secret: {name: {{ .Values.tls.secret | quote }}, key: tls.crt}}
        serverName: {{ include "vacate.name" . }}.{{ .Release.Namespace }}.svc
        {{- end }}
      {{- else }}
      port: http
      {{- end }}
{{- end }}
{{- if $rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "vacate.labelledMetadata" (list . "" $rule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "vacate.labelledMetadata" (list . "-dashboard" $dashboard.labels) | nindent 2 }}
data:
  vacate.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
