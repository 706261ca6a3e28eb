"""Masks: images whose pixels are class ids, declared values or declared colours."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cereals_common.data.formats.classes import IGNORE, ClassEntry, folded, read_class_table
from cereals_common.data.formats.drawings import (
    ImageEntry,
    LabelFiles,
    MaskSurvey,
    ReadContext,
    Size,
    check_size,
)
from cereals_common.data.formats.files import read_bytes, read_text
from cereals_common.data.formats.legend import BACKGROUNDS, Legend, name_of
from cereals_common.data.formats.mask_pixels import MASK_SUFFIXES, Mask, decode_mask, sharpen
from cereals_common.data.images import encode_png
from cereals_common.data.outputs import RECORD
from cereals_common.errors import BadInputError
from cereals_common.geometry.shapes import Shape
from cereals_common.geometry.tracing import brushes
from cereals_common.records import NO_LABEL

EntryT = TypeVar("EntryT")

NAMES_FILE = "class_names.txt"
_TOOLS_LISTS = (NAMES_FILE, "_classes.csv", "label_colors.txt")
_OTHER_LISTS = (
    *("id2label.json", "class_dict.csv", "labels_class_dict.csv", "classes.csv", "dataset.json"),
    *("label_names.txt", "labels.txt", "classes.txt"),
)
"""Names under which people keep other things too."""
CLASS_LISTS = (*_TOOLS_LISTS, *_OTHER_LISTS)
_WHITES = (NO_LABEL, 65535)
_LEAST_GAP = 32
"""Declared values or colours must be this far apart to be told from each other through blur."""


class _BlurredError(BadInputError):
    """A mask has values that are not declared, and that may be blends of those that are."""


@dataclass(frozen=True)
class ClassList:
    """A list of classes that lies with some masks."""

    file: Path
    entries: Mapping[int, ClassEntry]
    is_ours: bool = False

    def applies(self, legend: Legend) -> bool:
        """Whether it says what the masks' values mean. Maps in the settings overrule it."""
        names = [folded(entry.name) for entry in self.entries.values()]
        if self.is_ours or legend.values or legend.has_colour_map:
            return self.is_ours
        known = [*map(folded, legend.names)]
        objects = [name for name in known if name not in BACKGROUNDS]
        if names == objects != known and 0 in self.entries:  # the project's, less its background
            return False
        if [*self.entries] == [*range(len(names))] and names == known[: len(names)]:
            return any(entry.colour for entry in self.entries.values())  # the project may have more
        return self.file.name in _TOOLS_LISTS or any(name in legend for name in names)


@dataclass(frozen=True)
class _Tables:
    """The class, as an id or a name, of each value and colour."""

    values: Mapping[Any, int | str]
    colours: Mapping[Any, int | str]
    source: str
    value_fix: str
    are_ids: bool = True


def select(files: Sequence[Path]) -> list[Path]:
    """Return the files that could be masks. Which of them are is the layout's to say."""
    return [file for file in files if file.suffix.lower() in MASK_SUFFIXES]


def read(files: Sequence[Path]) -> LabelFiles:
    top = Path(os.path.commonpath({file.parent for file in files}))

    @cache
    def class_list(folder: Path) -> ClassList | None:
        last = folder == [top, *top.parents][:3][-1]
        return _class_list(folder) or (None if last else class_list(folder.parent))

    lists = [class_list(file.parent) for file in files]
    entries = [
        ImageEntry(file, str(file.with_suffix("")), partial(_shapes, listed, file), False)
        for file, listed in zip(files, lists, strict=True)
    ]
    return LabelFiles(entries, [e.name for e in lists[0].entries.values()] if lists[0] else [])


def write_names(folder: Path, names: Sequence[str]) -> None:
    """Write the file that says which class each id of a folder's masks is."""
    (folder / NAMES_FILE).write_text("".join(f"{name}\n" for name in names), "utf-8")


