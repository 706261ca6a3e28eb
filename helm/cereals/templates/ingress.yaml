{{- with .Values.gateway.ingress }}
{{- if .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "cereals.metadata" (list $ "gateway") | nindent 2 }}
  annotations:
    {{- $protocol := empty $.Values.gateway.tls.existingSecret | ternary "GRPC" "GRPCS" }}
    {{- $nginx := dict "nginx.ingress.kubernetes.io/backend-protocol" $protocol "nginx.ingress.kubernetes.io/proxy-body-size" "64m" }}
    {{- merge (dict) .annotations $nginx | toYaml | nindent 4 }}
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
                name: {{ include "cereals.name" $ }}-gateway
                port: {name: grpc}
{{- end }}
{{- end }}
