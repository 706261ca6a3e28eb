{{/* A Ray cluster with one group of workers. Takes (list $ COMPONENT MIN MAX). */}}
{{- define "cereals.rayCluster" -}}
{{- $ := first . -}}
{{- $component := index . 1 -}}
{{- $own := get $.Values $component -}}
{{- $autoscaled := eq $component "scorer" -}}
{{- /* KubeRay builds no new cluster for changed tolerations, but does for changed annotations. */ -}}
{{- $tolerations := list $.Values.tolerations $own.tolerations $.Values.ray.head.tolerations | toJson -}}
{{- $added := dict "podAnnotations" (dict "checksum/tolerations" (sha256sum $tolerations)) -}}
{{- $own = merge (deepCopy $own) $added -}}
{{- $head := merge (deepCopy $.Values.ray.head) (pick $own "extraEnv" "podLabels" "podAnnotations") -}}
{{- /* For cached features, logs and weights. */ -}}
{{- $disk := printf "%vG" (dig "training" "cache_gb" 10 $.Values.settings | ceil | add 2) -}}
{{- $requests := dict "cpu" (toString $own.cpus) "ephemeral-storage" $disk -}}
{{- $worker := merge (deepCopy $own) (dict "resources" (dict "requests" $requests)) -}}
{{- if $own.gpus -}}
{{- $worker = merge $worker (dict "resources" (dict "limits" (dict $.Values.ray.gpuResource (toString $own.gpus)))) -}}
{{- end -}}
{{- /* Images and maps never pass through Ray's object store. */ -}}
{{- $objectStore := quote (mul 128 1024 1024) -}}
rayVersion: {{ $.Values.ray.version | quote }}
authOptions:
  mode: token
  secretName: {{ $.Values.tokens.raySecret | default $.Values.tokens.existingSecret | quote }}
{{- if $autoscaled }}
enableInTreeAutoscaling: true
autoscalerOptions:
  version: v2
  idleTimeoutSeconds: 60
  # KubeRay never restarts this container.
  args: ["trap exit TERM; while true; do $KUBERAY_GEN_AUTOSCALER_START_CMD & wait; sleep 5; done"]
  env:
    # Otherwise a worker that is no longer needed goes on waiting for a node for an hour.
    - {name: RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S, value: "60"}
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 512Mi}
  securityContext:
    {{- toYaml $.Values.securityContext | nindent 4 }}
  volumeMounts:
    - {name: tmp, mountPath: /tmp}
    - {name: home, mountPath: /home/cereals}
{{- end }}
headGroupSpec:
  rayStartParams:
    num-cpus: "0"
    num-gpus: "0"
    object-store-memory: {{ $objectStore }}
    dashboard-host: {{ $.Values.listenAddress | quote }}
  template:
    metadata:
      {{- include "cereals.podMetadata" (list $ $component $head) | nindent 6 }}
    spec:
      {{- /* KubeRay gives an autoscaled head an account of its own, which may patch pods. */}}
      {{- if not $autoscaled }}
      serviceAccountName: {{ include "cereals.name" $ }}-app
      {{- end }}
      {{- include "cereals.pod" (list $ $component $head) | nindent 6 }}
      containers:
        - name: ray
          ports:
            - {name: gcs-server, containerPort: 6379}
            - {name: dashboard, containerPort: 8265}
            - {name: serve, containerPort: 8000}
          {{- include "cereals.container" (list $ $component $head) | nindent 10 }}
            # Without this file, Ray asks the clouds' metadata addresses where it runs.
            - name: config
              mountPath: /home/cereals/ray_bootstrap_config.yaml
              subPath: ray_bootstrap_config.yaml
              readOnly: true
workerGroupSpecs:
  - groupName: workers
    replicas: {{ index . 2 }}
    minReplicas: {{ index . 2 }}
    maxReplicas: {{ index . 3 }}
    rayStartParams:
      num-cpus: {{ $own.cpus | quote }}
      num-gpus: {{ $own.gpus | quote }}
      object-store-memory: {{ $objectStore }}
    template:
      metadata:
        {{- include "cereals.podMetadata" (list $ $component $worker) | nindent 8 }}
      spec:
        serviceAccountName: {{ include "cereals.name" $ }}-app
        {{- include "cereals.pod" (list $ $component $worker) | nindent 8 }}
          - name: shared-memory
            emptyDir: {medium: Memory}
          - name: metrics
            emptyDir: {}
        containers:
          - name: ray
            {{- $metrics := dict "name" "PROMETHEUS_MULTIPROC_DIR" "value" "/var/run/metrics" }}
            {{- $_ := set $worker "extraEnv" (append ($worker.extraEnv | default list) $metrics) }}
            {{- include "cereals.container" (list $ $component $worker) | nindent 12 }}
              - {name: shared-memory, mountPath: /dev/shm}
              - {name: metrics, mountPath: {{ $metrics.value }}}
          - name: telemetry
            command: [python, -m, cereals.telemetry, {{ $.Values.listenAddress | quote }}, "9464", {{ $metrics.value }}]
            {{- include "cereals.image" (list $ $component $worker) | nindent 12 }}
            ports:
              - {name: telemetry, containerPort: 9464}
            volumeMounts:
              - {name: metrics, mountPath: {{ $metrics.value }}, readOnly: true}
            resources:
              requests: {cpu: 10m, memory: 64Mi}
              limits: {memory: 128Mi}
{{- end -}}

{{/* The coordinator completes the name and the entrypoint. */}}
{{- define "cereals.rayJob" -}}
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: {{ include "cereals.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cereals.selector" (list . "trainer") | nindent 4 }}
spec:
  shutdownAfterJobFinishes: true
  activeDeadlineSeconds: {{ .Values.trainer.deadlineSeconds | int }}
  rayClusterSpec:
    {{- $workers := int .Values.trainer.workers }}
    {{- include "cereals.rayCluster" (list . "trainer" $workers $workers) | nindent 4 }}
  submitterPodTemplate:
    {{- $submitter := list . "trainer" (merge (deepCopy .Values.ray.head) (pick .Values.trainer "podLabels" "podAnnotations")) }}
    metadata:
      {{- include "cereals.podMetadata" $submitter | nindent 6 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "cereals.placement" $submitter | nindent 6 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      volumes:
        - name: tmp
          emptyDir: {}
      containers:
        - name: submitter
          {{- include "cereals.image" $submitter | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
{{- end -}}
