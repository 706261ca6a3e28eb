"""YOLO segmentation: a text file for each image, with a line of fractions for each polygon."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from cereals_common.data.formats import drawings
from cereals_common.data.formats.classes import folded, read_class_table
from cereals_common.data.formats.drawings import ImageEntry, LabelFiles, ReadContext, Size
from cereals_common.data.formats.files import nearest, opening_with, read_text, reading
from cereals_common.data.formats.legend import BACKGROUNDS
from cereals_common.errors import BadInputError
from cereals_common.geometry.shapes import Polygon, Shape

_BOX_FIELDS = (5, 6)  # a class, a centre and a size, and perhaps a confidence
_MAX_YAML_BYTES = 1 << 20
_POSE = "these are YOLO pose labels, whose keypoints outline nothing; export polygons or masks"
_BACKGROUND = (
    "the YOLO class numbers may or may not count the background; add a data.yaml beside the "
    "labels with their own names, as in `names: [cat, dog]`"
)


def select(files: Sequence[Path]) -> list[Path]:
    drawn = opening_with(files, ".txt", rb"^\W*\d+(\.0*)?([ \t]+-?[01]?\.?\d[\d.eE+-]*){4}")
    folders = {file.parent for file in drawn}
    beside = (f for f in files if f.suffix == ".txt" and f.parent in folders)
    return sorted({*drawn, *(file for file in beside if file.stat().st_size < 6)})


def read(files: Sequence[Path]) -> LabelFiles:
    outlines = (row for file in files for row in _lines(file) if len(row) not in _BOX_FIELDS)
    if not (sample := [*islice(outlines, 100)]):
        raise drawings.boxes_only(files[0])
    if all(map(_has_keypoints, sample)):
        raise BadInputError(f"{files[0]}: {_POSE}")
    names = {folder: _names(folder, files) for folder in {file.parent for file in files}}
    found = [
        ImageEntry(f, str(f.with_suffix("")), partial(_shapes, f, names[f.parent])) for f in files
    ]
    return LabelFiles(found, [*names[files[0].parent].values()])


def _has_keypoints(fields: Sequence[str]) -> bool:
    """Whether a line is a box and then points that each have a visibility flag of 0, 1 or 2."""
    flags = [flag.rstrip("0").rstrip(".") or "0" for flag in fields[7::3]]
    return len(fields) % 3 == 2 and {*flags} <= {*"012"} and (len(flags) > 3 or "2" in flags)


def _names(folder: Path, files: Sequence[Path]) -> dict[int, str]:
    """Read the class names by number that come with a folder's labels; empty if there are none."""
    for file in nearest(folder, "*.[yY][aA][mM][lL]", "*.yml", "obj.names", "classes.txt"):
        with reading(file):
            is_list, text = file.suffix in (".names", ".txt"), read_text(file, _MAX_YAML_BYTES)
            if re.search(r"(?m)^kpt_shape\s*:", text):
                raise BadInputError(_POSE)
            if not (is_list or re.search(r"\bnames\W?\s*:", text)):
                continue
            names = {number: entry.name for number, entry in read_class_table(file).items()}
            # A project's own list has a background, which YOLO's numbers seldom count.
            rest = [n for n, name in names.items() if folded(name) in BACKGROUNDS]
            if file.name == "classes.txt" and rest:
                used = (int(float(fields[0])) for each in files for fields in _lines(each))
                if rest[0] < max(names) and max(names) not in used:
                    raise BadInputError(_BACKGROUND)
            return names
    return {}


def _lines(file: Path) -> list[list[str]]:
    with reading(file):
        return [fields for line in read_text(file).splitlines() if (fields := line.split())]


def _shapes(
    file: Path, names: Mapping[int, str], size_hw: Size, context: ReadContext
) -> list[Shape]:
    if not names and context.legend.background < len(context.legend.names) - 1:
        raise BadInputError(_BACKGROUND)
    names = names or dict(enumerate(context.legend.names))
    boxes, polygons = [], []
    for fields in _lines(file):
        if (number := int(float(fields[0]))) not in names:
            raise BadInputError(f"class {number} has no name; there are {len(names)} classes")
        fractions = drawings.ring(fields[1 : len(fields) - 1 + len(fields) % 2])
        if abs(fractions).max(initial=0) > 2:
            raise BadInputError(f"{abs(fractions).max():g} is not a fraction of the image's size")
        points = fractions * size_hw[::-1]
        if len(fields) in _BOX_FIELDS:
            corners = [points[0] - points[1] / 2, points[0] + points[1] / 2]
            boxes.append(drawings.unreadable("box", corners, size_hw, context))
        else:
            polygons.append(Polygon(context.legend.class_id(names[number]), (points,)))
    return drawings.above_boxes(boxes, drawings.largest_first(polygons), size_hw)
