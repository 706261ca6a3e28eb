{{- range $component, $_ := include "cereals.ports" . | fromYaml }}
{{- if gt (int (get $.Values $component).replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "cereals.metadata" (list $ $component) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "cereals.selector" (list $ $component) | nindent 6 }}
{{- end }}
{{- end }}
