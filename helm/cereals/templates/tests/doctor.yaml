{{- $pod := list . "test" (pick .Values.coordinator "resources" "image" "extraEnv") }}
{{- $name := include "cereals.name" . }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "cereals.metadata" (initial $pod) | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}-app
  {{- include "cereals.pod" $pod | nindent 2 }}
  containers:
    - name: test
      command:
        - bash
        - -ec
        - |
          cereals doctor
          {{- range $component, $port := include "cereals.ports" . | fromYaml }}
          : >/dev/tcp/{{ $name }}-{{ $component }}/{{ $port.port }}
          {{- end }}
      {{- include "cereals.container" $pod | nindent 6 }}
