{{- if .Values.monitoring.enabled }}
{{- $job := printf "job=%q" (include "cereals.job" .) }}
{{- $cereals := printf "kubectl -n %s exec deploy/%s-coordinator -- cereals" .Release.Namespace (include "cereals.name" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "cereals.monitoringMetadata" (list . "alerts") | nindent 2 }}
spec:
  groups:
    - name: cereals
      rules:
        - alert: CerealsRoundStuck
          expr: |
            max by (job, step) (cereals_round_step_age_seconds{ {{- $job -}} , step!="published"})
              > {{ mul .Values.monitoring.stuckMinutes 60 }}
            unless on (job) cereals_paused{ {{- $job -}} } == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A round has been at one step for over {{ .Values.monitoring.stuckMinutes }} minutes.
            runbook: Read the coordinator's log, then look for Pending Ray pods. It retries by itself once the cause is gone, unless it says that it gave up; then restart it.
        - alert: CerealsQueueEmpty
          expr: |
            max by (job) (cereals_tasks{ {{- $job -}} , state="queued"}) == 0
            unless on (job) cereals_paused{ {{- $job -}} } == 1
          for: {{ .Values.monitoring.emptyQueueMinutes }}m
          labels: {severity: warning}
          annotations:
            summary: Vendors have had no task to take for {{ .Values.monitoring.emptyQueueMinutes }} minutes.
            runbook: Run `{{ $cereals }} status`. Approve a held round, lower round.returned_share, or pause a finished campaign.
        - alert: CerealsBudgetNearlySpent
          expr: max by (job) (cereals_budget_used_ratio{ {{- $job -}} }) > 0.9
          for: 5m
          labels: {severity: info}
          annotations:
            summary: Over 90% of the total budget is spent.
            runbook: Raise it with `{{ $cereals }} budget set`, or let the campaign end and run `{{ $cereals }} train`.
        - alert: CerealsVendorErrors
          {{- $calls := printf "cereals_grpc_requests_total{%s, component=\"gateway\"" $job }}
          expr: |
            sum by (job) (rate({{ $calls }}, code!~"OK|CANCELLED|UNAUTHENTICATED"}[10m]))
              / sum by (job) (rate({{ $calls }}, code!="UNAUTHENTICATED"}[10m])) > 0.1
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Over a tenth of vendors' calls fail.
            runbook: See the dashboard's calls by status. UNAVAILABLE is the ledger or the store, INTERNAL is in the gateway's log, and the rest are a vendor's client.
        - alert: CerealsVendorFailsChecks
          expr: max by (job, vendor, annotator, state) (cereals_vendor_concern{ {{- $job -}} }) == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: {{ "The work of {{ $labels.vendor }} {{ $labels.annotator }} fails its checks ({{ $labels.state }})." | quote }}
            runbook: Run `{{ $cereals }} review quality`, and look at the work in the console. Then `vendor reinstate` it, or `review withdraw` its work and `vendor revoke` it.
        - alert: CerealsMiouFalling
          expr: |
            max by (job) (cereals_model_miou{ {{- $job -}} , model="best"})
              - max by (job) (cereals_model_miou{ {{- $job -}} , model="latest"}) > 0.03
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: The latest model's mIoU is over 3 points below the best one's.
            runbook: Look through the latest annotations in the console, and reject the bad ones.
        - alert: CerealsDown
          # The coordinator reports the campaign, so without it all the alerts above fall silent.
          expr: |
            absent(cereals_paused{ {{- $job -}} })
            or absent(up{ {{- $job -}} , component="gateway"} == 1)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The gateway or the coordinator is down, or the ledger does not answer.
            runbook: Read the pods' logs, and run `helm test`. Leases and submitted work are safe in the ledger.
{{- end }}
