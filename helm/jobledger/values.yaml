image:
  # Built from the Dockerfile, or from that image and your jobs.
  repository: jobledger
  # The chart's appVersion, if empty. Put it in quotes: YAML reads 1.0 as 1, and 0123 as 83.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# With neither a Secret nor a URL, one pod does everything, on SQLite.
# With one of them, the API and the workers are separate Deployments.
store:
  # A Secret that holds the store's URL under `key`.
  existingSecret: ""
  key: url
  # For a URL without a password, such as azure-tables://ACCOUNT.
  url: ""

# SQLite's volume. It outlives `helm uninstall`.
persistence:
  size: 5Gi
  storageClass: ""
  existingClaim: ""

# local or celery.
engine: local
broker:
  # A Secret that holds the Celery engine's broker_url under `key`.
  existingSecret: ""
  key: url

# The Celery app to monitor. Its other settings, such as celery_send, go in `config`.
celeryEvents:
  # A Secret that holds the URL of the app's broker under `key`.
  existingSecret: ""
  key: url

tokens:
  # A Secret whose key `tokens` holds a JSON list of tokens. For a ServiceMonitor, its key `metrics`
  # holds the secret of one that may read. If empty, the chart generates such a Secret, once.
  existingSecret: ""

secretKeys:
  # A Secret that holds the setting secret_keys under `key`: keys, separated by commas.
  existingSecret: ""
  key: keys

# OpenID Connect. Its [oidc] table goes in `config`.
oidc:
  # A Secret that holds the client's secret under `key`, if the issuer has given one.
  existingSecret: ""
  key: client-secret
  # Mounts the API pods' own token and the cluster's CA, with which they read the keys of the
  # cluster's service accounts.
  readClusterKeys: false

# Modules or files in the image that hold @job functions.
jobs: []

# The text of four files. Give your own with --set-file, as in --set-file config=jobledger.toml.
# A change to logLevels reaches running pods. A change to any other replaces them.
config: |
  [jobs.hello]
  command = ["echo", "Hello,", "{name}"]
  params = { name = { type = "string" } }
manifest: ""
schedules: ""
logLevels: ""

# How long running jobs get to finish when their pod stops. The pod gets 30 seconds more.
shutdownGraceSeconds: 30

api:
  # 1 on SQLite and 2 otherwise, if null.
  replicas: null
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 512Mi}
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 6
    metrics: &cpu
      - type: Resource
        resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}

# On SQLite, the one pod takes its concurrency, queues and resources from here.
worker:
  # 2, if null.
  replicas: null
  # Child processes in each pod.
  concurrency: 2
  # Those of all its jobs, if empty.
  queues: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 1Gi}
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    metrics: *cpu

service:
  type: ClusterIP
  port: 8080

ingress:
  enabled: false
  className: ""
  host: ""
  # Any other path also becomes the setting root_path.
  path: /
  tlsSecret: ""
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Prunes from a CronJob, and turns the API's own timer off.
pruneJob:
  enabled: false
  schedule: "17 * * * *"
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

# Runs `jobledger upgrade --old-stopped` as a Job, if Helm finds only Pods of this image. So it takes
# a second `helm upgrade`, after the rollout. The older jobledger cannot use the store afterwards.
upgradeJob:
  enabled: false
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# Lets the API list Pods, from which backfill reads run times.
backfillRole:
  enabled: false
  # The release's, if empty.
  namespaces: []

azureWorkloadIdentity:
  # The managed identity that the pods act as.
  clientId: ""

serviceAccount:
  annotations: {}

# For every pod, in Kubernetes's own form.
env: []
envFrom: []
volumes: []
volumeMounts: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
