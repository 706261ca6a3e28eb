apiVersion: ray.io/v1
kind: RayService
metadata:
  # Not "-scorer": KubeRay owns fields of the object that release 0.1.0 gave that name.
  name: {{ include "cereals.name" . }}-scorers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cereals.labels" (list . "scorer") | nindent 4 }}
  # To add this itself, KubeRay rewrites the whole object. It then owns the worker groups, and
  # Helm 4 fails every upgrade with a conflict.
  finalizers: [ray.io/rayservice-finalizer]
spec:
  serveConfigV2: |
    http_options:
      host: {{ .Values.listenAddress | quote }}
      port: 8000
    logging_config:
      encoding: JSON
    applications:
      - name: scorer
        import_path: cereals.scorer.app:build
        route_prefix: /
  rayClusterConfig:
    {{- /* No worker is kept, so the second cluster that an upgrade builds needs no spare GPU. */}}
    {{- include "cereals.rayCluster" (list . "scorer" 0 (int .Values.scorer.maxWorkers)) | nindent 4 }}
