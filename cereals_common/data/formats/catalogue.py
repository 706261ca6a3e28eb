"""Every format by name, and recognising one from its files."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from cereals_common.data.formats import (
    cityscapes,
    coco,
    cvat,
    label_studio,
    labelme,
    masks,
    other_tools,
    voc,
    yolo,
)
from cereals_common.data.formats.drawings import ImageShapes, LabelFiles
from cereals_common.errors import BadInputError, UsageError


class Reader(Protocol):
    def select(self, files: Sequence[Path]) -> list[Path]:
        """Those of the files that are in this format."""

    def read(self, files: Sequence[Path]) -> LabelFiles: ...


Writer = Callable[[Path, Iterable[ImageShapes], Sequence[str]], None]
"""Writes images' shapes into a folder, given the class names."""

READERS: Mapping[str, Reader] = {
    "masks": masks,
    "cityscapes": cityscapes,
    "coco": coco,
    "cvat": cvat,
    "voc": voc,
    "labelme": labelme,
    "label-studio": label_studio,
    "yolo": yolo,
}
WRITERS: Mapping[str, Writer] = {"coco": coco.write, "cvat": cvat.write, "labelme": labelme.write}


def read_labels(
    path: Path,
    files: Sequence[Path],
    name: str | None = None,
    mask_files: Sequence[Path] | None = None,
) -> tuple[str, LabelFiles]:
    """Recognise the format of the files found at `path`; return its name and their entries.

    Other formats come with masks of their own, so `mask_files` are the last resort.
    """
    if name is not None and name not in READERS:
        raise UsageError(f"there is no format {name!r}; the formats are {', '.join(READERS)}")
    names = [n for n in READERS if n != "masks" and name in (None, n)]
    selected = {n: own for n in names if (own := READERS[n].select(files))}
    if len(selected) > 1:
        kinds = " and ".join(f"{n} ({own[0].name})" for n, own in selected.items())
        raise UsageError(f"{path} holds {kinds}; choose with --format or labels.format")
    for format_name, own in selected.items():
        return format_name, READERS[format_name].read(own)
    mask_files = masks.select(files) if mask_files is None else mask_files
    if mask_files and name in (None, "masks"):
        return "masks", masks.read(mask_files)
    formats = f"in the format {name or ', '.join(READERS)}; name masks with --labels PATTERN"
    raise BadInputError(f"{path}: {other_tools.advice(files) or f'it holds no labels {formats}'}")
