"""Cityscapes: the polygons as drawn, or else masks of its ids."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from cereals_common.data.formats import drawings, masks
from cereals_common.data.formats.drawings import ImageEntry, LabelFiles, ReadContext, Size
from cereals_common.data.formats.files import read_bytes, read_json
from cereals_common.data.formats.legend import IGNORE, Legend
from cereals_common.geometry.shapes import Polygon, Shape
from cereals_common.geometry.tracing import brushes
from cereals_common.records import NO_LABEL

# In the order of their ids. A star marks the 19 training classes.
_MARKED = (
    "unlabeled, ego vehicle, rectification border, out of roi, static, dynamic, ground, *road, "
    "*sidewalk, parking, rail track, *building, *wall, *fence, guard rail, bridge, tunnel, *pole, "
    "polegroup, *traffic light, *traffic sign, *vegetation, *terrain, *sky, *person, *rider, *car, "
    "*truck, *bus, caravan, trailer, *train, *motorcycle, *bicycle"
)
NAMES = _MARKED.replace("*", "").split(", ")
TRAINING_NAMES = re.findall(r"\*([a-z ]+)", _MARKED)
_KINDS = ("polygons.json", "labelIds.png", "labelTrainIds.png", "instanceIds.png")
_FILE = re.compile(rf"(.+)_gt(Fine|Coarse)_({'|'.join(_KINDS)})")


def select(files: Sequence[Path]) -> list[Path]:
    """The best file for each frame: fine before coarse, and polygons before masks."""
    named = [(match, file) for file in files if (match := _FILE.fullmatch(file.name))]
    named.sort(key=lambda pair: (pair[0][2] == "Fine", -_KINDS.index(pair[0][3])))
    return sorted({match[1]: file for match, file in named}.values())


def read(files: Sequence[Path]) -> LabelFiles:
    found = [
        ImageEntry(
            f,
            str(f.with_suffix("")),
            partial(_polygons if f.suffix == ".json" else _mask, f),
            False,
        )
        for f in files
    ]
    return LabelFiles(found, TRAINING_NAMES)


def _class_id(name: str, legend: Legend) -> int:
    """Look up a Cityscapes name. One outside the 19 has no label, unless the project has it."""
    if name not in NAMES and name not in legend:
        name = name.removesuffix("group")
    optional = name in NAMES and name not in TRAINING_NAMES
    return NO_LABEL if optional and name not in legend else legend.class_id(name)


def _polygons(file: Path, size_hw: Size, context: ReadContext) -> Iterator[Shape]:
    document = read_json(file)
    drawings.check_size((document["imgHeight"], document["imgWidth"]), size_hw)
    for drawn in document["objects"]:
        name = drawn["label"]
        if not drawn.get("deleted") and (name != "license plate" or name in context.legend):
            # Its coordinates name pixels, so a vertex is at a pixel's centre.
            yield Polygon(_class_id(name, context.legend), (drawings.ring(drawn["polygon"]) + 0.5,))


def _mask(file: Path, size_hw: Size, context: ReadContext) -> Sequence[Shape]:
    by_train_id = [*TRAINING_NAMES, IGNORE]
    table = dict(enumerate(by_train_id if "TrainIds" in file.name else NAMES)) | {NO_LABEL: IGNORE}

    def ids_of(values: list[int]) -> list[int]:
        plain = [value // 1000 or value for value in values]  # an instance is 1000 × id + number
        names = masks.look_up(plain, table, "value", "Cityscapes has no such id")
        return [_class_id(name, context.legend) for name in names]

    return brushes(masks.open_mask(read_bytes(file), size_hw, context).translate(ids_of))
