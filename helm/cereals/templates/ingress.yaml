{{- $ports := include "cereals.ports" . | fromYaml }}
{{- range $component, $port := pick $ports "gateway" "labeller" }}
{{- with (get $.Values $component).ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "cereals.metadata" (list $ $component) | nindent 2 }}
  annotations:
    {{- $protocol := empty $.Values.gateway.tls.existingSecret | ternary "GRPC" "GRPCS" }}
    {{- $nginx := dict "nginx.ingress.kubernetes.io/backend-protocol" $protocol "nginx.ingress.kubernetes.io/proxy-body-size" "64m" }}
    {{- merge (dict) .annotations (ternary $nginx dict (eq $component "gateway")) | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  tls:
    - hosts: [{{ .host | quote }}]
      {{- with .tlsSecret }}
      secretName: {{ . | quote }}
      {{- end }}
  rules:
    - host: {{ .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "cereals.name" $ }}-{{ $component }}
                port: {name: {{ $port.name }}}
{{- end }}
{{- end }}
{{- end }}
