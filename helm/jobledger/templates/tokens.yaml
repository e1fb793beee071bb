{{- if not .Values.tokens.existingSecret }}
{{- $name := include "jobledger.tokenSecret" . }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- $admin := get $kept "admin" | b64dec | default (randAlphaNum 40) }}
{{- $metrics := get $kept "metrics" | b64dec | default (randAlphaNum 40) }}
{{- $tokens := list
  (dict "name" "admin" "secret" $admin "scopes" (list "admin"))
  (dict "name" "metrics" "secret" $metrics "scopes" (list "read")) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "jobledger.labels" . | nindent 4 }}
data:
  admin: {{ b64enc $admin | quote }}
  metrics: {{ b64enc $metrics | quote }}
  tokens: {{ toJson $tokens | b64enc | quote }}
{{- end }}
