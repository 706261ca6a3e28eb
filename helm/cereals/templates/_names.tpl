{{/*
The prefix of every name. KubeRay allows 47 characters and no leading digit or dot, so a release
name that would break that is cut, and a hash keeps it distinct.
*/}}
{{- define "cereals.name" -}}
{{- $name := .Values.fullnameOverride | default .Release.Name -}}
{{- if regexMatch "^[a-z][a-z0-9-]{0,27}$" $name -}}
{{- $name -}}
{{- else -}}
{{- $stem := regexReplaceAll "^[0-9]" (replace "." "-" $name) "r$0" -}}
{{- printf "%s-%s" ($stem | trunc 19) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- end -}}

{{/* Templates below take (list $ COMPONENT). */}}

{{/*
Selectors leave out app.kubernetes.io/instance: Argo CD rewrites that label, and prunes objects
that carry it and are not in Git, as a RayJob is not.
*/}}
{{- define "cereals.selector" -}}
cereals-installation: {{ include "cereals.name" (first .) | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "cereals.labels" -}}
{{- $ := first . -}}
{{ include "cereals.selector" . }}
app.kubernetes.io/name: cereals
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "cereals.metadata" -}}
name: {{ include "cereals.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "cereals.labels" . | nindent 2 }}
{{- end -}}

{{/* The value of Prometheus's `job` label, which scopes the alerts and the dashboard. */}}
{{- define "cereals.job" -}}
{{ .Release.Namespace }}/{{ include "cereals.name" . }}
{{- end -}}

{{- define "cereals.ports" -}}
gateway: {name: grpc, port: 50051}
selector: {name: grpc, port: 50052}
console: {name: http, port: 8470}
{{- if .Values.labeller.enabled }}
labeller: {name: http, port: 8090}
{{- end }}
{{- end -}}

{{- define "cereals.monitoringMetadata" -}}
{{ include "cereals.metadata" . }}
  {{- with (first .).Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}
