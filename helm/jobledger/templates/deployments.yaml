{{- $shared := include "jobledger.sharedStore" . }}
{{- range $component := splitList "," (include "jobledger.components" .) }}
{{- $own := get $.Values $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "jobledger.name" $ }}-{{ $component }}
  labels: {{- include "jobledger.labels" $ | nindent 4 }}
spec:
  {{- if not $own.autoscaling.enabled }}
  replicas: {{ kindIs "invalid" $own.replicas | ternary (empty $shared | ternary 1 2) $own.replicas }}
  {{- end }}
  {{- if $shared }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}
  {{- else }}
  # The old pod must be gone before the new one opens the file.
  strategy:
    type: Recreate
  {{- end }}
  selector:
    matchLabels:
      {{- include "jobledger.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  template: {{- include "jobledger.pod" (dict "root" $ "component" $component) | nindent 4 }}
{{- end }}
