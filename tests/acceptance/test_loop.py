"""The whole loop, through Ray Train, Ray Serve, the selector and the gateway."""

import os
import signal
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import select

from cereals_common.experiments.results import read_results
from cereals_common.ledger import activity
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from tests.support.commands import as_typed, cereals, status_of, write_settings
from tests.support.servers import ROOT
from tests.support.watched import Watched


def new_project(folder, scenes, **sections):
    write_settings(folder, cache_dir="cache", **sections)
    cereals("init", folder, "--classes", scenes / "classes.txt")
    cereals("ingest", scenes / "train", cwd=folder)


def test_demo_stays_on_loopback_and_picks_what_simulation_picks(tmp_path, scenes):
    write_settings(
        tmp_path,
        cache_dir="cache",
        tasks={"check_share": 0},
        selection={"region_size": 24},
        budget={"round": "300 clicks"},
    )
    with Watched(tmp_path, "demo", scenes, "--rounds", 2, "--project", ".") as demo:
        output = demo.finish()

    assert len(demo.seen) > 10 and len(demo.addresses) > 20
    status = status_of(tmp_path)
    assert (status["images"], status["rounds"], status["tasks"]["queued"]) == (30, 2, 0)
    assert f"{status['clicks']:,}" in output and f"{100 * status['miou']:.1f}" in output

    once = ["--strategy", "value-per-click", "--seeds", 1, "--rounds", 2, "--no-early-stop"]
    cereals("simulate", scenes, *once, "--out", "simulated", cwd=tmp_path)
    [simulated] = read_results(tmp_path / "simulated").strategies["value-per-click"].runs
    published = defaultdict(list)
    with Project.open(tmp_path).ledger.read() as tx:
        for task in tx.execute(select(work.tasks).order_by(work.tasks.c.id)):
            published[task.round_number] += [(c.image_id, c.region) for c in task.candidates]
    assert [*published.values()] == [
        [(pick.image_id, pick.region) for pick in played.picks] for played in simulated.rounds
    ]


def test_two_workers_on_postgresql_and_minio(tmp_path, scenes, postgres_url, s3):
    places = {"ledger": {"url": postgres_url}, "store": as_typed(s3)}
    new_project(tmp_path, scenes, trainer={"workers": 2}, **places)
    with Watched(tmp_path, "run", "--rounds", 2, "--robot", scenes) as run:
        run.finish()

    status = status_of(tmp_path)
    assert status["rounds"] == 2 and status["tasks"]["done"] > 2 and 0 < status["miou"] <= 1
    assert not (tmp_path / "state/ledger.db").exists() and not (tmp_path / "state/store").exists()
    assert "FAILED" not in cereals("doctor", cwd=tmp_path)
    cereals("predict", scenes / "val/images", "predicted", cwd=tmp_path)
    masks = [np.asarray(Image.open(path)) for path in (tmp_path / "predicted").glob("*.png")]
    assert [mask.shape for mask in masks] == [(96, 128)] * 6


@pytest.mark.parametrize("where", ["scorer", pytest.param("ray-train", marks=pytest.mark.long)])
def test_ctrl_c_in_mid_fit_leaves_no_process(tmp_path, scenes, where):
    endless = {"steps": 10**7, "batch_cells": 64}
    new_project(tmp_path, scenes, training=endless, trainer={"light_fits": where})
    cereals("ingest", scenes / "val", cwd=tmp_path)
    cereals("import", scenes / "val", cwd=tmp_path)
    ledger = Project.open(tmp_path).ledger

    def fitting():
        with ledger.read() as tx:
            return activity.get(tx).doing.startswith("training:")

    with Watched(tmp_path, "run") as run:
        run.until(fitting)
        assert "already running" in cereals("run", cwd=tmp_path, status=2)
        run.look()
        os.killpg(run.process.pid, signal.SIGINT)
        assert "Traceback" not in run.finish(status=130)
    assert status_of(tmp_path)["activity"] is None


@pytest.mark.long
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_the_demo(tmp_path, scenes, origin):
    site, source = tmp_path / "site", f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        subprocess.run([*pip, "wheel", *alone, "--wheel-dir", tmp_path, ROOT], check=True)
        [source] = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", *alone, "--target", site, source], check=True)

    write_settings(tmp_path)
    installed = {"PYTHONPATH": str(site)}
    where = [sys.executable, "-c", "import cereals, cereals_common as c; print(c.__file__)"]
    assert str(site) in subprocess.check_output(where, cwd=tmp_path, env=installed, text=True)
    assert "mIoU" in cereals("demo", "--rounds", 2, "--project", ".", cwd=tmp_path, env=installed)
