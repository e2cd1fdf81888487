apiVersion: v1
kind: Service
metadata:
  {{- include "vacate.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "vacate.selector" . | nindent 4 }}
  ports:
    - {name: {{ if .Values.tls.secret }}https{{ else }}http{{ end }}, port: {{ .Values.service.port }}, targetPort: web}