def write_mask(path: Path, labels: NDArray[np.uint8]) -> None:
    """Write a grey PNG of class ids, making any folders that it needs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(labels))


def open_mask(data: bytes, size_hw: Size, context: ReadContext) -> Mask:
    """Decode a mask, refusing one of another size than its image."""
    mask = decode_mask(data, context.max_pixels)
    check_size(mask.pixels.shape, size_hw)
    return mask


def read_mask(
    data: bytes, size_hw: Size, context: ReadContext, listed: ClassList | None = None
) -> NDArray[np.uint8]:
    """Return the class ids of a mask of any kind, by the settings' maps or its list of classes."""
    mask, legend = open_mask(data, size_hw, context), context.legend
    listed = listed if listed and listed.applies(legend) else None
    tables = _tables(legend, listed)
    # An export of ours may hold nothing but class 0 and no label.
    survey = MaskSurvey() if listed and listed.is_ours else context.survey
    context.survey.sources.add(tables.source)
    try:
        if mask.is_jpeg:
            raise _BlurredError(
                "it is a JPEG, which blurs labels, and holds more than the declared colours; give "
                "each a class under labels.colours or labels.values, as in {0: A, 255: B}"
            )
        return mask.translate(partial(_ids, mask, tables, legend, survey))
    except _BlurredError:
        declared = _declared_colours(mask, tables, legend)
        if not declared or (labels := sharpen(mask, declared)) is None:
            raise
    context.survey.sources.add("blurred pixels go to the nearest class, or get no label")
    return labels


def check_survey(survey: MaskSurvey, legend: Legend) -> None:
    """Refuse masks that, taken together, can be read in two ways."""
    if survey.only_black_and_white.count(True) > survey.only_black_and_white.count(False):
        white, (black, *others) = max(survey.whites), legend.names
        ids = ", ".join(f"{value}: {name}" for value, name in enumerate(legend.names))
        raise BadInputError(
            f"{survey.only_black_and_white.count(True):,} of the masks hold only 0 and {white}, "
            "which may mean a class or no label; set labels.values to "
            f"{{0: {black}, {white}: {others[0] if len(others) == 1 else 'CLASS'}}}, "
            f"or if the values are class ids to {{{ids}, {white}: null}}"
        )
    indices, colours = {n for n, _ in survey.palette}, {colour for _, colour in survey.palette}
    if len(indices) < len(survey.palette):
        raise BadInputError(
            "the masks' palettes differ, so their indices are not class ids; give each colour a "
            f"class or null under labels.colours: {', '.join(sorted(colours)[:32])}"
        )
    if 0 < len(survey.blends) < 3:  # blur makes more
        look_up(sorted(survey.blends), {}, "value or colour", "give each a class or null")


def look_up(
    found: Sequence[Any],
    table: Mapping[Any, EntryT],
    kind: str,
    fix: str,
    error: Callable[[str], Exception] = BadInputError,
) -> list[EntryT]:
    """Return the table's entry for each key found, or raise an error that names those it lacks."""
    if unknown := [str(key) for key in found if key not in table]:
        more = f" and {len(unknown) - 8} more (if it is blurred, declare only the pure ones)" * (
            len(unknown) > 8
        )
        raise error(f"undeclared {kind} {', '.join(unknown[:8])}{more}; {fix}")
    return [table[key] for key in found]


def _shapes(
    listed: ClassList | None, file: Path, size_hw: Size, context: ReadContext
) -> list[Shape]:
    return [*brushes(read_mask(read_bytes(file), size_hw, context, listed))]


def _class_list(folder: Path) -> ClassList | None:
    if (folder / RECORD).exists() and (file := folder / NAMES_FILE).is_file():
        return ClassList(file, dict(enumerate(map(ClassEntry, read_text(file).splitlines()))), True)
    for file in filter(Path.is_file, (folder / name for name in CLASS_LISTS)):
        try:
            if entries := read_class_table(file):
                return ClassList(file, entries)
        except BadInputError:
            if file.name in _TOOLS_LISTS:
                raise
    return None


