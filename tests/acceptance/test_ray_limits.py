"""Where Ray would by default wait or repeat for ever, a command ends and says why."""

import subprocess
import sys
from functools import partial

import pytest

from cereals.coordinator.training import launch_trainer, retrain
from cereals.local_ray import cores
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.errors import UnavailableError
from cereals_common.project import Project
from tests.support.commands import cereals, write_settings
from tests.support.servers import ROOT

pytestmark = pytest.mark.long
BROKEN_GPU = "tests.support.broken_gpu"
HANG_UP = """
from contextlib import suppress
from pathlib import Path
import httpx
from cereals.local_ray import local_ray
from cereals.scorer_client import EmbedCall
from cereals_common.project import Project

with local_ray():
    from cereals.scorer import app

    project = Project.open(Path())
    url, call = app.start(project) + EmbedCall.path, EmbedCall(model_key=None, regions=[])
    headers = {"Authorization": f"Bearer {project.internal_token}"}
    for seconds in (1, 60):
        with suppress(httpx.ReadTimeout):
            httpx.post(url, content=call.model_dump_json(), headers=headers, timeout=seconds)
"""
FULL_CLUSTER = """
import subprocess, sys
from cereals import local_ray

local_ray._ENVIRONMENT |= {
    "RAY_memory_monitor_refresh_ms": "100", "RAY_memory_usage_threshold": "0.001"
}
with local_ray.local_ray():
    subprocess.run([sys.executable, "-m", "cereals", "train"])
"""
PRIORITY = """
import os
from cereals.local_ray import local_ray

with local_ray():
    import ray

    assert ray.get(ray.remote(lambda: os.nice(0)).remote()) == os.nice(0)
"""


@pytest.fixture
def start(tmp_path, scenes, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def start(factory=None, labelled=True, **sections):
        custom = {"architecture": "custom", "factory": f"tests.support.fragile:{factory}"}
        write_settings(tmp_path, **sections, **({"model": custom} if factory else {}))
        names = (scenes / "classes.txt").read_text().split()
        project = Project.create(tmp_path, [(name, None) for name in names])
        ingest(project, str(scenes))
        if labelled:
            import_labels(project, scenes / "val")

    return start


def test_a_worker_that_is_always_killed_ends_the_fit(start):
    start("killed")
    assert "it most likely lacked memory" in cereals("train", status=1)


def test_one_workers_error_ends_the_fit_of_all(start):
    start("failing_in_the_second_worker", trainer={"workers": 2})
    assert "error: the trainer: only this worker minds" in cereals("train", status=1)


def test_a_replica_that_is_always_killed_ends_the_run(start):
    start("killed", labelled=False)
    assert "replica died 3 times" in cereals("run", "--rounds", 1, status=1)


def test_a_replica_whose_gpu_has_failed_for_good_is_replaced(start, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    start(labelled=False, model={"architecture": "custom", "factory": f"{BROKEN_GPU}:build"})
    assert "replica died 3 times" in cereals("run", "--rounds", 1, status=1)


def test_a_scorer_that_does_not_fit_is_refused(start):
    start(scorer={"cpus": 999})
    assert "needs 999 CPUs, but Ray has" in cereals("run", status=2)


def test_a_trainer_that_the_scorer_crowds_out_says_so(start, monkeypatch):
    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "0.1")
    start(scorer={"cpus": cores()}, trainer={"light_fits": "ray-train"})
    assert "scorer.min_replicas" in cereals("run", "--rounds", 1, status=1)


def test_a_machine_that_other_programs_fill_still_runs_a_round(start, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    start(labelled=False)
    assert "the rounds are published" in cereals("run", "--rounds", 1)


def test_workers_have_the_priority_of_the_command_that_started_them():
    assert subprocess.run([sys.executable, "-c", PRIORITY]).returncode == 0


def test_a_clusters_kill_for_memory_is_told_in_a_line(start):
    start()
    ended = subprocess.run([sys.executable, "-c", FULL_CLUSTER], capture_output=True, text=True)
    line = ended.stderr.strip().splitlines()[-1]
    assert line.startswith("error: the trainer: Ray ran out of memory")


def test_a_replica_takes_one_call_at_a_time_and_no_gpu_that_it_has_not_reserved(
    start, tmp_path, monkeypatch
):
    start("slow", scorer={"gpus": 0})
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    subprocess.run([sys.executable, "-c", HANG_UP], check=True)
    assert (tmp_path / "notes").read_text().splitlines() == ["start with GPUs ''", "end"] * 2


def test_weights_that_a_trainer_cannot_download_are_waited_for(start, tmp_path, monkeypatch):
    start()
    write_settings(tmp_path, model={})
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project = Project.open(tmp_path)
    with pytest.raises(UnavailableError, match="cannot download"):
        retrain(project, partial(launch_trainer, project))
