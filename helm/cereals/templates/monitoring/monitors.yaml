{{- define "cereals.scrape" -}}
- port: telemetry
  interval: {{ .Values.monitoring.interval }}
  # Or the metrics' own `service` label would become `exported_service`.
  honorLabels: true
  relabelings:
    - {action: replace, targetLabel: job, replacement: {{ include "cereals.job" . | quote }}}
    - action: replace
      targetLabel: component
      sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
{{- end }}

{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "cereals.monitoringMetadata" (list . "services") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "cereals.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    {{- include "cereals.scrape" . | nindent 4 }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "cereals.monitoringMetadata" (list . "ray") | nindent 2 }}
spec:
  selector:
    matchLabels:
      cereals-installation: {{ include "cereals.name" . | quote }}
      ray.io/node-type: worker
  podMetricsEndpoints:
    {{- include "cereals.scrape" . | nindent 4 }}
{{- end }}
