"""Lists of classes, as people type them and as labelling tools write them."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from cereals_common.data.formats.files import read_text, reading
from cereals_common.errors import BadInputError
from cereals_common.records import NO_LABEL
from cereals_common.settings.data import normal_colour

IGNORE = "__ignore__"
"""The name that marks pixels with no label, as in LabelMe."""

_MAX_BYTES = 1 << 20
_VOID = re.compile(r"_*(ignored?|void|unlabell?ed|unknown|unsure)_*", re.IGNORECASE)
_RGB = r"[(\[]? ?\d{1,3}[ ,]+\d{1,3}[ ,]+\d{1,3} ?[)\]]?"
_COLOUR_LAST = re.compile(
    rf"(?P<rest>.+?)[ ,:=]+(?P<colour>#(?!\d\d?$)\w+|(?=[a-f]*\d)[0-9a-f]{{6}}|(rgb)?{_RGB}):*",
    re.IGNORECASE,
)
_COLOUR_FIRST = re.compile(rf"(?P<colour>#[0-9a-fA-F]{{6}}|{_RGB})[ ,:=]+(?P<rest>.+)")
_ID_FIRST = re.compile(r"(?P<id>-?\d+)(?:[.)]? (?:- |[:=,] ?)?|[:=,] ?)(?P<name>.+)")
_ID_LAST = re.compile(r"(?P<name>.+?)(?:(?P<mark> ?[:=,] ?)| )(?P<id>-?\d+)")
_HEADINGS = {
    "name": r"((class|label|category)[ _]?)?names?|class(es)?|labels?|categor(y|ies)|title",
    "id": r"((class|label|category|pixel)[ _]?)?(id|idx|index|value)",
    "colour": r"colou?r|hex|rgb",
    "description": "description",
    **{name[0]: f"{name[0]}|{name}" for name in ("red", "green", "blue")},
}


@dataclass(frozen=True, slots=True)
class ClassEntry:
    name: str
    colour: str | None = None
    """As #rrggbb."""
    description: str = ""


def folded(name: str) -> str:
    """Normalise a class name's case, spacing and accents, for comparison."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def read_classes(path: Path) -> list[ClassEntry]:
    """Read a project's classes in id order, refusing repeats and ids that do not count from 0."""
    with reading(path):
        table = {n: entry for n, entry in read_class_table(path).items() if entry.name != IGNORE}
        if not 0 < len(table) <= NO_LABEL:
            raise BadInputError(f"it names {len(table)} classes; give 1 to {NO_LABEL}, one a line")
        if missing := {*range(len(table))} - {*table}:
            raise BadInputError(
                f"it numbers its classes, but none is {min(missing)}; ids count from 0 without "
                "gaps, so add that class (0 is often background), or remove the numbers"
            )
        names = [folded(entry.name) for entry in table.values()]
        for index, entry in enumerate(table.values()):
            if names[index] in names[:index]:
                raise BadInputError(f"it names the class {entry.name!r} twice")
        return [table[n] for n in range(len(table))]


def read_class_table(path: Path) -> dict[int, ClassEntry]:
    """Read a list of classes, keyed by the numbers that it gives them or else by their order."""
    with reading(path):
        text = unicodedata.normalize("NFC", read_text(path, _MAX_BYTES)).replace("\xa0", " ")
        structured = path.suffix.lower() in (".json", ".yaml", ".yml")
        rows = _structured_rows(text) if structured else _typed_rows(text)
        if not any(number for number, _ in rows):
            return dict(enumerate(entry for _, entry in rows if entry.name != IGNORE))
        table = {int(number): entry for number, entry in rows}
        if len(table) < len(rows):
            raise BadInputError("it gives two classes the same number")
        void = [n for n in (-1, NO_LABEL) if n in table and _VOID.fullmatch(table[n].name)]
        return table | dict.fromkeys(void, ClassEntry(IGNORE))


