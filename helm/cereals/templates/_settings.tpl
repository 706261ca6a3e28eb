{{/* cereals.yaml: the user's settings, and those that follow from the other values. */}}
{{- define "cereals.settings" -}}
{{- mergeOverwrite (deepCopy .Values.settings) (include "cereals.ownSettings" . | fromYaml) | toYaml -}}
{{- end -}}

{{- define "cereals.ownSettings" -}}
{{- $name := include "cereals.name" . -}}
{{- $ports := include "cereals.ports" . | fromYaml -}}
cache_dir: /home/cereals/cache
{{- with .Values.postgresql }}
ledger:
  {{- $mode := .sslMode | default (ternary "disable" (empty .caKey | ternary "require" "verify-full") .bundled.enabled) }}
  {{- $host := .host | default (printf "%s-postgresql" $name) }}
  url: "postgresql://{{ urlquery .user }}@{{ $host }}:{{ .port }}/{{ .database }}?sslmode={{ $mode }}{{ with .caKey }}&sslrootcert=/etc/cereals-ca/{{ . }}{{ end }}"
{{- end }}
{{- with .Values.s3 }}
store:
  url: {{ .url | quote }}
  endpoint: {{ .endpoint | default (printf "http://%s-minio:9000" $name) | quote }}
  region: {{ .region | quote }}
  workload_identity: {{ .workloadIdentity }}
  {{- with .caKey }}
  ca_file: "/etc/cereals-ca/{{ . }}"
  {{- end }}
{{- end }}
trainer:
  workers: {{ mul .Values.trainer.workers (max 1 .Values.trainer.gpus) }}
  gpu: {{ gt (int .Values.trainer.gpus) 0 }}
scorer:
  url: http://{{ $name }}-scorers-serve-svc:8000
  min_replicas: 0
  max_replicas: {{ .Values.scorer.maxWorkers }}
  cpus: {{ .Values.scorer.cpus }}
  gpus: {{ .Values.scorer.gpus }}
selector:
  host: {{ .Values.listenAddress | quote }}
  port: {{ $ports.selector.port }}
  address: {{ $name }}-selector:{{ $ports.selector.port }}
gateway:
  host: {{ .Values.listenAddress | quote }}
  port: {{ $ports.gateway.port }}
  {{- if .Values.gateway.tls.existingSecret }}
  certificate: /etc/cereals-tls/tls.crt
  private_key: /etc/cereals-tls/tls.key
  {{- else }}
  behind_tls_proxy: true
  {{- end }}
console:
  host: {{ .Values.listenAddress | quote }}
  port: {{ $ports.console.port }}
{{- with $ports.labeller }}
labeller:
  host: {{ $.Values.listenAddress | quote }}
  port: {{ .port }}
  {{- with include "cereals.host" $.Values.labeller }}
  url: "https://{{ . }}"
  {{- end }}
{{- end }}
metrics:
  host: {{ .Values.listenAddress | quote }}
  port: 9464
kubernetes:
  job_template: /etc/cereals/rayjob.yaml
{{- end -}}

{{/* The name by which an Ingress or a route exposes a component. Takes its values. */}}
{{- define "cereals.host" -}}
{{ .ingress.host | default (first .route.hostnames) | default "" }}
{{- end -}}

{{/* A variable read from a Secret. Takes (list VARIABLE SECRET KEY). */}}
{{- define "cereals.secret" -}}
{{- $source := dict "secretKeyRef" (dict "name" (index . 1) "key" (index . 2)) -}}
{{- dict "name" (first .) "valueFrom" $source | toJson -}}
{{- end -}}

{{/* Each component gets only the secrets that it uses. Takes (list $ COMPONENT). */}}
{{- define "cereals.env" -}}
{{- $values := (first .).Values -}}
{{- $component := index . 1 -}}
- {name: CEREALS_PROJECT, value: /etc/cereals}
- {name: HOME, value: /home/cereals}
- {name: RAY_USAGE_STATS_ENABLED, value: "0"}
{{- /* The scorer needs the ledger only to train. */}}
{{- $scorerFits := ne (dig "trainer" "light_fits" "" $values.settings) "ray-train" }}
{{- if eq $component "scorer" | ternary $scorerFits (ne $component "selector") }}
- {{ include "cereals.secret" (list "CEREALS_LEDGER__PASSWORD" $values.postgresql.existingSecret $values.postgresql.passwordKey) }}
{{- end }}
{{- with $values.s3 }}
{{- if not .workloadIdentity }}
- {name: AWS_EC2_METADATA_DISABLED, value: "true"}
- {{ include "cereals.secret" (list "CEREALS_STORE__ACCESS_KEY" .existingSecret .accessKeyKey) }}
- {{ include "cereals.secret" (list "CEREALS_STORE__SECRET_KEY" .existingSecret .secretKeyKey) }}
{{- end }}
{{- end }}
{{- with $values.tokens }}
{{- if eq $component "console" }}
- {{ include "cereals.secret" (list "CEREALS_CONSOLE__TOKEN" .existingSecret .consoleKey) }}
{{- end }}
{{- if not (has $component (list "gateway" "labeller" "trainer")) }}
- {{ include "cereals.secret" (list "CEREALS_INTERNAL_TOKEN" .existingSecret .internalKey) }}
{{- end }}
{{- end }}
{{- if include "cereals.readsPool" $component }}
{{- range $source, $keys := $values.sourceSecrets }}
{{- $prefix := printf "CEREALS_SOURCES__%s__" (upper $source) }}
- {{ include "cereals.secret" (list (print $prefix "ACCESS_KEY") .existingSecret (.accessKeyKey | default "access-key")) }}
- {{ include "cereals.secret" (list (print $prefix "SECRET_KEY") .existingSecret (.secretKeyKey | default "secret-key")) }}
{{- end }}
{{- end }}
{{- end -}}
