{{- if .Values.monitoring.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cereals.monitoringMetadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  {{- /* Grafana loads neither of two dashboards that share a uid or a title. */}}
  {{- $job := include "cereals.job" . }}
  {{- $dashboard := .Files.Get "files/dashboard.yaml" | replace "$job" $job | fromYaml }}
  {{- $_ := set $dashboard "uid" (sha256sum $job | trunc 16) }}
  {{- range $i, $panel := $dashboard.panels }}
  {{- $shared := dict
    "id" (add1 $i)
    "type" "timeseries"
    "gridPos" (dict "x" (mul 8 (mod $i 3)) "y" (mul 7 (div $i 3)) "w" 8 "h" 7)
    "datasource" (dict "type" "prometheus" "uid" "${datasource}")
    "fieldConfig" (dict "defaults" (dict "unit" (.unit | default "short")))
  }}
  {{- $_ := merge (unset $panel "unit") $shared }}
  {{- range $j, $target := .targets }}
  {{- $_ := set $target "refId" (print "Q" $j) }}
  {{- end }}
  {{- end }}
  {{ $job | replace "/" "_" }}.json: {{ toJson $dashboard | quote }}
{{- end }}
