{{- define "cereals.peer" -}}
podSelector:
  matchLabels:
    {{- include "cereals.selector" . | nindent 4 }}
{{- end }}

{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $ports := include "cereals.ports" . | fromYaml }}
{{- $peer := dict }}
{{- range list "console" "coordinator" "scorer" "trainer" "test" }}
{{- $_ := set $peer . (include "cereals.peer" (list $ .) | fromYaml) }}
{{- end }}
{{- $own := list (dict "podSelector" (dict "matchLabels" (dict "cereals-installation" (include "cereals.name" .)))) }}
{{- $callers := list $peer.coordinator $peer.test }}

{{- /* For each component, rows of (peers, port); port 0 is any. */}}
{{- $allowed := dict
  "gateway" (list (list $policy.gatewayFrom $ports.gateway.port) (list $callers $ports.gateway.port))
  "console" (list (list $policy.consoleFrom $ports.console.port) (list (list $peer.test) $ports.console.port))
  "selector" (list (list $callers $ports.selector.port))
  "scorer" (list (list (list $peer.scorer) 0) (list (append $callers $peer.console) 8000) (list $policy.kuberayFrom 8000) (list $policy.kuberayFrom 8265))
  "trainer" (list (list (list $peer.trainer) 0) (list $policy.kuberayFrom 8265))
}}
{{- with $ports.labeller }}
{{- $_ := set $allowed "labeller" (list (list $policy.gatewayFrom .port) (list (list $peer.test) .port)) }}
{{- end }}
{{- if .Values.postgresql.bundled.enabled }}
{{- $_ := set $allowed "postgresql" (list (list $own 5432)) }}
{{- end }}
{{- if .Values.s3.bundled.enabled }}
{{- $_ := set $allowed "minio" (list (list $own 9000)) }}
{{- end }}
# Selects every pod of the installation, so whatever no policy here allows is refused.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cereals.metadata" (list . "metrics") | nindent 2 }}
spec:
  {{- first $own | toYaml | nindent 2 }}
  policyTypes: [Ingress]
  {{- with $policy.metricsFrom }}
  ingress:
    - ports: [{port: 9464}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
{{- range $component, $rows := $allowed }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cereals.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- include "cereals.peer" (list $ $component) | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $rows }}
    {{- /* Kubernetes reads a rule with no peers as open to all. */}}
    {{- if first . }}
    - from:
        {{- first . | toYaml | nindent 8 }}
      {{- with last . }}
      ports: [{port: {{ . }}}]
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
