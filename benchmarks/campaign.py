"""The commands that train, on a set and on one ten times its size.

The sets are generated 320×320 scenes, and the model is the tests' tiny one, so that what is timed
is the work around the model. `train` and `inpaint` have a 50% checkerboard of every image's labels.
Commands are timed whole, Ray's start-up included, once each and in turn.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

sys.path.append(str(Path(__file__).parents[1]))

from cereals.cli.terminal import print_table
from cereals_common.data.dataset import open_dataset
from cereals_common.data.formats.masks import write_mask
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.inpainting.study import truth_of
from cereals_common.records import NO_LABEL
from cereals_common.settings import load_settings
from tests.support.commands import CEREALS, cereals, write_settings

SIDE, BLOCK = 320, 32


def watched(folder, line):
    """Seconds, and the most memory that the command's processes held together, in MB."""
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        command = psutil.Popen([*CEREALS, *line.split()], cwd=folder, stdout=log, stderr=log)
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                family = command, *command.children(recursive=True)
                memories = [process.memory_info() for process in family]
                peak = max(peak, sum(memory.rss - memory.shared for memory in memories))
                command.wait(0.5)
        log.seek(0)
        assert command.returncode == 0, log.read()
    return time.perf_counter() - started, peak / 1e6


def start(folder, scenes, **settings):
    write_settings(folder, cache_dir=str(folder / "cache"), **settings)
    cereals("init", ".", "--classes", scenes / "classes.txt", cwd=folder)
    cereals("ingest", scenes / "train", cwd=folder)


def new_project(folder, scenes):
    start(folder, scenes, budget={"round": "2000 clicks"})
    cereals("ingest", scenes / "val", cwd=folder)
    cereals("import", scenes / "val", "--validation", cwd=folder)
    return folder


def import_blocks(folder, scenes):
    dataset = open_dataset(scenes, load_settings(folder))
    hidden = (np.indices((SIDE, SIDE)) // BLOCK).sum(0) % 2 == 1
    for image in dataset.train:
        labels = np.where(hidden, np.uint8(NO_LABEL), truth_of(dataset, image))
        write_mask(folder / "blocks" / f"{Path(image.uri).stem}.png", labels)
    cereals("import", "blocks", cwd=folder)


def measure(root, count, left_out):
    generate_scenes(scenes := root / "scenes", count, seed=count, size_hw=(SIDE, SIDE))
    import_blocks(new_project(root / "blocks", scenes), scenes)
    new_project(root / "active", scenes)
    write_settings(root / "replay", cache_dir=str(root / "replay/cache"))
    start(root / "asking", scenes, selection={"strategy": "questions"})
    replay = "../scenes --seeds 1 --rounds 3 --strategy"
    lines = {
        "run": ("active", "run --rounds 3 --robot ../scenes"),
        "train": ("blocks", "train"),
        "inpaint": ("blocks", "inpaint"),
        "export": ("blocks", "export filled --inpainted"),
        "simulate": ("replay", f"simulate {replay} value-per-click"),
        "sweep": (
            "replay",
            "sweep ../scenes --region-size 32 --region-size 64 --fusion value-per-click "
            "--max-clicks 0.05 --seeds 2",
        ),
        "run, questions": ("asking", "run --rounds 5 --robot ../scenes"),
        "status --classes": ("asking", "status --classes"),
        "validate": ("asking", "validate --within 8"),
        "export, points": ("asking", "export points --format points"),
        "train, ONNX": ("asking", "train --out model.onnx"),
        "review inspect": ("blocks", "review inspect --again"),
        "review": ("blocks", "review"),
        "simulate, questions": ("replay", f"simulate {replay} questions --errors"),
    }
    for name, (project, line) in lines.items():
        if name not in left_out:
            yield name, watched(root / project, line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--without", nargs="+", default=(), help="commands, as the table has them")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    rows = []
    for size in options.images:
        with tempfile.TemporaryDirectory() as scratch:
            measured = measure(Path(scratch), size, options.without)
            rows += [(name, size, *figures) for name, figures in measured]
    names = "command", "images", "seconds", "peak_mb"
    if options.json:
        print(json.dumps([dict(zip(names, row, strict=True)) for row in rows]))
    else:
        print_table(names, [(name, *(f"{x:,.1f}" for x in rest)) for name, *rest in sorted(rows)])
