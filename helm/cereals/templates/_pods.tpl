{{/* What every pod shares. These take (list $ COMPONENT OWN), OWN being the pod's own values. */}}

{{- define "cereals.podMetadata" -}}
{{- $ := first . -}}
{{- $own := last . -}}
labels:
  {{- include "cereals.selector" (initial .) | nindent 2 }}
  {{- with merge (dict) ($own.podLabels | default dict) $.Values.podLabels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
annotations:
  checksum/settings: {{ include "cereals.settings" $ | sha256sum | quote }}
  {{- with merge (dict) ($own.podAnnotations | default dict) $.Values.podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{- define "cereals.placement" -}}
{{- $ := first . -}}
{{- $own := last . -}}
enableServiceLinks: false
{{- range list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- $key := . }}
{{- with get $own $key | default (get $.Values $key) }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "cereals.pod" -}}
{{- $ := first . -}}
{{ include "cereals.placement" . }}
securityContext:
  {{- toYaml $.Values.podSecurityContext | nindent 2 }}
volumes:
  - name: config
    configMap:
      name: {{ include "cereals.name" $ }}-config
  - name: tmp
    emptyDir: {}
  - name: home
    emptyDir: {}
  {{- range include "cereals.mounted" . | fromYamlArray }}
  - {{ omit . "mountPath" | toYaml | nindent 4 | trim }}
  {{- end }}
{{- end -}}

{{- define "cereals.image" -}}
{{- $ := first . -}}
{{- $image := merge (dict) ((last .).image | default dict) $.Values.image -}}
{{- $own := (last .).image | default dict -}}
{{- if not $image.repository -}}
{{- fail "image.repository is empty; no image is published, so build and push one as docs/operations.md shows" -}}
{{- else if regexMatch "[:@][^/]*$" $image.repository -}}
{{- fail (printf "image.repository is %s; give its tag as image.tag, and any digest as image.digest" $image.repository) -}}
{{- end -}}
{{- /* A shared digest would silently win over a pod's own repository or tag. */ -}}
{{- $digest := ternary $image.digest $own.digest (empty (pick $own "repository" "tag")) -}}
image: "{{ $image.repository }}:{{ $image.tag | default $.Chart.AppVersion }}{{ with $digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
securityContext:
  {{- toYaml $.Values.securityContext | nindent 2 }}
{{- end -}}

{{- define "cereals.container" -}}
{{- $ := first . -}}
{{ include "cereals.image" . }}
terminationMessagePolicy: FallbackToLogsOnError
resources:
  {{- /* Quoted, since KubeRay's CRDs refuse a number such as 0.5. */}}
  {{- range $kind, $quantities := (last .).resources }}
  {{ $kind }}:
    {{- range $name, $quantity := $quantities }}
    {{ $name | quote }}: {{ quote $quantity }}
    {{- end }}
  {{- end }}
env:
  {{- include "cereals.env" . | nindent 2 }}
  {{- with concat $.Values.extraEnv ((last .).extraEnv | default list) }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
volumeMounts:
  - {name: config, mountPath: /etc/cereals, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  - {name: home, mountPath: /home/cereals}
  {{- range include "cereals.mounted" . | fromYamlArray }}
  - {name: {{ .name | quote }}, mountPath: {{ .mountPath | quote }}, readOnly: true}
  {{- end }}
{{- end -}}

{{/* The read-only volumes of a component, each with its mountPath. */}}
{{- define "cereals.mounted" -}}
{{- $ := first . -}}
{{- $component := index . 1 -}}
{{- with $.Values.caConfigMap }}
- name: ca
  mountPath: /etc/cereals-ca
  configMap: {name: {{ . | quote }}}
{{- end }}
{{- if eq $component "gateway" }}
{{- with $.Values.gateway.tls.existingSecret }}
- name: tls
  mountPath: /etc/cereals-tls
  secret: {secretName: {{ . | quote }}}
{{- end }}
{{- end }}
{{- if include "cereals.readsPool" $component }}
{{- with $.Values.volumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end -}}

{{/* Vendors see only the store's copies, so what they reach gets no way into the pool. */}}
{{- define "cereals.readsPool" -}}
{{- if not (has . (list "gateway" "labeller" "selector")) }}true{{ end -}}
{{- end -}}

{{- define "cereals.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: telemetry}
  periodSeconds: 2
  # Ten minutes, as a pod may be waiting for another's migration.
  failureThreshold: 300
readinessProbe:
  httpGet: {path: /healthz, port: telemetry}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: telemetry}
  timeoutSeconds: 10
  failureThreshold: 6
{{- end -}}
