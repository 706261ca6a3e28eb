"""Pictures from a 12,000×12,000 image and from 2048×1024 frames, through a gateway process.

The huge image is real frames side by side, from CEREALS_TEST_DATA. Times are a client's, for one
picture at a time, each from another place. The console's pictures are timed without its server.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks.gateway import peak_mb
from cereals.cli.terminal import print_table
from cereals.v1.labeling_pb2 import ReadImageRequest
from cereals.vendor.client import connect
from cereals_common.data.images import encode_jpeg
from cereals_common.data.ingest import ingest
from cereals_common.geometry.regions import Region
from cereals_common.ledger import pool, rounds, tasks, vendors
from cereals_common.project import Project
from cereals_common.settings.tasks import TaskSettings
from tests.support.commands import write_settings
from tests.support.gateway_process import GatewayProcess
from tests.support.labeling import lease_sheets, planned, sheet

SIDE, PLACES = 12_000, 20
PAIR = ReadImageRequest.VIEW_CLOSE_UP, ReadImageRequest.VIEW_CONTEXT


def write_huge(frames, path):
    pixels = [cv2.imread(str(frame)) for frame in sorted(frames.glob("*.jpg"))]
    rows = [np.hstack([pixels[(y + x) % len(pixels)] for x in range(6)]) for y in range(12)]
    path.parent.mkdir()
    cv2.imwrite(str(path), np.vstack(rows)[:SIDE, :SIDE])


def median_ms(work, items):
    taken = []
    for item in items:
        began = time.perf_counter()
        work(item)
        taken.append(1000 * (time.perf_counter() - began))
    return np.median(taken)


def publish(project, frame_count):
    """Regions and questions on image 1, and then a question on each frame; returns a token."""
    corners = [(550 * (n + 1), 550 * (7 * n % PLACES + 1)) for n in range(PLACES)]
    regions = [planned(Region(0, 0, 176, 176).shifted(*corner)) for corner in corners]
    on_huge = sheet(*((1, y + 300, x + 300) for y, x in corners))
    on_frames = sheet(*((2 + n, 500, 900) for n in range(frame_count)))
    with project.ledger.begin() as tx:
        rounds.start(tx)
        tasks.publish(tx, [*regions[::2], on_huge, on_frames], project.settings, 1)
        narrow = project.settings.model_copy(update={"tasks": TaskSettings(margin=32)})
        tasks.publish(tx, regions[1::2], narrow, 1)
        return vendors.add(tx, "acme")


def measure(folder, suffix):
    frames = Path(os.environ["CEREALS_TEST_DATA"], "data/large-frames").resolve()
    write_huge(frames, file := folder / f"pool/huge.{suffix}")
    write_settings(folder, classes=["a", "b"])
    project = Project.create(folder)
    ingest(project, str(file.parent))
    token = publish(project, ingest(project, str(frames)).new)
    with project.ledger.read() as tx:
        image = pool.get(tx, 1)
    figures = {"file_mb": file.stat().st_size / 1e6, "keep_ms": median_ms(project.keep, [image])}
    figures["tiles_mb"] = sum(found.size for found in project.store.list("tiles/")) / 1e6
    with GatewayProcess(folder) as gateway, connect(gateway.address, token) as client:
        for side, alike in groupby(client.lease(PLACES).tasks, lambda task: task.picture.width):
            figures[f"region_{side}_px_ms"] = median_ms(client.image, alike)
        on_huge, on_frames = lease_sheets(client, 2).tasks
        for name, view in zip(("close_up_ms", "context_ms"), PAIR, strict=True):
            figures[name] = median_ms(lambda n, v=view: client.image(on_huge, n, v), range(PLACES))
        figures["frame_pair_ms"] = median_ms(
            lambda n: [client.image(on_frames, n, view) for view in PAIR],
            [*range(len(on_frames.questions))] * 3,
        )
        figures["gateway_peak_mb"] = peak_mb(gateway.process.pid)
    figures["console_whole_ms"] = median_ms(
        lambda box: encode_jpeg(project.pictures.crop(image, box, (1024, 1024)), 90),
        [Region.whole(image.size_hw)] * 5,
    )
    return {name: round(float(value), 1) for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=("jpg", "png", "tif"), default="jpg")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measured = measure(Path(scratch), options.format)
    if options.json:
        print(json.dumps(measured))
    else:
        print_table(("measure", "value"), measured.items())
