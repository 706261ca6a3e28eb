"""Masks: images whose pixels are class ids, declared values or declared colours."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cereals_common.data.formats.classes import read_classes
from cereals_common.data.formats.drawings import (
    ImageEntry,
    LabelFiles,
    ReadContext,
    Size,
    check_size,
)
from cereals_common.data.formats.files import nearest, read_bytes
from cereals_common.data.formats.legend import IGNORE, Legend
from cereals_common.data.images import decoding, encode_png, open_header
from cereals_common.data.naming import MASK_SUFFIXES, is_mask
from cereals_common.data.outputs import RECORD
from cereals_common.errors import BadInputError
from cereals_common.geometry.shapes import Shape
from cereals_common.geometry.tracing import brushes
from cereals_common.records import NO_LABEL

EntryT = TypeVar("EntryT")

NAMES_FILE = "class_names.txt"
TRANSPARENT = "transparent"
_NO_LABEL_VALUES = {NO_LABEL: NO_LABEL, 65535: NO_LABEL}


def select(files: Sequence[Path]) -> list[Path]:
    """The files that are named like masks, or failing that all that could be."""
    possible = [file for file in files if file.suffix.lower() in MASK_SUFFIXES]
    possible = [file for file in possible if "SegmentationObject" not in file.parts]  # instances
    if len(possible) == len(files) - 1 and any(file.name == NAMES_FILE for file in files):
        return possible  # an export, whose masks are named like their images
    shared = len(os.path.commonpath(possible)) if possible else 0
    return [file for file in possible if is_mask(str(file)[shared:])] or possible


def read(files: Sequence[Path]) -> LabelFiles:
    listed = next(nearest(Path(os.path.commonpath([f.parent for f in files])), NAMES_FILE), None)
    names = [entry.name for entry in read_classes(listed)] if listed else []
    ours = bool(listed and listed.with_name(RECORD).exists())
    build = partial(_shapes, names, ours)
    return LabelFiles(
        [ImageEntry(f, str(f.with_suffix("")), partial(build, f), False) for f in files], names
    )


def check_two_tone(masks: Iterable[Set[int]], legend: Legend) -> None:
    """Refuse black and white masks, whose objects would pass for unlabelled, by their values."""
    met = set[int]()
    for values in masks:
        met |= values
        if legend.values or met - {0, NO_LABEL}:
            return
    if met == {0, NO_LABEL}:
        ids = ", ".join(f"{value}: {name}" for value, name in enumerate(legend.names))
        black, *others = legend.names
        raise BadInputError(
            "the masks hold only 0 and 255, which may mean a class or no label; set labels.values "
            f"to {{0: {black}, 255: {others[0] if len(others) == 1 else 'CLASS'}}}, "
            f"or if the values are class ids to {{{ids}, 255: null}}"
        )


def write_names(folder: Path, names: Sequence[str]) -> None:
    """Say which class each id of a folder's masks is."""
    (folder / NAMES_FILE).write_text("".join(f"{name}\n" for name in names), "utf-8")


def write_mask(path: Path, labels: NDArray[np.uint8]) -> None:
    """A grey PNG of class ids, with any folders that it needs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(labels))


def read_mask(data: bytes, size_hw: Size, context: ReadContext) -> NDArray[np.uint8]:
    """Class ids from a grey, palette, 16-bit or colour mask of the given size."""
    mask, legend = open_mask(data, size_hw, context), context.legend
    if mask.mode in ("RGB", "RGBA"):
        return by_colour(mask, partial(_ids_of_colours, context))
    if mask.mode == "P" and not legend.values:
        return by_value(mask, partial(_ids_of_palette, context, mask.getpalette() or []))
    if mask.mode == "1" and NO_LABEL not in legend.values:
        mask = mask.convert("L").point(lambda value: value // 255)
    return by_value(mask, partial(_ids_of_values, context))


def open_mask(data: bytes, size_hw: Size, context: ReadContext) -> Image.Image:
    with decoding():
        mask = open_header(data, context.max_pixels)
        check_size(mask.size[::-1], size_hw)
        if mask.format in ("JPEG", "MPO"):
            raise BadInputError("it is a JPEG, which blurs labels; export masks as PNG")
        mask.load()
        return mask


def by_value(mask: Image.Image, ids_of: Callable[[list[int]], list[int]]) -> NDArray[np.uint8]:
    """Translate each distinct value or palette index."""
    single = mask.convert("L") if mask.mode in ("1", "LA") else mask
    if len(single.getbands()) > 1:
        raise BadInputError(f"it is a {mask.mode} image, where one value a pixel was expected")
    return _translate(np.asarray(single), ids_of)


def by_colour(mask: Image.Image, ids_of: Callable[[list[str]], list[int]]) -> NDArray[np.uint8]:
    """Translate each distinct colour, given as #rrggbb or `TRANSPARENT`."""

    def colour(rgba: int) -> str:
        return f"#{rgba.to_bytes(4, 'little')[:3].hex()}" if rgba >> 24 else TRANSPARENT

    packed = np.asarray(mask.convert("RGBA")).view("<u4")[..., 0]
    return _translate(packed, lambda values: ids_of([*map(colour, values)]))


