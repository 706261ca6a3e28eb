"""First tasks, the index and later rounds, on 2048×1024 frames with the default model."""

import shutil
import signal
import subprocess
import time

import numpy as np

from benchmarks.round_parts.polygons import CLASSES, Answers, write_pool
from cereals.coordinator.indexing import index_of
from cereals.scorer_client import IndexCall
from cereals_common.data.ingest import ingest
from cereals_common.learning.index import IndexCells, put_shard
from cereals_common.ledger import pool, rounds
from cereals_common.project import Project
from tests.support.commands import CEREALS, cereals, write_settings
from tests.support.direct import direct_coordinator, robot_working, task_counts, wait_until_answered
from tests.support.servers import wait_for

STRATEGIES = {"questions": "questions", "regions": "value-per-click"}
SHARD_FRAMES = 16


def new_project(folder, strategy):
    write_settings(folder, model={}, training={}, selection={"strategy": strategy})
    return Project.create(folder, [(name, None) for name in CLASSES])


def first_tasks(project, images):
    """Seconds from typing `cereals ingest`, and then `cereals run`, until tasks are queued."""
    started = time.perf_counter()
    cereals("ingest", images, cwd=project.folder)
    ingested = time.perf_counter()
    with subprocess.Popen([*CEREALS, "run"], cwd=project.folder, stdout=subprocess.DEVNULL) as run:
        try:
            wait_for(lambda: task_counts(project)["queued"] or run.poll() is not None, 3600)
            assert run.poll() is None, "`cereals run` ended"
            return {"seconds": time.perf_counter() - started, "ingest_seconds": ingested - started}
        finally:
            run.send_signal(signal.SIGINT)


def build_index(project, scorer, encoded):
    """Index `encoded` frames, copy their cells for the rest, and give CPU seconds for a frame."""
    with project.ledger.read() as tx:
        ids = pool.selectable_ids(tx)
    images, spec = pool.PoolView(project.ledger, ids), index_of(project, ids).spec

    def encode(some):
        scorer.index(IndexCall(model_key=None, index=spec, images=some, pool_size=len(ids)))

    encode(images[:1])  # which loads the model
    started, encoded = time.process_time(), min(encoded, len(ids))
    for first in range(1, encoded, SHARD_FRAMES):
        encode(images[first : min(encoded, first + SHARD_FRAMES)])
    each = (time.process_time() - started) / (encoded - 1)
    index = index_of(project, ids)
    header, real = index.header(index.spec.keys[0]), [index.cells([i]) for i in index.image_ids]
    for first in range(encoded, len(ids), SHARD_FRAMES):
        copies = {
            int(i): IndexCells(np.full(len(like := real[i % encoded]), i), like.records)
            for i in ids[first : first + SHARD_FRAMES]
        }
        put_shard(project.store, spec.prefix, header.fingerprint, header.coarse, copies)
    return each


def play(project, coordinator, numbers):
    """The CPU seconds of these rounds. The second also encodes the first's labelled tiles."""
    figures, answers = {}, Answers.of(project)
    for number in numbers:
        with robot_working(project, answers):
            wait_until_answered(project)
        started = time.process_time()
        coordinator.run(1)
        with project.ledger.read() as tx:
            figures[f"round {number}"] = {
                "cpu_seconds": time.process_time() - started,
                "images_scored": rounds.latest(tx).images_scored,
                "tasks": task_counts(project, number)["queued"],
            }
    return figures


def measure(root, kept, count, encoded, last, only=None):
    write_pool(images := kept / f"frames-{count}", count, (1024, 2048))
    figures = {"images": count}
    if only != "later-rounds":
        figures["first_tasks"] = times = {
            kind: first_tasks(new_project(root / f"first-{kind}", strategy), images)
            for kind, strategy in STRATEGIES.items()
        }
        figures["first_tasks_seconds"] = max(each["seconds"] for each in times.values())
    if only == "first-tasks":
        return figures
    for kind, strategy in STRATEGIES.items():
        ingest(project := new_project(root / kind, strategy), str(images))
        with direct_coordinator(project) as coordinator:
            if kind == "questions":
                encoding = count * build_index(project, coordinator.steps.scorer, encoded)
                size = sum(entry.size for entry in project.store.list("index/"))
            else:
                shutil.copytree(root / "questions/state/store/index", project.state / "store/index")
            figures[kind] = play(project, coordinator, range(1, last + 1))
    shares = {kind: figures[kind][f"round {last}"]["cpu_seconds"] / encoding for kind in STRATEGIES}
    return figures | {
        "images_encoded": min(encoded, count),
        "pool_encoding_cpu_seconds": encoding,
        "index_kb": size / count / 1000,
        "later_round_share": shares["questions"],
        "later_round_share_regions": shares["regions"],
    }
