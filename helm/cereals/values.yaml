# The project's settings, as in cereals.yaml. `classes` is required. Addresses, ports and
# credentials are refused here: the chart sets them from the values below.
settings: {}
  # classes: [road, car, person]
  # budget: {total: 500000 clicks}
  # sources:
  #   dashcam: {url: "s3://frames/2026", every: 10}
  #   archive: {url: /pool/archive}

# Keys for those of settings.sources that do not share the store's.
sourceSecrets: {}
  # dashcam: {existingSecret: frames, accessKeyKey: access-key, secretKeyKey: secret-key}

# Volumes, each with a mountPath. All pods but the gateway, labeller and selector mount them
# read-only.
volumes: []
  # - {name: archive, mountPath: /pool/archive, persistentVolumeClaim: {claimName: archive}}

# Built from the repository's Dockerfile.
image:
  repository: ""  # required, since none is published
  tag: ""  # the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent

# The chart has no default password and makes no Secret: create them before you install it.
tokens:
  existingSecret: cereals
  internalKey: internal-token
  consoleKey: console-token
  # KubeRay fixes this one's key as `auth_token`. Unset: existingSecret.
  raySecret: ""

postgresql:
  host: ""  # a name or an address, without the port
  port: 5432
  database: cereals
  user: cereals
  existingSecret: cereals
  passwordKey: postgresql-password
  # Unset: verify-full with a caKey, require without one, disable for the bundled server.
  sslMode: ""
  caKey: ""  # in caConfigMap
  bundled:
    enabled: false
    image: docker.io/library/postgres:18
    size: 8Gi  # fixed at install
    storageClass: ""
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 1Gi}

s3:
  endpoint: ""  # such as https://s3.eu-west-1.amazonaws.com
  region: us-east-1
  url: s3://cereals  # a bucket, and a prefix if it is shared
  existingSecret: cereals
  accessKeyKey: s3-access-key
  secretKeyKey: s3-secret-key
  # On AWS only: use no keys, and bind a role through serviceAccount.annotations.
  workloadIdentity: false
  caKey: ""  # in caConfigMap
  bundled:
    enabled: false
    # MinIO is archived, and has deleted its images from Docker Hub. Mirror this one if you rely on it.
    image: quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z@sha256:14cea493d9a34af32f524e538b8346cf79f3321eff8e708c1e2960462bd8936e
    size: 50Gi  # fixed at install
    storageClass: ""
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}

# A ConfigMap of private authorities in PEM, mounted at /etc/cereals-ca.
caConfigMap: ""

serviceAccount:
  annotations: {}

gateway:
  replicas: 2
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  tls:
    # A kubernetes.io/tls Secret, mounted at /etc/cereals-tls. Renewals need no restart.
    existingSecret: ""
  service:
    type: ClusterIP
    annotations: {}
  # A host makes an Ingress.
  ingress:
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}
  # A parent makes a GRPCRoute.
  route:
    parentRefs: []
    hostnames: []

# The page on which vendors' people answer questions. It has no way to the console.
labeller:
  enabled: false
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  # A host makes an Ingress. The page needs the root of a name of its own.
  ingress:
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}
  # A parent makes an HTTPRoute. Name a listener that ends TLS.
  route:
    parentRefs: []
    hostnames: []

selector:
  replicas: 1
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}

console:
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

coordinator:
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 4Gi}

# Ray Serve workers, one replica each, which also fit the default model. None runs between rounds.
scorer:
  maxWorkers: 4
  cpus: 4  # torch's threads, and the CPU request unless `resources` has one
  gpus: 1  # a worker that cannot use its GPU fails, and says why
  resources:
    requests: {memory: 8Gi}
    limits: {memory: 8Gi}

# The workers of any other fit, or of a sweep, which exist only while it runs.
trainer:
  workers: 1
  cpus: 4
  gpus: 1
  deadlineSeconds: 86400
  # Node autoscalers are asked to leave a running job alone.
  podAnnotations:
    karpenter.sh/do-not-disrupt: "true"
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
  resources:
    requests: {memory: 16Gi}
    limits: {memory: 16Gi}

ray:
  version: "2.61.0"  # as in the image
  gpuResource: nvidia.com/gpu
  # The head of each Ray cluster. It needs no GPU, so it takes the shared `image`.
  head:
    resources:
      requests: {cpu: "1", memory: 4Gi}
      limits: {memory: 4Gi}

# These limit incoming traffic only. Each list holds NetworkPolicy peers; an empty one admits nobody.
networkPolicy:
  enabled: true
  gatewayFrom:  # and the labeller's
    - namespaceSelector: {}
    - ipBlock: {cidr: 0.0.0.0/0}
  consoleFrom: []  # `kubectl port-forward` needs none
  metricsFrom:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}
  kuberayFrom:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: kuberay-operator}

# Monitors, alerts and a Grafana dashboard. Needs the Prometheus operator's CRDs.
monitoring:
  enabled: false
  labels: {}  # what your Prometheus selects by
  interval: 30s
  stuckMinutes: 180
  emptyQueueMinutes: 60

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# For every pod. These and `image` may also be set under gateway, labeller, selector, console,
# coordinator, scorer, trainer or ray.head.
imagePullSecrets: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
runtimeClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []

listenAddress: 0.0.0.0  # "::" on an IPv6 cluster
fullnameOverride: ""