def look_up(found: Sequence[Any], table: Mapping[Any, EntryT], kind: str, fix: str) -> list[EntryT]:
    """The table's entry for each thing found; an error names those that it lacks."""
    if unknown := [str(key) for key in found if key not in table]:
        more = f" and {len(unknown) - 8} more (is it a photo, or blurred?)" * (len(unknown) > 8)
        raise BadInputError(f"undeclared {kind} {', '.join(unknown[:8])}{more}; {fix}")
    return [table[key] for key in found]


def _shapes(
    names: Sequence[str], ours: bool, file: Path, size_hw: Size, context: ReadContext
) -> list[Shape]:
    """Ids follow the names that come with them. The settings' maps are for other tools' masks."""
    data, legend = read_bytes(file), context.legend
    if names and (ours or not (legend.values or legend.has_colour_map)):
        mask = open_mask(data, size_hw, context)
        if mask.mode in ("L", "P"):
            return [*brushes(by_value(mask, partial(_ids_of_names, legend, names)))]
    return [*brushes(read_mask(data, size_hw, context))]


def _ids_of_names(legend: Legend, names: Sequence[str], values: list[int]) -> list[int]:
    table = dict(enumerate(names)) | {NO_LABEL: IGNORE}
    return [*map(legend.class_id, look_up(values, table, "value", f"add it to {NAMES_FILE}"))]


def _translate(pixels: NDArray[Any], ids_of: Callable[[list[Any]], list[int]]) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        present = np.flatnonzero(cv2.calcHist([pixels], [0], None, [256], [0, 256]))
        table = np.zeros(256, np.uint8)
        table[present] = ids_of(present.tolist())
        return np.asarray(cv2.LUT(pixels, table), np.uint8)
    flat = pixels.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    present, which = np.unique(flat[starts], return_inverse=True)
    ids = np.array(ids_of(present.tolist()), np.uint8)[which]
    return ids.repeat(np.diff(starts, append=flat.size)).reshape(pixels.shape)


def _ids_of_values(context: ReadContext, values: list[int]) -> list[int]:
    legend = context.legend
    context.values.update(values)
    table = _NO_LABEL_VALUES | (legend.values or {n: n for n in range(len(legend.names))})
    ids = "" if legend.values else f"class ids run from 0 to {len(legend.names) - 1}, so "
    return look_up(values, table, "value", f"{ids}give each a class or null under labels.values")


def _ids_of_colours(context: ReadContext, colours: list[str]) -> list[int]:
    legend = context.legend
    table = legend.colours | {TRANSPARENT: NO_LABEL}
    if (legend.values or not legend.colours) and all(c[1:] == c[1:3] * 3 for c in colours):
        return _ids_of_values(context, [int(colour[1:3], 16) for colour in colours])
    return look_up(colours, table, "colour", "give each a class or null under labels.colours")


def _ids_of_palette(context: ReadContext, palette: list[int], indices: list[int]) -> list[int]:
    """Indices are class ids, unless a colour map or a class's declared colour says otherwise."""
    legend = context.legend
    colours = {n: f"#{bytes(palette[3 * n : 3 * n + 3]).hex()}" for n in indices if n != NO_LABEL}
    agree = [
        legend.colours[colour] == n for n, colour in colours.items() if colour in legend.colours
    ]
    if all(agree) and (agree or not legend.has_colour_map):
        return _ids_of_values(context, indices)
    ids = dict(zip(colours, _ids_of_colours(context, [*colours.values()]), strict=True))
    return [ids.get(index, NO_LABEL) for index in indices]
