"""Ingest and each step of a round, on a pool and on one ten times its size.

The pools are generated 128×96 JPEGs, and the model is the tests' tiny one, so that what is timed is
the work around the model. Each step runs in a process of its own, for its peak memory. Every
image is scored, and indexing is left out.
"""

import argparse
import hashlib
import json
import math
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from cereals.cli.terminal import print_table
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.ledger import rounds
from cereals_common.project import Project
from tests.support.commands import write_settings
from tests.support.models import TINY

SIZE_HW = (96, 128)


def write_pool(folder, count):
    random = np.random.default_rng(count)
    for n in range(count):
        if n % 1000 == 0:
            (folder / str(n // 1000)).mkdir(parents=True)
        pixels = cv2.resize(random.integers(0, 256, (6, 8, 3), np.uint8), SIZE_HW[::-1])
        cv2.imwrite(str(folder / str(n // 1000) / f"{n}.jpg"), pixels)


def new_project(folder, scenes):
    training = TINY["training"] | {"cache_gb": 0, "pool_images": 128}
    settings = {"validation": {"images": 0}, "budget": {"round": "2000 clicks"}}
    write_settings(
        folder, training=training, selection={"region_size": 32, "scored_share": 1}, **settings
    )
    return Project.create(folder, [(n, None) for n in (scenes / "classes.txt").read_text().split()])


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def interrupt(stage):
    raise InterruptedError


def next_step(folder):
    from tests.support.direct import direct_coordinator

    project = Project.open(folder)
    with direct_coordinator(project) as coordinator:
        with project.ledger.read() as tx:
            round_ = rounds.latest(tx)
        coordinator.steps.indexer.extend(math.inf)
        started = time.perf_counter()
        with suppress(InterruptedError):
            coordinator.steps.run(round_, interrupt)
        seconds = time.perf_counter() - started
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def round_of(folder, scenes, count):
    write_pool(folder / "pool", count)
    project = new_project(folder, scenes)
    ingest(project, str(folder / "pool"))
    ingest(project, str(scenes / "train"))
    import_labels(project, scenes / "train")
    with project.ledger.begin() as tx:
        rounds.start(tx)
    figures, spawn = {}, multiprocessing.get_context("spawn")
    for step in ("train", "score", "select"):
        with ProcessPoolExecutor(1, spawn) as process:
            figures[f"{step}_seconds"], figures[f"{step}_peak_mb"] = process.submit(
                next_step, folder
            ).result()
    return figures


def ingest_of(project, source):
    def read_and_hash():
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            [*threads.map(lambda f: hashlib.sha256(f.read_bytes()).digest(), source.rglob("*.jpg"))]

    return {
        "read_and_hash_seconds": timed(read_and_hash),
        "ingest_seconds": timed(ingest, project, str(source)),
        "rescan_seconds": timed(ingest, project, str(source)),
    }


def measure(root, files, images):
    scenes, results = root / "scenes", {}
    generate_scenes(scenes, 16, 0, size_hw=SIZE_HW)
    for count in (files // 10, files):
        write_pool(root / f"files-{count}", count)
        project = new_project(root / f"ingest-{count}", scenes)
        results[f"{count} small files"] = ingest_of(project, root / f"files-{count}")
    if data := os.environ.get("CEREALS_TEST_DATA"):
        frames = sorted(Path(data, "data/large-frames").iterdir())
        (root / "large").mkdir()
        for n in range(400):  # bytes after a JPEG's end make it another file with the same pixels
            (root / f"large/{n}.jpg").write_bytes(frames[n % len(frames)].read_bytes() + b"%d" % n)
        results["400 2048×1024 JPEGs"] = ingest_of(new_project(root / "l", scenes), root / "large")
    for count in (images // 10, images):
        results[f"a round of {count} images"] = round_of(root / f"round-{count}", scenes, count)
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000, help="to ingest")
    parser.add_argument("--images", type=int, default=10_000, help="in the larger round")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measured = measure(Path(scratch), options.files, options.images)
    if options.json:
        print(json.dumps(measured))
    else:
        rows = [
            (on, name, f"{x:,.2f}") for on, some in measured.items() for name, x in some.items()
        ]
        print_table(["input", "figure", "measured"], rows)
