{{- define "cereals.postgresql" -}}
env:
  - {name: PGDATA, value: /data/postgresql}
  - {name: POSTGRES_DB, value: {{ .database | quote }}}
  - {name: POSTGRES_USER, value: {{ .user | quote }}}
  - {{ include "cereals.secret" (list "POSTGRES_PASSWORD" .existingSecret .passwordKey) }}
readinessProbe:
  exec:
    command: [pg_isready, --host, 127.0.0.1]
volumeMounts:
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
  - {name: tmp, mountPath: /var/run/postgresql}
{{- end }}

{{- with .Values.postgresql }}
{{- if .bundled.enabled }}
{{ include "cereals.trialServer" (list $ "postgresql" .bundled 5432 999 (include "cereals.postgresql" .)) }}
{{- end }}
{{- end }}
