"""COCO: polygons, and run-length masks in both forms."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from cereals_common.data.formats import drawings, label_studio, other_tools
from cereals_common.data.formats.drawings import (
    ImageEntry,
    ImageShapes,
    LabelFiles,
    ReadContext,
    Size,
)
from cereals_common.data.formats.files import opening_with, read_json, reading
from cereals_common.data.formats.legend import IGNORE
from cereals_common.errors import BadInputError
from cereals_common.geometry.raster import covered
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon, Shape
from cereals_common.geometry.tracing import tight_brush
from cereals_common.records import NO_LABEL

FILE = "annotations.json"


def select(files: Sequence[Path]) -> list[Path]:
    # Categories count only if they hide the rest: YOLO exports come with a short list of their own.
    opening = rb'(?s)"(images|annotations)"\s*:\s*\[|"categories"\s*:\s*\[.{12000}'
    lists = opening_with(files, ".json", opening)
    return sorted(
        {*lists} - {*label_studio.select(lists), *opening_with(lists, ".json", other_tools.V7)}
    )


def read(files: Sequence[Path]) -> LabelFiles:
    found, classes, outlines = [], dict[str, None](), set()
    for file in files:
        with reading(file):
            document = read_json(file)
            names = {entry["id"]: str(entry["name"]) for entry in document.get("categories", ())}
            by_image = defaultdict(list)
            for annotation in document.get("annotations", ()):
                if "segments_info" in annotation:
                    raise BadInputError("it is COCO panoptic; export COCO instances, or masks")
                if "category_id" in annotation:
                    by_image[annotation["image_id"]].append(annotation)
                    outlines.add(_has_outline(annotation))
            split = re.search(r"_((train|val|test)\w*)$", file.stem)
            folder = file.parent / (split[1] if split else "")
            for image in document["images"] if names else ():
                build = partial(_shapes, image, by_image.pop(image["id"], []), names)
                found.append(ImageEntry(file, f"{folder}/{image['file_name']}", build))
            if by_image:
                raise BadInputError(
                    f"it annotates image {next(iter(by_image))}, which it does not list"
                )
            classes |= dict.fromkeys(names.values())
    if outlines == {False}:
        raise drawings.boxes_only(files[0])
    return LabelFiles(found, [*classes])


def write(folder: Path, labelled: Iterable[ImageShapes], names: Sequence[str]) -> None:
    """Write `annotations.json`, in which a category's id is its class id plus 1."""
    categories = [
        {"id": n + 1, "name": name} for n, name in [*enumerate(names), (NO_LABEL, IGNORE)]
    ]
    images: list[dict[str, Any]] = []
    count = 0
    with (folder / FILE).open("w") as file:
        file.write(f'{{"info": {{}}, "categories": {json.dumps(categories)}, "annotations": [')
        for image_id, each in enumerate(labelled, 1):
            height, width = each.size_hw
            images.append(
                {"id": image_id, "file_name": each.image, "height": height, "width": width}
            )
            for layer, shape in enumerate(each.shapes):
                count += 1
                annotation: dict[str, Any] = {"id": count, "image_id": image_id, "z_order": layer}
                annotation |= _annotation(shape, each.size_hw)
                file.write(f"{',' * (count > 1)}\n{json.dumps(annotation)}")
        file.write(f'\n], "images": {json.dumps(images)}}}\n')


def _shapes(
    image: Mapping[str, Any],
    annotations: Sequence[Mapping[str, Any]],
    names: Mapping[Any, str],
    size_hw: Size,
    context: ReadContext,
) -> list[Shape]:
    drawings.check_size((image.get("height"), image.get("width")), size_hw)
    boxes, objects = list[Shape](), []
    for annotation in annotations:
        if annotation["category_id"] not in names:
            raise BadInputError(f"category {annotation['category_id']} is not listed")
        if not _has_outline(annotation):
            x, y, width, height = annotation.get("bbox") or (0, 0, 0, 0)
            corners = [x, y, x + width, y + height] if width and height else []
            boxes.append(drawings.unreadable("box", corners, size_hw, context))
            continue
        class_id = context.legend.class_id(names[annotation["category_id"]])
        parts = _outline(class_id, annotation["segmentation"], size_hw)
        # COCO has no layers, but some tools add them.
        layer = annotation.get("z_order", 0)
        objects.append(((layer, -sum(map(drawings.area, parts))), parts))
    shapes = [part for _, parts in sorted(objects, key=lambda each: each[0]) for part in parts]
    return drawings.above_boxes(boxes, shapes, size_hw)


def _has_outline(annotation: Mapping[str, Any]) -> bool:
    outline = annotation.get("segmentation") or []
    if isinstance(outline, dict):
        return bool(outline.get("counts"))
    nested = outline and isinstance(outline[0], list)
    return max(map(len, outline if nested else [outline])) >= 6


def _outline(class_id: int, outline: Any, size_hw: Size) -> list[Shape]:
    if isinstance(outline, list):
        parts = outline if isinstance(outline[0], list) else [outline]
        return [Polygon(class_id, (drawings.ring(part),)) for part in parts]
    drawings.check_size(outline["size"], size_hw)
    runs = _runs(outline["counts"]) if isinstance(outline["counts"], str) else outline["counts"]
    brush = tight_brush(class_id, drawings.pixels_of(runs, size_hw[::-1]).T)
    return [brush] if brush else []


def _runs(text: str) -> list[int]:
    """Unpack compressed counts. pycocotools trusts them, and on bad ones reads stray memory."""
    digits = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(digits & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    digits[ends] -= (digits[ends] & 16) * 2  # the last five bits of a number are signed
    digits -= 32 * (digits >= 32)
    counts = np.add.reduceat(
        digits << 5 * (np.arange(len(digits)) - starts.repeat(lengths)), starts
    )
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    runs: list[int] = counts.tolist()
    return runs


def _annotation(shape: Shape, size_hw: Size) -> dict[str, Any]:
    runs = rle.encode(np.asfortranarray(covered([shape], Region.whole(size_hw)).view(np.uint8)))
    outline: Any = {"size": size_hw, "counts": runs["counts"].decode()}
    if isinstance(shape, Polygon) and len(shape.rings) == 1:
        outline = [shape.rings[0].ravel().tolist()]
    return {
        "category_id": shape.class_id + 1,
        "segmentation": outline,
        "area": int(rle.area(runs)),
        "bbox": rle.toBbox(runs).tolist(),
        "iscrowd": int(shape.class_id == NO_LABEL),  # trainers skip crowds
    }
