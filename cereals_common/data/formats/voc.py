"""CVAT's "Segmentation mask 1.1": VOC-style colour masks, with a `labelmap.txt`."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from cereals_common.data.formats import masks
from cereals_common.data.formats.classes import folded
from cereals_common.data.formats.drawings import ImageEntry, LabelFiles, ReadContext, Size
from cereals_common.data.formats.files import nearest, read_bytes, read_text, reading
from cereals_common.data.formats.legend import BACKGROUNDS, IGNORE
from cereals_common.geometry.shapes import Shape
from cereals_common.geometry.tracing import brushes
from cereals_common.settings.data import normal_colour

_VOID = {"#e0e0c0": IGNORE}


def select(files: Sequence[Path]) -> list[Path]:
    own = [file for file in files if "SegmentationClass" in file.parts and file.suffix == ".png"]
    return own if own and _labelmap(_root(own[0])) else []


def read(files: Sequence[Path]) -> LabelFiles:
    maps = {root: _names_by_colour(root) for root in dict.fromkeys(map(_root, files))}
    return LabelFiles(
        [
            ImageEntry(f, str(f.with_suffix("")), partial(_shapes, f, maps[_root(f)]), False)
            for f in files
        ],
        [*dict.fromkeys(name for names in maps.values() for name in names.values())],
    )


def _root(mask: Path) -> Path:
    return Path(*mask.parts[: mask.parts.index("SegmentationClass")])


def _labelmap(root: Path) -> Path | None:
    return next(nearest(root, "labelmap.txt"), None)


def _names_by_colour(root: Path) -> dict[str, str]:
    """Read class names by colour from `labelmap.txt`'s lines of `name:r,g,b:parts:actions`."""
    file = _labelmap(root) or root / "labelmap.txt"
    with reading(file):
        lines = [line.strip() for line in read_text(file).splitlines()]
        rows = [line.rsplit(":", 3) for line in lines if line and not line.startswith("#")]
        names = {normal_colour(row[1].strip()): row[0].strip() for row in rows if row[1].strip()}
    return {colour: IGNORE if name == "ignored" else name for colour, name in names.items()}


def _shapes(
    file: Path, names: Mapping[str, str], size_hw: Size, context: ReadContext
) -> list[Shape]:
    mask, seen = masks.open_mask(read_bytes(file), size_hw, context), list[str]()

    def ids_of(values: list[int]) -> list[int]:
        colours = [*map(mask.colour, values)]
        seen.extend(masks.look_up(colours, _VOID | dict(names), "colour", "add it to labelmap.txt"))
        return [context.legend.class_id(name) for name in seen]

    labels = mask.translate(ids_of)
    # CVAT writes a mask of plain background for each frame that nobody drew on.
    return [*brushes(labels)] if {*map(folded, seen)} - {*BACKGROUNDS} else []
