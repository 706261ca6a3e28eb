{{- range $component, $port := include "cereals.ports" . | fromYaml }}
{{- $service := (get $.Values $component).service | default dict }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "cereals.metadata" (list $ $component) | nindent 2 }}
  {{- with $service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector:
    {{- include "cereals.selector" (list $ $component) | nindent 4 }}
  ports:
    - name: {{ $port.name }}
      port: {{ $port.port }}
      targetPort: {{ $port.name }}
      {{- if eq $component "gateway" }}
      appProtocol: {{ empty $.Values.gateway.tls.existingSecret | ternary "kubernetes.io/h2c" "https" }}
      {{- end }}
{{- end }}
---
# Apart from the others, so that exposing the gateway never exposes what has been spent.
apiVersion: v1
kind: Service
metadata:
  {{- include "cereals.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    cereals-installation: {{ include "cereals.name" . | quote }}
    app.kubernetes.io/name: cereals
  ports:
    - {name: telemetry, port: 9464, targetPort: telemetry}
