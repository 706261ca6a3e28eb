"""Time `cereals import` and `cereals export` in each format, on generated street scenes.

python benchmarks/formats.py [--images 1000 10000] [--formats coco masks] [--json]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cereals_common.data.dataset import open_dataset
from cereals_common.data.formats.catalogue import READERS, WRITERS
from cereals_common.data.formats.cityscapes import TRAINING_NAMES
from cereals_common.data.formats.drawings import ImageShapes
from cereals_common.data.images import encode_png
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon
from cereals_common.settings import Settings

SIZE = (360, 480)
SCENES = 40
NAMES = TRAINING_NAMES[:8]
COLOURS = np.arange(24, dtype=np.uint8).reshape(8, 3) * 10


def cereals(project: Path, *arguments: object) -> dict[str, float]:
    """Run a command, start-up included."""
    command = [sys.executable, "-m", "cereals", *map(str, arguments)]
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=project, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss / 1024,
    }


def make_images(root: Path, count: int) -> list[ImageShapes]:
    """A few scenes, each saved many times with different bytes after its end."""
    generate_scenes(root / "scenes", SCENES, size_hw=SIZE)
    scenes = open_dataset(root / "scenes", Settings())
    shapes = [scenes.answer(image, Region.whole(SIZE))[1:] for image in scenes.train]
    (root / "images").mkdir()
    for n in range(count):
        data = Path(scenes.train[n % SCENES].uri).read_bytes()
        (root / f"images/{n}.jpg").write_bytes(data + str(n).encode())
    return [ImageShapes(f"{n}.jpg", SIZE, shapes[n % SCENES]) for n in range(count)]


def write_labels(name: str, folder: Path, labelled: Sequence[ImageShapes]) -> None:
    (folder / "SegmentationClass").mkdir(parents=True)
    if name in WRITERS:
        WRITERS[name](folder, labelled, NAMES)
    elif name == "label-studio":
        with (folder / "tasks.json").open("w") as file:  # a child's peak starts at its parent's
            file.writelines(
                "[,"[n > 0] + json.dumps(studio_task(s)) for n, s in enumerate(labelled)
            )
            file.write("]")
    else:
        ending = {"yolo": ".txt", "cityscapes": "_gtFine_polygons.json"}.get(name, ".png")
        contents = [label_file(name, each) for each in labelled[:SCENES]]
        for n in range(len(labelled)):
            (folder / ("SegmentationClass" * (name == "voc")) / f"{n}{ending}").write_bytes(
                contents[n % SCENES]
            )
        if name == "voc":
            lines = (f"{n}:{r},{g},{b}::\n" for n, (r, g, b) in zip(NAMES, COLOURS, strict=True))
            (folder / "labelmap.txt").write_text("".join(lines))


def outlines(drawn: ImageShapes, scale: Any = 1) -> list[tuple[int, Any]]:
    polygons = [shape for shape in drawn.shapes if isinstance(shape, Polygon)]
    return [(shape.class_id, (shape.rings[0] / scale).round(6).tolist()) for shape in polygons]


def label_file(name: str, drawn: ImageShapes) -> bytes:
    if name == "yolo":
        rows = ([n, *np.ravel(ring)] for n, ring in outlines(drawn, SIZE[::-1]))
        return "\n".join(" ".join(map(str, row)) for row in rows).encode()
    if name == "cityscapes":
        objects = [{"label": NAMES[n], "polygon": ring} for n, ring in outlines(drawn)]
        return json.dumps({"imgHeight": SIZE[0], "imgWidth": SIZE[1], "objects": objects}).encode()
    labels = rasterise(drawn.shapes, Region.whole(SIZE))
    return encode_png(COLOURS[labels] if name == "voc" else labels)


def studio_task(drawn: ImageShapes) -> dict[str, Any]:
    results = [
        {"type": "polygonlabels", "value": {"points": ring, "polygonlabels": [NAMES[n]]}}
        for n, ring in outlines(drawn, np.divide(SIZE[::-1], 100))
    ]
    return {"annotations": [{"result": results}], "data": {"image": f"/data/{drawn.image}"}}


def measure(root: Path, count: int, formats: Sequence[str]) -> Iterator[dict[str, Any]]:
    labelled = make_images(root, count)
    (root / "classes.txt").write_text("\n".join(NAMES))
    cereals(root, "init", "empty", "--classes", "classes.txt")
    cereals(root / "empty", "ingest", root / "images")
    for name in formats:
        project = shutil.copytree(root / "empty", root / name)
        write_labels(name, project / "labels", labelled)
        row = {"format": name, "images": count}
        yield row | {"command": "import"} | cereals(project, "import", "labels")
        if name in ("masks", *WRITERS):
            yield row | {"command": "export"} | cereals(project, "export", "out", "--format", name)
        shutil.rmtree(project)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[1000])
    parser.add_argument("--formats", nargs="+", choices=READERS, default=[*READERS])
    parser.add_argument("--json", action="store_true")
    options, rows = parser.parse_args(), []
    for count in options.images:
        with tempfile.TemporaryDirectory() as root:
            for row in measure(Path(root), count, options.formats):
                rows.append(row)
                line = "{command} {format:<13}{images:>7} images {seconds:6.1f} s"
                line += "{cpu_seconds:7.1f} CPU s {peak_mb:5.0f} MB"
                print(
                    line.format(**row), file=sys.stderr if options.json else sys.stdout, flush=True
                )
    if options.json:
        print(json.dumps({"runs": rows}))


if __name__ == "__main__":
    main()
