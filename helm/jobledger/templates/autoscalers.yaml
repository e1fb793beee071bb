{{- range $component := splitList "," (include "jobledger.components" .) }}
{{- $own := (get $.Values $component).autoscaling }}
{{- if $own.enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "jobledger.name" $ }}-{{ $component }}
  labels: {{- include "jobledger.labels" $ | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "jobledger.name" $ }}-{{ $component }}
  minReplicas: {{ $own.minReplicas }}
  maxReplicas: {{ $own.maxReplicas }}
  metrics: {{- toYaml $own.metrics | nindent 4 }}
{{- end }}
{{- end }}
