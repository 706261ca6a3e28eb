"""A real Prometheus that scrapes as the chart's monitors would have it do."""

import json
import re

import httpx
import yaml

from tests.support.chart import find
from tests.support.pods import HTTP
from tests.support.servers import Server, program, wait_for


class Prometheus(Server):
    def __init__(self, manifests):
        super().__init__()
        services = find(manifests, "ServiceMonitor", "services")["spec"]
        pods = find(manifests, "PodMonitor", "ray")["spec"]
        service = find(manifests, "Service", "metrics")
        assert services["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        self.monitors = {
            "services": (service["spec"]["selector"], *services["endpoints"]),
            "ray": (pods["selector"]["matchLabels"], *pods["podMetricsEndpoints"]),
        }

    def start(self):
        jobs = [
            {
                "job_name": name,
                "file_sd_configs": [{"files": [f"{name}.json"], "refresh_interval": "1s"}],
                "relabel_configs": [
                    {re.sub("L", "_l", key): value for key, value in rule.items()}
                    for rule in endpoint["relabelings"]
                ],
            }
            for name, (_, endpoint) in self.monitors.items()
        ]
        config = {"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}
        (self.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        self.launch(
            [program("prometheus"), *options, f"--web.listen-address=127.0.0.1:{self.port}"]
        )
        wait_for(lambda: self.query("1"), errors=(httpx.HTTPError, AssertionError))

    def discover(self, pods):
        for name, (selector, endpoint) in self.monitors.items():
            targets = [
                {
                    "targets": [f"{pod.address}:{pod.port(endpoint['port'])}"],
                    "labels": {
                        "__meta_kubernetes_pod_label_" + re.sub(r"\W", "_", key): value
                        for key, value in pod.labels.items()
                    },
                }
                for pod in pods
                if selector.items() <= pod.labels.items()
            ]
            (self.folder / "partial").write_text(json.dumps(targets))
            (self.folder / "partial").replace(self.folder / f"{name}.json")

    def query(self, expression):
        url = f"http://127.0.0.1:{self.port}/api/v1/query"
        reply = HTTP.get(url, params={"query": expression})
        assert reply.is_success, reply.text
        return reply.json()["data"]["result"]


def alert_rules(manifests):
    [group] = find(manifests, "PrometheusRule", "alerts")["spec"]["groups"]
    return group["rules"]


def panel_queries(manifests):
    [dashboard] = find(manifests, "ConfigMap", "dashboard")["data"].values()
    return [
        target["expr"] for panel in json.loads(dashboard)["panels"] for target in panel["targets"]
    ]
