{{- $annotations := deepCopy .Values.serviceAccount.annotations }}
{{- with .Values.azureWorkloadIdentity.clientId }}
{{- $_ := set $annotations "azure.workload.identity/client-id" . }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "jobledger.name" . }}
  labels: {{- include "jobledger.labels" . | nindent 4 }}
  annotations: {{ toJson $annotations }}
automountServiceAccountToken: false
