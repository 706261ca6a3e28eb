"""Each command that needs no Ray, each call of the vendors' API and the Python API, at two sizes.

A project has generated scenes with imported labels, 100 tasks for each image (half of them done)
and the tests' tiny model. Its video has a second for each image. Commands are timed whole,
start-up included, once each.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1]))

from cereals.cli.terminal import print_table
from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.client import connect
from cereals_common.api import select_regions
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.ledger import pool, tasks, vendors
from cereals_common.models.build import build_model
from cereals_common.models.files import dump_model
from cereals_common.project import Project
from cereals_common.tasks.questions import question, sheets
from tests.support import large_ledger
from tests.support.commands import cereals, write_settings
from tests.support.gateway_process import GatewayProcess
from tests.support.labeling import blanket
from tests.support.models import TINY_MODEL

SIZE_HW, TASKS_PER_IMAGE, CALLS = (320, 320), 100, 20
SHEET, QUESTIONS = 25, [pb.TASK_TYPE_QUESTIONS]


def timed(work, *arguments, **options):
    started = time.perf_counter()
    work(*arguments, **options)
    return 1000 * (time.perf_counter() - started)


def commands(folder, *lines):
    return {f"cereals {line}": timed(cereals, *line.split(), cwd=folder) for line in lines}


def calls(folder, token):
    with GatewayProcess(folder) as gateway, connect(gateway.address, token) as client:
        held, stub = [*client.lease(4 * CALLS).tasks], client.stub
        asked = [*client.lease(CALLS, types=QUESTIONS).tasks]
        close_up, context = pb.ReadImageRequest.VIEW_CLOSE_UP, pb.ReadImageRequest.VIEW_CONTEXT
        methods = {
            "GetProject": client.project,
            "LeaseTasks": lambda: client.lease(1),
            "RenewLease": lambda: client.renew(held[0]),
            "ListLeases": lambda: next(client.leases()),
            "GetTask": lambda: client.has_held(held[0].name),
            "ReadImage": lambda: client.image(held[0]),
            "SubmitAnnotation": lambda: client.submit(held.pop(), [blanket()]),
            "SkipTask": lambda: client.skip(held.pop(), "too dark"),
            "ReleaseLease": lambda: client.release(held.pop()),
            "ListSubmissions": lambda: client.call(
                stub.ListSubmissions, pb.ListSubmissionsRequest()
            ),
            "GetStatement": lambda: client.call(stub.GetStatement, pb.GetStatementRequest()),
            "LeaseTasks, a sheet": lambda: client.lease(1, types=QUESTIONS),
            "ReadImage, a close-up": lambda: client.image(asked[0], 0, close_up),
            "ReadImage, a context": lambda: client.image(asked[0], 0, context),
            "SubmitAnnotation, a sheet": lambda: client.answer(
                asked.pop(), dict.fromkeys(range(SHEET), 1)
            ),
        }
        return {
            name: float(np.median([timed(call) for _ in range(CALLS)]))
            for name, call in methods.items()
        }


def write_video(path, images, project):
    """An MP4 file at 10 frames a second, which shows each image for a second."""
    path.parent.mkdir()
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", 10, width=SIZE_HW[1], height=SIZE_HW[0])
        for pixels in map(project.load, images):
            for _ in range(10):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())


def measure(folder, count):
    generate_scenes(folder / "scenes", count, seed=count, size_hw=SIZE_HW)
    write_settings(folder)
    figures = commands(
        folder, "--help", "init . --classes scenes/classes.txt", "ingest scenes/train", "status"
    )
    project = Project.open(folder)
    with project.ledger.begin() as tx:
        token, drawn = vendors.add(tx, "acme"), count * TASKS_PER_IMAGE
        large_ledger.fill(tx, drawn, drawn // 2, range(1, count + 1), 1, SIZE_HW)
        points = [question(1 + n % count, n // count, 0) for n in range(2 * CALLS * SHEET)]
        tasks.publish(tx, sheets(points, SHEET), project.settings, round_number=1)
        images = pool.by_id(tx, range(1, count + 1)).values()
    for image in images:
        project.keep(image)
    (folder / "model").write_bytes(dump_model(build_model(TINY_MODEL, "abcdefgh")))
    figures |= commands(
        folder,
        *("ingest scenes/val", "import scenes/val --validation", "status", "doctor"),
        *("pause", "resume", "approve", "classes list"),
        *(
            "vendor add other",
            "vendor list",
            "vendor statement acme",
            "vendor statement acme --csv",
        ),
        *(
            "vendor rotate other",
            "vendor revoke other",
            "review list",
            "review reject 1 --reason x",
        ),
        *("export masks", "export coco --format coco", "batch export batch"),
        *("batch import batch --release", "predict scenes/val/images predicted --model model"),
    )
    figures |= calls(folder, token)
    write_video(folder / "video/clip.mp4", images, project)
    figures |= commands(
        folder,
        *("import scenes/val --dry-run", "export set --format dataset", "ingest video"),
        "classes add kite",
        *("budget set 9000000 clicks", "budget", "reopen", "review quality"),
        *("vendor suspend acme", "vendor reinstate acme", "classes origin kite --unseen"),
        *("steer class kite", "steer like 1 --at 9,9", "steer prefer scenes/train", "steer list"),
        *("classes merge kite car", "sources list", "sources remove video --erase --yes"),
    )
    logits = 4 * torch.randn(1, 8, 8, 8, generator=torch.Generator().manual_seed(0))
    shares = torch.nn.functional.interpolate(logits, SIZE_HW, mode="bicubic").softmax(1)
    api = timed(select_regions, range(count), lambda _: shares, count=count, region_size=32)
    return figures | {"select_regions": api}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[200, 2000], help="in 200s")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    results = {}
    for size in options.images:
        with tempfile.TemporaryDirectory() as scratch:
            results[size] = measure(Path(scratch), size)
    if options.json:
        print(json.dumps(results))
    else:
        names = results[options.images[0]]
        rows = [[name, *(f"{each[name]:,.1f}" for each in results.values())] for name in names]
        print_table(["milliseconds", *(f"{size:,} images" for size in results)], rows)
