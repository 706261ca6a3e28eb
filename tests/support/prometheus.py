"""The Prometheus queries in the chart's alerts and dashboard."""

import json

from tests.support.chart import find


def alert_rules(manifests):
    [group] = find(manifests, "PrometheusRule", "alerts")["spec"]["groups"]
    return group["rules"]


def panel_queries(manifests):
    [dashboard] = find(manifests, "ConfigMap", "dashboard")["data"].values()
    return [
        target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]
    ]
