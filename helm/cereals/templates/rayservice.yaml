apiVersion: ray.io/v1
kind: RayService
metadata:
  {{- include "cereals.metadata" (list . "scorer") | nindent 2 }}
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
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
