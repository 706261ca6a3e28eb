{{- $ports := include "cereals.ports" . | fromYaml }}
{{- range $component := append (keys $ports | sortAlpha) "coordinator" }}
{{- $own := get $.Values $component }}
{{- $pod := list $ $component $own }}
{{- $coordinator := eq $component "coordinator" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cereals.metadata" (initial $pod) | nindent 2 }}
spec:
  {{- if $coordinator }}
  replicas: 1
  strategy:
    type: Recreate
  {{- else }}
  replicas: {{ $own.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "cereals.selector" (initial $pod) | nindent 6 }}
  template:
    metadata:
      {{- $metadata := include "cereals.podMetadata" $pod | fromYaml }}
      {{- $_ := set $metadata.labels "app.kubernetes.io/name" "cereals" }}
      {{- if $coordinator }}
      {{- /* So that new values reach a job that cannot start, or one that was given up. */}}
      {{- $jobs := list (include "cereals.rayJob" $) $.Values.scorer | toJson }}
      {{- $_ := set $metadata.annotations "checksum/jobs" (sha256sum $jobs) }}
      {{- end }}
      {{- toYaml $metadata | nindent 6 }}
    spec:
      serviceAccountName: {{ include "cereals.name" $ }}-{{ ternary "coordinator" "app" $coordinator }}
      terminationGracePeriodSeconds: 60
      {{- include "cereals.pod" $pod | nindent 6 }}
      {{- if not $coordinator }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "cereals.selector" (initial $pod) | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: {{ $component }}
          command: [cereals, serve, {{ $component }}]
          ports:
            - {name: telemetry, containerPort: 9464}
            {{- with get $ports $component }}
            - {name: {{ .name }}, containerPort: {{ .port }}}
          # Calls keep arriving until every proxy has heard that the pod is leaving.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
            {{- end }}
          {{- include "cereals.probes" . | nindent 10 }}
          {{- include "cereals.container" $pod | nindent 10 }}
{{- end }}
