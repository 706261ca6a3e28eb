"""YOLO segmentation: a text file for each image, with a line of fractions for each polygon."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

import yaml

from cereals_common.data.formats import drawings
from cereals_common.data.formats.classes import read_classes
from cereals_common.data.formats.drawings import ImageEntry, LabelFiles, ReadContext, Size
from cereals_common.data.formats.files import nearest, opening_with, read_text, reading
from cereals_common.errors import BadInputError
from cereals_common.geometry.shapes import Polygon, Shape
from cereals_common.records import NO_LABEL

_BOX_FIELDS = (5, 6)  # a class, a centre and a size, and perhaps a confidence
_MAX_YAML_BYTES = 1 << 20


def select(files: Sequence[Path]) -> list[Path]:
    drawn = opening_with(files, ".txt", rb"^\W*\d+(\.0*)?([ \t]+-?[01]?\.?\d[\d.eE+-]*){4}")
    folders = {file.parent for file in drawn}
    beside = (f for f in files if f.suffix == ".txt" and f.parent in folders)
    return sorted({*drawn, *(file for file in beside if file.stat().st_size < 6)})


def read(files: Sequence[Path]) -> LabelFiles:
    if not any(len(fields) not in _BOX_FIELDS for file in files for fields in _lines(file)):
        raise drawings.boxes_only(files[0])
    names = cache(_names)
    found = [
        ImageEntry(f, str(f.with_suffix("")), partial(_shapes, f, names(f.parent))) for f in files
    ]
    return LabelFiles(found, [*names(files[0].parent).values()])


def _names(folder: Path) -> dict[int, str]:
    """The class names by number that come with the labels; empty where there are none."""
    for file in nearest(folder, "*.[yY][aA][mM][lL]", "*.yml", "obj.names", "classes.txt"):
        if file.suffix in (".names", ".txt"):
            return {number: entry.name for number, entry in enumerate(read_classes(file))}
        with reading(file):
            # BaseLoader leaves a class called `no` or `1.0` as it is written.
            settings = yaml.load(read_text(file, _MAX_YAML_BYTES), yaml.BaseLoader)
            if isinstance(settings, dict) and (names := settings.get("names")):
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                return {int(number): name.strip() for number, name in pairs}
    return {}


def _lines(file: Path) -> list[list[str]]:
    with reading(file):
        return [fields for line in read_text(file).splitlines() if (fields := line.split())]


def _shapes(
    file: Path, names: Mapping[int, str], size_hw: Size, context: ReadContext
) -> Iterator[Shape]:
    if not names and context.legend.background == 0:
        raise BadInputError("its class 0 would be the background; add a data.yaml with its names")
    names = names or dict(enumerate(context.legend.names))
    for fields in sorted(_lines(file), key=lambda fields: len(fields) not in _BOX_FIELDS):
        if (number := int(float(fields[0]))) not in names:
            raise BadInputError(f"class {number} has no name; there are {len(names)} classes")
        fractions = drawings.ring(fields[1 : len(fields) - 1 + len(fields) % 2])
        if abs(fractions).max(initial=0) > 2:
            raise BadInputError(f"{abs(fractions).max():g} is not a fraction of the image's size")
        points = fractions * size_hw[::-1]
        if len(fields) in _BOX_FIELDS:
            context.skipped["box"] += 1
            yield drawings.rectangle(
                NO_LABEL, [points[0] - points[1] / 2, points[0] + points[1] / 2]
            )
        else:
            yield Polygon(context.legend.class_id(names[number]), (points,))
