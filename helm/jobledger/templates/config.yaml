apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "jobledger.name" . }}
  labels: {{- include "jobledger.labels" . | nindent 4 }}
data:
  jobledger.toml: {{ quote .Values.config }}
  log-levels.conf: {{ quote .Values.logLevels }}
  {{- with .Values.manifest }}
  manifest.json: {{ quote . }}
  {{- end }}
  {{- with .Values.schedules }}
  schedules.yaml: {{ quote . }}
  {{- end }}
