import json
import logging
import os
import subprocess
import sys

import httpx
import pytest

from cereals.project_metrics import ProjectMetrics
from cereals.telemetry import RAY_METRICS_VARIABLE, JsonFormatter, serve_metrics
from cereals_common.errors import UsageError
from cereals_common.ledger.database import Ledger
from tests.support.servers import free_port, wait_for


@pytest.fixture
def server(project):
    server = serve_metrics("127.0.0.1", 0, ProjectMetrics(project))
    yield server
    server.shutdown()
    server.server_close()


def get(server, path):
    return httpx.get(f"http://127.0.0.1:{server.server_port}{path}", trust_env=False)


def test_log_entry_is_one_line_whatever_it_holds():
    record = logging.makeLogRecord({"msg": 'a\n"b"', "levelname": "INFO", "job": "j", "level": "x"})
    [line] = JsonFormatter().format(record).splitlines()
    assert json.loads(line).items() >= {"message": 'a\n"b"', "level": "info", "job": "j"}.items()


def test_probes_are_answered_over_ipv6():
    with serve_metrics("::1", 0) as server:
        reply = httpx.get(f"http://[::1]:{server.server_port}/healthz", trust_env=False)
        server.shutdown()
    assert reply.is_success


def test_sidecar_serves_a_folder_without_writing_to_it(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "cereals.telemetry", "127.0.0.1", str(port), tmp_path]
    with subprocess.Popen(command) as sidecar:
        url = f"http://127.0.0.1:{port}/metrics"
        reply = wait_for(lambda: httpx.get(url, trust_env=False), errors=httpx.ConnectError)
        sidecar.terminate()
    assert reply.is_success
    assert [*tmp_path.iterdir()] == []


def test_counts_of_ray_processes_are_summed_and_outlive_them(server, tmp_path, monkeypatch):
    monkeypatch.setenv(RAY_METRICS_VARIABLE, str(tmp_path))
    for count in (2, 3):
        code = f"from cereals import metrics; metrics.IMAGES_SCORED.inc({count})"
        subprocess.run([sys.executable, "-c", code], env=os.environ, check=True)
    text = get(server, "/metrics").text
    assert "cereals_scorer_images_total 5.0" in text
    assert text.count("# TYPE cereals_round_failures_total") == 1


def test_pod_stays_healthy_while_the_ledger_is_away(server, project, tmp_path):
    assert 'cereals_tasks{state="queued"} 0.0' in get(server, "/metrics").text
    project.ledger.engine = Ledger(tmp_path / "unmounted/ledger.db").engine
    reply = get(server, "/metrics")
    assert reply.is_success
    assert "cereals_tasks" not in reply.text
    assert get(server, "/healthz").is_success


def test_taken_port_names_the_setting(server):
    with pytest.raises(UsageError, match=r"change metrics\.port"):
        serve_metrics("127.0.0.1", server.server_port)
