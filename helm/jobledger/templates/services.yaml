{{- range $component := splitList "," (include "jobledger.components" .) }}
{{- $serves := eq $component "api" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "jobledger.name" $ }}{{ if not $serves }}-worker{{ end }}
  labels: {{- include "jobledger.labels" $ | nindent 4 }}
spec:
  {{- if $serves }}
  type: {{ $.Values.service.type }}
  {{- else }}
  # It only lets Prometheus find each worker.
  clusterIP: None
  {{- end }}
  ports:
    - {name: http, port: {{ ternary $.Values.service.port 8080 $serves }}, targetPort: http}
  selector:
    {{- include "jobledger.selector" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
{{- end }}
