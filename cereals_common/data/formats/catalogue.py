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
    voc,
    yolo,
)
from cereals_common.data.formats.drawings import LabelFiles, Sheet
from cereals_common.errors import BadInputError, UsageError


class Reader(Protocol):
    def select(self, files: Sequence[Path]) -> list[Path]:
        """Those of the files that are in this format."""

    def read(self, files: Sequence[Path]) -> LabelFiles: ...


Writer = Callable[[Path, Iterable[Sheet], Sequence[str]], None]
"""Writes sheets into a folder, given the class names."""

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
    path: Path, files: Sequence[Path], name: str | None = None
) -> tuple[str, LabelFiles]:
    """Recognise the format of the files found at `path`; return its name and their entries."""
    if name is not None and name not in READERS:
        raise UsageError(f"there is no format {name!r}; the formats are {', '.join(READERS)}")
    # Other formats come with images and masks of their own, so masks are the last resort.
    for names in [[name]] if name else [[n for n in READERS if n != "masks"], ["masks"]]:
        selected = {n: own for n in names if (own := READERS[n].select(files))}
        if len(selected) > 1:
            kinds = " and ".join(f"{n} ({own[0].name})" for n, own in selected.items())
            raise UsageError(f"{path} holds {kinds}; choose with --format or labels.format")
        for format_name, own in selected.items():
            return format_name, READERS[format_name].read(own)
    jpeg = any(file.suffix.lower() in (".jpg", ".jpeg") for file in files)
    raise BadInputError(
        f"{path} holds no labels in the format {name or ', '.join(READERS)}"
        + "; JPEG files are not read as masks, since JPEG blurs labels" * jpeg
    )
