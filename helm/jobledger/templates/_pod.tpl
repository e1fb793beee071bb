{{/* Each takes a dict of `root` and `component`, which is api, worker, prune or upgrade. */}}

{{- define "jobledger.pod" -}}
{{- $values := .root.Values }}
{{- $name := include "jobledger.name" .root }}
{{- $shared := include "jobledger.sharedStore" .root }}
{{- $serves := eq .component "api" }}
{{- $exits := has .component (list "prune" "upgrade") }}
{{- $sized := get (dict "api" (ternary $values.api $values.worker (not (empty $shared))) "worker" $values.worker "prune" $values.pruneJob "upgrade" $values.upgradeJob) .component -}}
metadata:
  labels:
    {{- include "jobledger.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
    {{- if $values.azureWorkloadIdentity.clientId }}
    azure.workload.identity/use: "true"
    {{- end }}
    {{- with $values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    checksum/config: {{ list $values.config $values.manifest $values.schedules | toJson | sha256sum | quote }}
    {{- with $values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  serviceAccountName: {{ $name }}
  automountServiceAccountToken: {{ and $serves (or $values.backfillRole.enabled $values.oidc.readClusterKeys) }}
  # They would be variables called JOBLEDGER_*, and be read as settings.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add $values.shutdownGraceSeconds 30 }}
  {{- if $exits }}
  restartPolicy: Never
  {{- end }}
  securityContext: {{ toJson $values.podSecurityContext }}
  {{- range $field, $value := dict "imagePullSecrets" $values.image.pullSecrets "nodeSelector" $values.nodeSelector "tolerations" $values.tolerations "affinity" $values.affinity }}
  {{- if $value }}
  {{ $field }}: {{ toJson $value }}
  {{- end }}
  {{- end }}
  containers:
    - name: jobledger
      image: {{ include "jobledger.image" .root | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      {{- if $serves }}
      args: [serve{{ if $shared }}, --no-worker{{ end }}]
      {{- else }}
      args: [{{ .component }}{{ if eq .component "upgrade" }}, --old-stopped{{ end }}]
      {{- end }}
      workingDir: /data
      env:
        {{- include "jobledger.env" . | nindent 8 }}
        {{- with $values.env }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $values.envFrom }}
      envFrom: {{ toJson . }}
      {{- end }}
      {{- if not $exits }}
      ports:
        - {name: http, containerPort: 8080}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 2
        failureThreshold: 90
      # /healthz never asks the store, so an outage restarts nothing.
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 2
      {{- end }}
      {{- if and $serves $shared }}
      # Requests still arrive until every node has dropped the pod from the Service.
      lifecycle:
        preStop:
          exec: {command: [sleep, "5"]}
      {{- end }}
      resources: {{ toJson $sized.resources }}
      securityContext: {{ toJson $values.securityContext }}
      volumeMounts:
        - {name: config, mountPath: /etc/jobledger, readOnly: true}
        - {name: data, mountPath: /data}
        - {name: tmp, mountPath: /tmp}
        {{- with $values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
  volumes:
    - name: config
      configMap: {name: {{ $name }}}
    - name: data
      {{- if $shared }}
      emptyDir: {}
      {{- else }}
      persistentVolumeClaim: {claimName: {{ $values.persistence.existingClaim | default $name | quote }}}
      {{- end }}
    - name: tmp
      emptyDir: {}
    {{- with $values.volumes }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}

{{- define "jobledger.env" -}}
{{- $values := .root.Values }}
{{- $plain := dict "CONFIG" "/etc/jobledger/jobledger.toml" }}
{{- $secret := dict }}
{{- with $values.store.existingSecret }}
  {{- $_ := set $secret "STORE" (dict "name" . "key" $values.store.key) }}
{{- else }}
  {{- $_ := set $plain "STORE" ($values.store.url | default "sqlite:////data/jobledger.db") }}
{{- end }}
{{- if has .component (list "api" "worker") }}
  {{- $_ := set $secret "TOKENS" (dict "name" (include "jobledger.tokenSecret" .root) "key" "tokens") }}
  {{- with $values.secretKeys.existingSecret }}
    {{- $_ := set $secret "SECRET_KEYS" (dict "name" . "key" $values.secretKeys.key) }}
  {{- end }}
  {{- with $values.broker.existingSecret }}
    {{- $_ := set $secret "BROKER_URL" (dict "name" . "key" $values.broker.key) }}
  {{- end }}
  {{- $plain = merge $plain (dict
    "HOST" "0.0.0.0"
    (ternary "PORT" "METRICS_PORT" (eq .component "api")) "8080"
    "ENGINE" $values.engine
    "JOBS" (join "," $values.jobs)
    "QUEUE" (join "," $values.worker.queues)
    "CONCURRENCY" (toString (int $values.worker.concurrency))
    "SHUTDOWN_GRACE_SECONDS" (toString (int $values.shutdownGraceSeconds))
    "LOG_LEVELS" "/etc/jobledger/log-levels.conf"
    "MANIFEST" (ternary "" "/etc/jobledger/manifest.json" (empty $values.manifest))
    "SCHEDULES" (ternary "" "/etc/jobledger/schedules.yaml" (empty $values.schedules))) }}
{{- end }}
{{- if eq .component "api" }}
  {{- with $values.celeryEvents.existingSecret }}
    {{- $_ := set $secret "CELERY_EVENTS" (dict "name" . "key" $values.celeryEvents.key) }}
  {{- end }}
  {{- with $values.oidc.existingSecret }}
    {{- $_ := set $secret "OIDC_CLIENT_SECRET" (dict "name" . "key" $values.oidc.key) }}
  {{- end }}
  {{- if $values.pruneJob.enabled }}{{ $_ := set $plain "RETENTION_CHECK_SECONDS" "0" }}{{ end }}
  {{- if $values.ingress.enabled }}{{ $_ := set $plain "ROOT_PATH" (trimSuffix "/" $values.ingress.path) }}{{ end }}
{{- end }}
{{- $env := list }}
{{- range $name, $value := $plain }}
  {{- if $value }}{{ $env = append $env (dict "name" (print "JOBLEDGER_" $name) "value" $value) }}{{ end }}
{{- end }}
{{- range $name, $reference := $secret }}
  {{- $env = append $env (dict "name" (print "JOBLEDGER_" $name) "valueFrom" (dict "secretKeyRef" $reference)) }}
{{- end }}
{{- toYaml $env }}
{{- end }}
