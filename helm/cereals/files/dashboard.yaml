# A Grafana dashboard. The chart fills in the job, lays the panels out in threes and makes JSON.
title: CEREALS $job
schemaVersion: 39
refresh: 1m
time: {from: now-2d, to: now}
templating:
  list:
    - {name: datasource, type: datasource, query: prometheus}
panels:
  - title: Rounds finished
    type: stat
    targets: [{expr: 'max(cereals_rounds{job="$job"})'}]
  - title: Clicks bought
    type: stat
    targets: [{expr: 'max(cereals_clicks{job="$job"})'}]
  - title: Budget spent or reserved
    type: stat
    unit: percentunit
    targets: [{expr: 'max(cereals_budget_used_ratio{job="$job"})'}]
  - title: Validation mIoU
    unit: percentunit
    targets: [{expr: 'max by (model) (cereals_model_miou{job="$job"})', legendFormat: "{{model}}"}]
  - title: Error of the cost model
    targets: [{expr: 'max(cereals_model_cost_error{job="$job"})', legendFormat: latest}]
  - title: Spend
    targets:
      - {expr: 'max(cereals_spent{job="$job"})', legendFormat: spent}
      - {expr: 'max(cereals_reserved{job="$job"})', legendFormat: reserved}
  - title: Tasks
    targets: [{expr: 'max by (state) (cereals_tasks{job="$job"})', legendFormat: "{{state}}"}]
  - title: Age of the oldest lease
    unit: s
    targets: [{expr: 'max(cereals_oldest_lease_age_seconds{job="$job"})', legendFormat: age}]
  - title: Time at the round's current step
    unit: s
    targets:
      - expr: max by (step) (cereals_round_step_age_seconds{job="$job"})
        legendFormat: "{{step}}"
  - title: Mean duration of a step, over a day
    unit: s
    targets:
      - expr: >-
          sum by (step) (increase(cereals_round_step_seconds_sum{job="$job"}[1d]))
          / sum by (step) (increase(cereals_round_step_seconds_count{job="$job"}[1d]))
        legendFormat: "{{step}}"
  - title: Failed attempts at a step, in an hour
    targets:
      - {expr: 'sum(increase(cereals_round_failures_total{job="$job"}[1h]))', legendFormat: failed}
  - title: Training progress
    unit: percentunit
    targets: [{expr: 'max(cereals_trainer_progress_ratio{job="$job"})', legendFormat: done}]
  - title: Images a second
    targets:
      - {expr: 'sum(rate(cereals_scorer_images_total{job="$job"}[5m]))', legendFormat: scored}
      - {expr: 'sum(rate(cereals_scorer_set_aside_total{job="$job"}[5m]))', legendFormat: set aside}
  - title: Maps opened by the selector, in an hour
    targets:
      - expr: sum(increase(cereals_selector_maps_opened_total{job="$job"}[1h]))
        legendFormat: opened
  - title: gRPC calls by status
    unit: reqps
    targets:
      - expr: sum by (component, code) (rate(cereals_grpc_requests_total{job="$job"}[5m]))
        legendFormat: "{{component}} {{code}}"
  - title: gRPC latency, 99th percentile
    unit: s
    targets:
      - expr: >-
          histogram_quantile(0.99,
          sum by (le, method) (rate(cereals_grpc_seconds_bucket{job="$job"}[5m])))
        legendFormat: "{{method}}"
