# A trial that fits one node of 2 cores and 16 GiB: no GPU, and PostgreSQL and MinIO bundled.
# Make the Secret first, and name your image, as docs/operations.md shows.
settings:
  classes: [road, car, person]
  training: {cache_gb: 2}

postgresql:
  bundled:
    enabled: true
    resources: &little
      requests: {cpu: 50m, memory: 256Mi}
s3:
  bundled: {enabled: true, resources: *little}

gateway: {replicas: 1, resources: *little}
labeller: {replicas: 1, resources: *little}
selector: {resources: *little}
console: {resources: *little}
coordinator: {resources: *little}
scorer:
  maxWorkers: 1
  cpus: 2
  gpus: 0
  resources:
    requests: {cpu: 200m, memory: 2Gi}
    limits: {memory: 4Gi}
trainer:
  cpus: 2
  gpus: 0
  resources:
    requests: {cpu: 200m, memory: 3Gi}
    limits: {memory: 6Gi}
ray:
  head:
    resources:
      requests: {cpu: 100m, memory: 2Gi}
