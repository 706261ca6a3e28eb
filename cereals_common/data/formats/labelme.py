"""LabelMe: one JSON file for each image."""

import base64
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from cereals_common.data.formats import drawings
from cereals_common.data.formats.drawings import (
    ImageEntry,
    ImageShapes,
    LabelFiles,
    ReadContext,
    Size,
)
from cereals_common.data.formats.files import opening_with, read_json, reading
from cereals_common.data.formats.legend import name_of
from cereals_common.data.images import decoding, encode_png, open_header
from cereals_common.geometry.raster import clip
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon, Shape

_AREAS = (
    "polygon",
    "oriented_rectangle",
    "rotation",
    "quadrilateral",
    "rectangle",
    "circle",
    "mask",
)
_NO_AREAS = ("point", "points", "line", "linestrip")


def select(files: Sequence[Path]) -> list[Path]:
    return opening_with(files, ".json", rb'"(shapes|imageData)"\s*:')


def read(files: Sequence[Path]) -> LabelFiles:
    found, classes = [], set()
    for file in files:
        with reading(file):
            document = read_json(file)
            classes |= {str(shape["label"]) for shape in document["shapes"]}
            # People rename the two files together, and leave the name inside as it was.
            stated = PureWindowsPath(document.get("imagePath") or "")
            image = (
                file.parent / stated.as_posix()
                if stated.stem == file.stem
                else file.with_suffix("")
            )
            build, alias = partial(_shapes, file), stated.as_posix()
            found.append(ImageEntry(file, str(image), build, alias=alias, accidental_order=True))
    return LabelFiles(found, sorted(classes))


def file_names(image: str) -> tuple[str, str]:
    """Return the name of an image's JSON file, and a second in case that one is taken."""
    return str(Path(image).with_suffix(".json")), f"{image}.json"


def write(folder: Path, labelled: Iterable[ImageShapes], names: Sequence[str]) -> None:
    """Write a JSON file for each image. A polygon with holes becomes a mask."""
    taken: set[Path] = set()
    for each in labelled:
        usual, other = (folder / name for name in file_names(each.image))
        path = other if usual in taken else usual
        taken.add(path)
        shapes: list[dict[str, Any]] = [
            {"label": name_of(shape.class_id, names), "group_id": None, "flags": {}} | outline
            for shape in each.shapes
            if (outline := _outline(shape, each.size_hw))
        ]
        document: dict[str, Any] = {
            "version": "5.5.0",
            "flags": {},
            "shapes": shapes,
            "imageData": None,
        }
        image = {
            "imagePath": Path(each.image).name,
            "imageHeight": each.size_hw[0],
            "imageWidth": each.size_hw[1],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(document | image))


def _outline(shape: Shape, size_hw: Size) -> dict[str, Any] | None:
    if isinstance(shape, Polygon) and len(shape.rings) == 1:
        return {"shape_type": "polygon", "points": shape.rings[0].tolist()}
    if not (brush := clip(shape, Region.whole(size_hw))):
        return None
    box = brush.region
    return {
        "shape_type": "mask",
        "points": [[box.left, box.top], [box.right - 1, box.bottom - 1]],
        "mask": base64.b64encode(encode_png(brush.inside.view(np.uint8))).decode(),
    }


def _shapes(file: Path, size_hw: Size, context: ReadContext) -> Iterator[Shape]:
    document = read_json(file)  # again, since it may embed its whole image
    drawings.check_size((document.get("imageHeight"), document.get("imageWidth")), size_hw)
    kinds = [(shape.get("shape_type") or "polygon", shape) for shape in document["shapes"]]
    for kind, shape in sorted(kinds, key=lambda pair: pair[0] in _AREAS):
        if kind in _NO_AREAS:
            context.skipped[kind] += 1
            continue
        if kind not in _AREAS:
            yield drawings.unreadable(kind, shape.get("points") or [], size_hw, context)
            continue
        class_id, points = (
            context.legend.class_id(str(shape["label"])),
            drawings.ring(shape["points"]),
        )
        if kind == "rectangle" and len(points) == 2:
            yield drawings.rectangle(class_id, points)
        elif kind == "circle":
            yield drawings.ellipse(class_id, points[0], [math.dist(*points)] * 2)
        elif kind == "mask":
            with decoding():
                mask = open_header(base64.b64decode(shape["mask"]), context.max_pixels)
                inside = np.asarray(mask.convert("L")) > 0
            left, top = map(round, points[0].tolist())
            yield Brush(class_id, Region.whole(inside.shape).shifted(top, left), inside)
        else:
            yield Polygon(class_id, (points,))
