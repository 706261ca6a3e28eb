apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cereals.metadata" (list . "config") | nindent 2 }}
data:
  cereals.yaml: |
    {{- include "cereals.settings" . | nindent 4 }}
  rayjob.yaml: |
    {{- include "cereals.rayJob" . | nindent 4 }}
  ray_bootstrap_config.yaml: "{}"
