# docs/kubernetes.md explains the chart, and values.schema.json checks these values.

image:
  repository: localhost/weighpoint # as ./run package names it, for nodes that have loaded it
  tag: "" # by default the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names

# The text of the job's file, as from `--set-file job=job.yaml`, and key=value words that override
# it. The chart sets `out` and `services`. Relative paths are in the data volume.
job: ""
overrides: []

# What is mounted at /data, read-only: one of these.
data:
  volume: {} # a volume source, such as {persistentVolumeClaim: {claimName: corpus}}
  text: "" # a small text itself, as from `--set-file data.text=FILE`; it is the job's data.text

# What all workers mount at /out. The run's folder is /out/RELEASE.
output:
  volume: {} # a volume source; by default a new claim, which outlives the release
  size: 20Gi
  storageClass: ""
  accessMode: ReadWriteMany # ReadWriteOnce puts all workers on one node

workers:
  count: 2 # pipeline.stages times pipeline.replicas
  gpus: 1 # for each; 0 trains on processors
  gpuResource: nvidia.com/gpu
  resources:
    requests: {cpu: 1}
    limits: {memory: 8Gi} # also the size of /dev/shm
  graceSeconds: 120 # for the steps under way and a commit
  backoffLimit: 6 # crashes, such as for lack of memory; evictions do not count
  env: []
  nodeSelector: {}
  tolerations: []
  nodeAffinity: {}
  priorityClassName: ""
  runtimeClassName: ""
  serviceAccountName: ""
  labels: {}
  annotations: {}

parameters:
  # `pods`, or `sidecar` for a service in each worker's pod, with its store on the output volume.
  # A sidecar takes only `options`, `resources` and `graceSeconds` from here.
  mode: pods
  options: [] # more for `weighpoint serve`, such as --threads=8
  shards: 1
  replicas: 2 # of each shard, with the one that serves
  spread: required # each on its own node; or `preferred`
  topologyKey: kubernetes.io/hostname
  storage: {size: 20Gi, storageClass: ""}
  resources:
    requests: {cpu: 1}
    limits: {memory: 4Gi} # the service's --memory follows from it
  graceSeconds: 120 # three quarters of it for the job to commit
  nodeSelector: {}
  tolerations: []
  nodeAffinity: {}
  priorityClassName: ""
  runtimeClassName: ""
  serviceAccountName: ""
  labels: {}
  annotations: {}

# A pod that logs the run's progress and has its folder, also when the workers have ended.
viewer:
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 1Gi}

# Whose files the pods make and read. OpenShift chooses for itself, and needs `null` here.
podSecurityContext: {runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}

# Secrets that are not named here are generated, and kept across upgrades and uninstalls.
security:
  enabled: true # false has neither TLS nor a token
  tlsSecret: "" # has tls.crt, tls.key and ca.crt
  tlsName: "" # the name in that certificate; by default `weighpoint`
  tokenSecret: "" # has `token`

networkPolicy:
  enabled: true
  clients: [] # who besides the release's pods may call the services
  scrapers: # who may read the metrics
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

monitoring:
  logs: text # or json
  operator: false # adds a PodMonitor and the alerts, for the Prometheus Operator
  labels: {} # by which the operator selects those
