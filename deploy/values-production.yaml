# An example to copy: managed PostgreSQL, S3 through workload identity, and a pool of GPU nodes.
image:
  repository: registry.example.com/cereals
  tag: 0.2.0-cpu

settings:
  classes: [road, car, person]
  price: {currency: USD, fee: "0.05", per_click: "0.002"}
  budget: {total: 20000 money, round: 500 money}
  validation: {group: folder}
  sources:
    dashcam: {url: "s3://example-frames/dashcam", every: 10}
    partner: {url: "s3://frames", endpoint: "https://s3.partner.example.com"}
sourceSecrets:
  partner: {existingSecret: partner-bucket}

postgresql:
  host: cereals.db.example.com
  existingSecret: cereals-database
  passwordKey: password
  caKey: database.pem
caConfigMap: private-authorities

s3:
  endpoint: https://s3.eu-west-1.amazonaws.com
  region: eu-west-1
  url: s3://example-cereals/streets
  workloadIdentity: true
serviceAccount:
  annotations:
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/cereals

gateway:
  replicas: 3
  route:
    parentRefs: [{name: public, namespace: edge, sectionName: https}]
    hostnames: [labeling.example.com]
selector:
  replicas: 2
networkPolicy:
  gatewayFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: edge}

scorer:
  maxWorkers: 8
  image: &cuda {tag: 0.2.0-cuda}
  nodeSelector: &gpu-pool {pool: gpu}
  tolerations: &gpu-taint
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
trainer:
  workers: 2
  image: *cuda
  nodeSelector: *gpu-pool
  tolerations: *gpu-taint

monitoring:
  enabled: true
  labels: {release: kube-prometheus-stack}
