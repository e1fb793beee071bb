{{- if .Values.pruneJob.enabled }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "jobledger.name" . }}-prune
  labels: {{- include "jobledger.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.pruneJob.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template: {{- include "jobledger.pod" (dict "root" . "component" "prune") | nindent 8 }}
{{- end }}
