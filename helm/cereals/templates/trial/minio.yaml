{{- define "cereals.minio" -}}
command: [minio, server, /data/objects, --address, ":9000"]
env:
  - {name: HOME, value: /tmp}
  - {name: MINIO_UPDATE, value: "off"}
  - {name: MINIO_BROWSER, value: "off"}
  - {{ include "cereals.secret" (list "MINIO_ROOT_USER" .existingSecret .accessKeyKey) }}
  - {{ include "cereals.secret" (list "MINIO_ROOT_PASSWORD" .existingSecret .secretKeyKey) }}
readinessProbe:
  httpGet: {path: /minio/health/ready, port: 9000}
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
{{- end }}

{{- with .Values.s3 }}
{{- if .bundled.enabled }}
{{ include "cereals.trialServer" (list $ "minio" .bundled 9000 1000 (include "cereals.minio" .)) }}
{{- end }}
{{- end }}
