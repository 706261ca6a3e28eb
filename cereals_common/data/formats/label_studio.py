"""Label Studio's JSON export: polygons in percent of the image, and brushes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from cereals_common.data.formats import drawings
from cereals_common.data.formats.drawings import ImageEntry, LabelFiles, ReadContext, Size
from cereals_common.data.formats.files import opening_with, read_json, reading
from cereals_common.data.formats.legend import IGNORE
from cereals_common.data.images import IMAGE_SUFFIXES
from cereals_common.errors import BadInputError
from cereals_common.geometry.raster import to_runs
from cereals_common.geometry.shapes import Polygon, Shape
from cereals_common.geometry.tracing import tight_brush

StudioResult = Mapping[str, Any]

_OUTLINES = ("polygon", "brush", "ellipse", "magicwand")
_AREAS = (*_OUTLINES, "rectangle")
_ATTRIBUTES = ("", "choices", "textarea", "rating", "number", "taxonomy", "datetime")
_LENGTH_BITS = (3, 4, 8, 16)


def select(files: Sequence[Path]) -> list[Path]:
    keys = rb'"(result|original_width|was_cancelled|file_upload|total_annotations)"\s*:'
    return opening_with(files, ".json", keys)


def read(files: Sequence[Path]) -> LabelFiles:
    found, classes, kinds = [], set(), set()
    for file in files:
        with reading(file):
            tasks = read_json(file)
            for task in tasks if isinstance(tasks, list) else [tasks]:
                if "data" not in task:
                    raise BadInputError(
                        'it is not Label Studio\'s full export; choose "JSON", not "JSON-MIN"'
                    )
                results = _results(task)
                kinds |= {_kind(result) for result in results}
                classes |= {*_names(results).values()}
                upload = task.get("file_upload") or ""
                build = partial(shapes_of, results)
                found.append(
                    ImageEntry(file, _image(task), build, alias=upload, accidental_order=True)
                )
    if "rectangle" in kinds and kinds.isdisjoint(_OUTLINES):
        raise drawings.boxes_only(files[0])
    return LabelFiles(found, sorted(classes))


def shapes_of(
    results: Sequence[StudioResult], size_hw: Size, context: ReadContext
) -> Iterator[Shape]:
    """Convert one Label Studio annotation's results to shapes."""
    names, scale = _names(results), np.divide(size_hw[::-1], 100)
    for result in results:
        if (kind := _kind(result)) == "keypoint":
            context.skipped[kind] += 1
        elif kind not in (*_AREAS, *_ATTRIBUTES) and "original_width" in result:
            yield drawings.unreadable(kind, [], size_hw, context)
    for index, result in enumerate(results):
        kind, value = _kind(result), result.get("value", {})
        if kind not in _AREAS:
            continue
        if (name := names.get(result.get("id", index))) is None:
            context.skipped["shape with no label"] += 1
            name = IGNORE  # it is something, so it must not pass for background
        class_id, degrees = context.legend.class_id(name), value.get("rotation", 0)
        stated = result.get("original_height"), result.get("original_width")
        # Percentages hold for a scaled copy of the image, but not for a turned one.
        if "rle" in value or stated == size_hw[::-1]:
            drawings.check_size(stated, size_hw)
        if "rle" in value:
            if brush := tight_brush(class_id, decode_brush(value["rle"], size_hw)):
                yield brush
        elif kind == "polygon":
            yield Polygon(class_id, (drawings.ring(value["points"]) * scale,))
        elif kind == "ellipse":
            centre, radii = scale * [[value["x"], value["y"]], [value["radiusX"], value["radiusY"]]]
            yield drawings.ellipse(class_id, centre, radii, degrees)
        else:
            corner, size = scale * [[value["x"], value["y"]], [value["width"], value["height"]]]
            yield drawings.rectangle(class_id, [corner, corner + size], degrees, corner)


def encode_brush(inside: NDArray[np.bool_]) -> list[int]:
    """A whole image's mask as the `rle` of a brush result."""
    bits = [f"{inside.size * 4:032b}{7:05b}", *(f"{size - 1:04b}" for size in _LENGTH_BITS)]
    for number, run in enumerate(to_runs(inside)):
        for left in range(run * 4, 0, -(1 << 16)):
            extra = min(left, 1 << 16) - 1
            code = next(n for n, size in enumerate(_LENGTH_BITS) if extra >> size == 0)
            bits.append(f"1{code:02b}{extra:0{_LENGTH_BITS[code]}b}{number % 2 * 255:08b}")
    text = "".join(bits)
    length = len(text) // 8 + 1
    return [*int(text.ljust(8 * length, "0"), 2).to_bytes(length)]


def decode_brush(rle: Sequence[int], size_hw: Size) -> NDArray[np.bool_]:
    """Decode a brush's `rle` to a mask of the pixels that are more than half opaque."""
    bits, at = f"{int.from_bytes(bytes(rle)):0{8 * len(rle)}b}", 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        return int(bits[at - count : at], 2)

    total, word, sizes = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * size_hw[0] * size_hw[1]:
        raise BadInputError(f"a brush has {total // 4:,} pixels, not {size_hw[1]}×{size_hw[0]}")
    values: list[int] = []
    ends = [0]
    while ends[-1] < total:
        repeated, length = take(1), take(sizes[take(2)]) + 1
        for step in [length] if repeated else [1] * length:
            values.append(take(word))
            ends.append(min(ends[-1] + step, total))
    alpha = np.array(values)
    pixels = np.diff(np.array(ends) // 4)  # a pixel's alpha is the last of its four values
    inside: NDArray[np.bool_] = (alpha > alpha[pixels > 0].max() // 2).repeat(pixels)
    return inside.reshape(size_hw)


def _results(task: Mapping[str, Any]) -> list[StudioResult]:
    """Return the results of a task's ground truth, or else of its latest annotation."""
    done = [a for a in task.get("annotations") or () if not a.get("was_cancelled")]
    done.sort(key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""))
    return [*done[-1]["result"]] if done else []


def _kind(result: StudioResult) -> str:
    return str(result["type"]).lower().removesuffix("labels")


def _names(results: Sequence[StudioResult]) -> dict[Any, str]:
    """Return each result's class name by its id; the name may be in a second result."""
    return {
        result.get("id", index): str(names[0])
        for index, result in enumerate(results)
        for key, names in result.get("value", {}).items()
        if key.endswith("labels") and names
    }


def _image(task: Mapping[str, Any]) -> str:
    """The path in the task's link: an upload, a local file (`?d=`) or an object in a bucket."""
    links = [value for value in task["data"].values() if isinstance(value, str)]
    paths = [re.sub(r"^.*\?d=|\?[^?]*=[^?]*$", "", link[:4096]) for link in links]
    images = (p for p in paths if Path(unquote(p)).suffix.lower() in IMAGE_SUFFIXES)
    return next(images, task.get("file_upload") or f"task {task.get('id')}")
