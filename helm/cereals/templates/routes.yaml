{{- $ports := include "cereals.ports" . | fromYaml }}
{{- range $component, $port := pick $ports "gateway" "labeller" }}
{{- with (get $.Values $component).route }}
{{- if .parentRefs }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: {{ upper $port.name }}Route
metadata:
  {{- include "cereals.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- toYaml . | nindent 2 }}
  rules:
    - backendRefs:
        - name: {{ include "cereals.name" $ }}-{{ $component }}
          port: {{ $port.port }}
{{- end }}
{{- end }}
{{- end }}