def _structured_rows(text: str) -> list[tuple[str, ClassEntry]]:
    """Parse a JSON or YAML list or mapping of names into (number or "", class) rows."""
    # BaseLoader leaves a class called `no` or `1.0` as it is written. YAML takes no tabs.
    found = yaml.load(text.replace("\t", " "), yaml.BaseLoader)
    if isinstance(found, dict):
        keys = ("names", "id2label", "classes", "labels", "categories")
        found = next((found[key] for key in keys if key in found), found)
    if isinstance(found, list):
        items = [each if isinstance(each, dict) else {"name": each} for each in found]
        return [(i.get("id", ""), ClassEntry((i.get("name") or i["title"]).strip())) for i in items]
    pairs = found.items() if isinstance(found, dict) else ()
    rows = [(a, b) if a.lstrip("-").isdigit() else (b, a) for a, b in pairs]
    numbered = all(isinstance(n, str) and n.lstrip("-").isdigit() for n, _ in rows)
    return [(number, ClassEntry(name.strip())) for number, name in rows if numbered]


def _typed_rows(text: str) -> list[tuple[str, ClassEntry]]:
    """Parse lines of text, or a table below its heading, into (number or "", class) rows."""
    lines = [
        re.sub(r"^((?:(?! -- ).)*?)\s+(#|//)\s.*", r"\1", t).strip() for t in text.splitlines()
    ]
    comment = re.compile(r"#(?![0-9a-fA-F]{6}\b)|//|sep=.$|[,;\s]*$")
    lines = [re.sub(r"^[-*•]\s+|[,;]+$", "", line) for line in lines if not comment.match(line)]
    for at, line in enumerate(lines[:4]):
        delimiter = next((mark for mark in "\t;," if mark in line), " ")
        table = io.StringIO("\n".join(lines[at:]))
        rows = [*csv.reader(table, delimiter=delimiter, skipinitialspace=True)]
        if len(columns := _columns(rows[0])) > 1 and {"id", "name"} & {*columns}:
            cells = [{k: row[n] for k, n in columns.items() if n < len(row)} for row in rows[1:]]
            return [*map(_table_row, cells)]
    if lines and re.fullmatch(rf"\D*:|{_HEADINGS['name']}", folded(lines[0])):
        lines = lines[folded(lines[0]) != "label" :]  # a bottle has a label
    if len(lines) == 1 and not re.search(r"\d|#| -- ", lines[0]):
        lines = re.split("[,;]", lines[0])
    return _numbered([_coloured(line) for line in lines])


def _columns(heading: Sequence[str]) -> dict[str, int]:
    """Find which cell of a table's heading is the name, the id and the colour."""
    return {
        column: at
        for at, cell in sorted(enumerate(heading), key=lambda pair: "name" in pair[1].lower())
        for column, words in _HEADINGS.items()
        if re.fullmatch(words, folded(cell))
    }


def _table_row(cells: dict[str, str]) -> tuple[str, ClassEntry]:
    colour = ",".join(cells[channel] for channel in "rgb" if channel in cells)
    if not (name := " ".join(cells.get("name", "").split())):
        raise BadInputError("a row of its table has no name; give each one, under the heading name")
    return cells.get("id", "").strip().removesuffix(".0"), ClassEntry(
        name, _colour(colour or cells.get("colour", "")), cells.get("description", "")
    )


def _coloured(line: str) -> ClassEntry:
    """Split any colour and description from the rest of a line."""
    line, _, description = line.partition(" -- ")
    line = " ".join(re.sub(r"\s*[\t;]\s*", ", ", line).replace('"', "").split())
    match = _COLOUR_LAST.fullmatch(line) or _COLOUR_FIRST.fullmatch(line)
    name, colour = (match["rest"], match["colour"]) if match else (line, "")
    return ClassEntry(name, _colour(colour), description.strip())


def _colour(text: str) -> str | None:
    text = text.strip().removeprefix("rgb").strip("()[] ")
    return normal_colour(re.sub("[ ,]+", ",", text)) if text else None


def _numbered(entries: Sequence[ClassEntry]) -> list[tuple[str, ClassEntry]]:
    """Split off the ids, if every line has one. In "lane 1" and "lane 2" they are not ids."""
    for form in (_ID_FIRST, _ID_LAST):
        found = [match for entry in entries if (match := form.fullmatch(entry.name))]
        ids, names = ({match[part] for match in found} for part in ("id", "name"))
        marked = form is _ID_FIRST or "0" in ids or all(match["mark"] for match in found)
        if marked and len(found) == len(names) == len(entries):
            return [
                (match["id"], replace(entry, name=match["name"].strip("' ")))
                for match, entry in zip(found, entries, strict=True)
            ]
    return [("", entry) for entry in entries]
