{{- if .Values.backfillRole.enabled }}
{{- /* Releases of one name in two namespaces may both look into a third. */}}
{{- $name := printf "%s-%s-backfill" .Release.Namespace (include "jobledger.name" .) }}
{{- range .Values.backfillRole.namespaces | default (list .Release.Namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "jobledger.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote . }}
  labels: {{- include "jobledger.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "jobledger.name" $ }}
    namespace: {{ quote $.Release.Namespace }}
{{- end }}
{{- end }}
