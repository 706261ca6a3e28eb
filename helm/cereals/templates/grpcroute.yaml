{{- with .Values.gateway.route }}
{{- if .parentRefs }}
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  {{- include "cereals.metadata" (list $ "gateway") | nindent 2 }}
spec:
  {{- toYaml . | nindent 2 }}
  rules:
    - backendRefs:
        - name: {{ include "cereals.name" $ }}-gateway
          port: {{ (include "cereals.ports" $ | fromYaml).gateway.port }}
{{- end }}
{{- end }}
