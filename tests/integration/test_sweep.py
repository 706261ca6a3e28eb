"""Sweeps through Ray Tune, and a project's own labels as their set."""

import json
import signal
import sys
from itertools import product

import numpy as np
import pytest
import yaml

from cereals.sweeper.job import SweepJob
from cereals_common.data.dataset import open_dataset
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.errors import BadInputError
from cereals_common.experiments.live_set import LiveSet, take_snapshot
from cereals_common.experiments.results import parse
from cereals_common.experiments.sweep import SweepRequest, SweepResult
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.ledger import annotations, pool
from cereals_common.project import Project
from cereals_common.settings import Settings
from tests.support.commands import as_typed, cereals, write_settings
from tests.support.watched import Watched


def start(folder, scenes, *labelled, **sections):
    write_settings(folder, **sections)
    names = open_dataset(scenes, Settings()).classes
    project = Project.create(folder, [(name, None) for name in names])
    ingest(project, str(scenes))
    for split in labelled:
        import_labels(project, scenes / split, validation=float(split == "val"))
    return project


def rounds_in(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("sweep/runs/*/*.json")}


def test_a_sweep_stops_poor_trials_and_resumes_after_ctrl_c(tmp_path, scenes):
    write_settings(tmp_path, budget={"total": "1 clicks"})
    (home := tmp_path / "home").mkdir()
    env = {"HOME": str(home), "XDG_CACHE_HOME": ""}
    command = ["sweep", scenes, "--fusion", "g2", "--region-size", 999, "--seeds", 2, "--json"]
    with Watched(tmp_path, *command, env=env) as first:
        first.until(lambda: len({path.parent for path in rounds_in(tmp_path)}) == 2)
        first.process.send_signal(signal.SIGINT)
        assert "Traceback" not in first.finish(130)
    before = rounds_in(tmp_path)

    outcome = json.loads(cereals(*command, cwd=tmp_path, env=env))
    assert before.items() <= rounds_in(tmp_path).items()
    reached = {t["selection"]["region_size"]: len(t["scores"]) for t in outcome["trials"]}
    assert reached == {"auto": 3, 999: 1}  # so few clicks buy only an image or two
    runs = [[*run.iterdir()] for run in (tmp_path / "sweep/runs").iterdir()]
    spent = [max(json.loads(path.read_text())["clicks"] for path in run) for run in runs]
    assert min(spent) < outcome["budgets"][-1]
    assert Settings(**outcome["settings"]).selection.model_dump(mode="json") == outcome["best"]
    written = {path.relative_to(home).parts[:3] for path in home.rglob("*") if path.is_file()}
    assert written == {(".cache", "cereals", "features")}


@pytest.mark.long
def test_the_jobs_entry_point_leaves_its_outcome_in_s3(tmp_path, scenes, postgres_url, s3):
    places = {"ledger": {"url": postgres_url}, "store": as_typed(s3)}
    project = start(tmp_path, scenes, "train", "val", selection={"region_size": 8}, **places)
    request = SweepRequest(region_size=[999], fusion=["g2"], seeds=2)
    entry = [sys.executable, "-m", "cereals.sweeper"]
    with Watched(tmp_path, request.model_dump_json(), command=entry) as job:
        job.finish()
    key = f"sweeps/{SweepJob.of_project(project, request).outcome_key}"
    outcome, stored = (
        parse(SweepResult, project.store.get(key), key),
        [*project.store.list("sweeps/runs/")],
    )
    assert outcome.images == 24 and len(outcome.trials) == 3 and outcome.rematch and stored

    said = cereals("sweep", "--region-size", 999, "--fusion", "g2", "--seeds", 2, cwd=tmp_path)
    print(said)
    assert Settings(**yaml.safe_load(said[said.index("\n# ") :])).selection == outcome.best
    assert [*project.store.list("sweeps/runs/")] == stored


def test_a_projects_labels_answer_as_their_dataset_does(tmp_path, scenes):
    project, dataset = start(tmp_path, scenes, "train", "val"), open_dataset(scenes, Settings())
    live = LiveSet(project, take_snapshot(project))
    for ours, theirs in ((live.train, dataset.train), (live.val, dataset.val)):
        assert {image.sha256 for image in ours} == {image.sha256 for image in theirs}
    assert not live.simulated_clicks
    for image, region in product(live.train, [Region(0, 0, 96, 128), Region(10, 30, 50, 70)]):
        ours, theirs = (make_patch(image, region, s.answer(image, region)) for s in (live, dataset))
        assert np.array_equal(ours.labels, theirs.labels) and ours.clicks == theirs.clicks


def test_an_image_counts_once_its_regions_cover_it(tmp_path, scenes):
    project, dataset = start(tmp_path, scenes, "val"), open_dataset(scenes, Settings())
    with project.ledger.read() as tx:
        images = [*pool.by_id(tx, pool.selectable_ids(tx)).values()]

    def label(some, region):
        with project.ledger.begin() as tx:
            for image in some:
                shapes = dataset.answer(image, region)
                annotations.record(tx, shapes, [make_patch(image, region, shapes)])

    label(images, Region(0, 0, 96, 64))
    label(images[:17], Region(0, 64, 96, 128))
    assert "has 17; `cereals import` labels for 3 more" in cereals("sweep", cwd=tmp_path, status=1)
    label(images[17:20], Region(0, 64, 96, 128))
    live, whole = LiveSet(project, take_snapshot(project)), Region(0, 0, 96, 128)
    assert live.train == images[:20]
    ours, theirs = (
        make_patch(images[0], whole, s.answer(images[0], whole)) for s in (live, dataset)
    )
    assert np.array_equal(ours.labels, theirs.labels)


def test_a_project_without_validation_labels_is_refused(tmp_path, scenes):
    with pytest.raises(BadInputError, match="no validation labels"):
        take_snapshot(start(tmp_path, scenes, "train"))


@pytest.mark.parametrize("wrong", [("--region-size", "4"), ("--fusion", "g4"), ("--alpha", "nan")])
def test_a_wrong_option_is_named(tmp_path, scenes, wrong):
    assert f"{wrong[0]} is " in cereals("sweep", scenes, *wrong, cwd=tmp_path, status=2)


def test_a_cluster_refuses_a_folder_that_its_workers_lack(tmp_path, scenes):
    write_settings(tmp_path, kubernetes={"job_template": "rayjob.yaml"})
    assert "workers cannot read" in cereals("sweep", scenes, cwd=tmp_path, status=2)
