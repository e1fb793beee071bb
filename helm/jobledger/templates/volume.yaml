{{- if not (or (include "jobledger.sharedStore" .) .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "jobledger.name" . }}
  labels: {{- include "jobledger.labels" . | nindent 4 }}
  annotations:
    # It holds the guards, without which a run-once job could run again.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.persistence.size }}
{{- end }}
