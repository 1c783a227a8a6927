# The gateway's own configuration. It needs `auth` and `agents`; the chart sets `listen`, `admin.listen` and
# `state_dir`. It becomes a ConfigMap, so write each secret as {file: /etc/secrets/NAME/KEY} or as ${VARIABLE}.
# `grpc: {listen: "0.0.0.0:50051"}` adds that port to the pod, the Service and the network policy.
# With `redis` and no `store_key`, the chart makes a key and keeps it in a Secret. Set your own if you deploy through
# `helm template`, as Argo CD does: that cannot read the Secret back, so the chart makes no key.
config:
  shutdown:
    delay: 5   # still taking calls, while the cluster stops routing to the pod
    drain: 60  # then for open calls and streams; the pod's grace period follows from these two

# Existing ConfigMaps that make up `agents_dir`, such as one for each team. The key `agents.yaml` of each maps ids to
# agents, and changes apply without Helm. One that is missing adds no agents.
agentConfigMaps: []
# Hooks' code, by module name: `--set-file hookModules.guards=guards.py` for `use: "guards:Redact"`. A change replaces
# the pods. For hooks with dependencies, build an image on top of the gateway's.
hookModules: {}

# A job that runs `a2a-gateway validate --no-secrets` before each install or upgrade, which stops if the job fails.
validation:
  enabled: true
  # A service mesh's proxy would keep the job from ending.
  podLabels:
    sidecar.istio.io/inject: "false"
  podAnnotations:
    linkerd.io/inject: disabled

# Existing Secrets, each mounted at /etc/secrets/NAME. The gateway follows changes to them without a restart.
secrets: []
# As in a container. A changed variable takes effect only in a new pod.
env: []
envFrom: []

image:
  repository: a2a-gateway  # build the Dockerfile and push it to your registry
  tag: ""                  # default: the chart's appVersion
  digest: ""               # instead of a tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one replica, or autoscaling, needs `config.redis`.
replicaCount: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCPUUtilizationPercentage: 70
# Made when there can be more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Without `config.redis`, the records of who owns which task are kept on this volume, which outlives the release.
# SQLite needs a block device, not a network file system.
persistence:
  existingClaim: ""
  storageClassName: ""
  size: 5Gi

service:
  type: ClusterIP
  port: 80
  annotations: {}

# Both take their host and path from `config.public_url`.
httpRoute:
  enabled: false
  parentRefs: []
ingress:
  enabled: false
  className: ""
  tlsSecretName: ""
  # For ingress-nginx. Give another controller the same: no buffering, and more time than `timeouts.reply`.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m
    nginx.ingress.kubernetes.io/proxy-buffer-size: 32k

networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy's `from`. Empty admits all. Agents that push notifications are callers too.
  callers: []
  # Peers that may read the metrics and the console. Empty admits none; the kubelet's probes always pass.
  admin: []
  # Rules, as in a NetworkPolicy's `egress`, for agents, issuers, Redis and webhooks; DNS is added. Empty allows all.
  egress: []

# For the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard loader.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# One process uses one core, so add replicas rather than CPU. The memory limit covers all of the gateway's default
# bounds together; docs/deploying.md has the sum, for when you raise one.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 2Gi}

serviceAccount:
  create: true
  name: ""               # default: the release's
  annotations: {}        # for workload identity
  automountToken: false  # true to fetch the keys of this cluster's own issuer
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
# As in a pod; `extraVolumeMounts` are the gateway's.
priorityClassName: ""
initContainers: []
extraVolumes: []
extraVolumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