def _tables(legend: Legend, listed: ClassList | None) -> _Tables:
    no_label = dict.fromkeys(_WHITES, NO_LABEL)
    fix = "give each a class or null under labels.values"
    if listed:
        names = {value: entry.name for value, entry in listed.entries.items()}
        colours = {e.colour: e.name for e in listed.entries.values() if e.colour}
        source, fix = f"classes are as named in {listed.file.name}", f"add it to {listed.file.name}"
        by_id = {colour: name_of(n, legend.names) for colour, n in legend.colours.items()}
        return _Tables(no_label | names, {} if listed.is_ours else colours or by_id, source, fix)
    if legend.values:
        return _Tables(
            no_label | legend.values, legend.colours, "labels.values applies", fix, False
        )
    ids = {n: n for n in range(len(legend.names))}
    source = "labels.colours applies" if legend.has_colour_map else "values are class ids"
    fix = f"class ids run from 0 to {len(ids) - 1}, so {fix}"
    return _Tables(no_label | ids, legend.colours, source, fix)


def _ids(
    mask: Mask, tables: _Tables, legend: Legend, survey: MaskSurvey, present: list[Any]
) -> list[int]:
    """Return the class of each distinct value of a mask, noting in `survey` what may be unsound."""
    keys = _keys(mask, tables, legend, survey, present)
    if isinstance(keys[0], str):
        table, kind = {**tables.colours, IGNORE: NO_LABEL}, "colour"
        fix = "give each a class or null under labels.colours"
    else:
        table, kind, fix = {**tables.values}, "value", tables.value_fix
        whites = {*keys} & {*_WHITES}
        blank = len(keys) == 1 and (mask.clear is None or not mask.clear.any())
        if tables.are_ids and whites and table[max(whites)] == NO_LABEL and not blank:
            survey.whites.update(whites)
            survey.only_black_and_white.append({*keys} <= {0, *whites})
    survey.blends.update([str(key) for key in keys if key not in table][:8])
    found = look_up(keys, table, kind, fix, _BlurredError)
    return [legend.class_id(each) if isinstance(each, str) else each for each in found]


def _keys(
    mask: Mask, tables: _Tables, legend: Legend, survey: MaskSurvey, present: list[Any]
) -> list[Any]:
    """Say what to look up for each distinct value: itself, its grey level or its colour."""
    if mask.is_binary and NO_LABEL in legend.values and 1 not in legend.values:
        return [NO_LABEL * value for value in present]
    if not (mask.is_colour or mask.palette):
        return present
    colours = [mask.colour(value) for value in present]
    levels = [int(colour[1:3], 16) for colour in colours]
    if mask.is_colour:
        grey = all(colour[1:] == colour[1:3] * 3 for colour in colours)
        return levels if grey and not (tables.colours and tables.are_ids) else colours
    agree = [
        tables.colours[colour] == tables.values.get(index)
        for index, colour in zip(present, colours, strict=True)
        if colour in tables.colours
    ]
    if tables.are_ids and not (all(agree) and (agree or not legend.has_colour_map)):
        void = present[-1] == NO_LABEL and colours[-1] not in tables.colours
        return [*colours[:-1], IGNORE] if void else colours
    # Converters keep a grey mask's levels, but number them as they like.
    if mask.palette[::3] == mask.palette[1::3] == mask.palette[2::3]:
        by_index = tables.are_ids and (present, levels) == ([0, 1], [0, NO_LABEL])
        known = [all(key in tables.values for key in keys) for keys in (levels, present)]
        if not by_index and (known[0] or not known[1]):
            return levels
    survey.palette.update(zip(present, colours, strict=True))
    return present


def _declared_colours(mask: Mask, tables: _Tables, legend: Legend) -> dict[tuple[float, ...], int]:
    """Return the class of each declared grey or colour, if blur could not confuse them."""
    declared: dict[tuple[float, ...], int | str]
    if legend.values:
        declared = {(value,) * 3: class_id for value, class_id in legend.values.items()}
    else:
        declared = {(*bytes.fromhex(c[1:]),): to for c, to in tables.colours.items()}
    gaps = [abs(np.subtract(*pair)).max() for pair in combinations(declared, 2)]
    if not gaps or (min(gaps) < _LEAST_GAP and mask.pixels.dtype.kind != "f"):
        return {}
    return {k: legend.class_id(to) if isinstance(to, str) else to for k, to in declared.items()}
