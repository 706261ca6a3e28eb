"""The classes file: one name a line, with an optional colour."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from cereals_common.data.formats.files import read_text, reading
from cereals_common.errors import BadInputError
from cereals_common.records import NO_LABEL
from cereals_common.settings.data import normal_colour

_RGB = r"\d{1,3}[ ,]+\d{1,3}[ ,]+\d{1,3}"
_COLOURED = re.compile(rf"(.+?)[\s,;:=]+(#\w+|(?=[a-fA-F]*\d)[0-9a-fA-F]{{6}}|{_RGB})")


@dataclass(frozen=True, slots=True)
class ClassEntry:
    name: str
    colour: str | None = None
    """As #rrggbb."""


def folded(name: str) -> str:
    """Normalise a class name's case, spacing and accents, for comparison."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def read_classes(path: Path) -> list[ClassEntry]:
    """The classes in id order. Blank lines take no id."""
    with reading(path):
        entries = [_entry(text) for line in read_text(path).splitlines() if (text := line.strip())]
        if not 0 < len(entries) <= NO_LABEL:
            raise BadInputError(
                f"it names {len(entries)} classes; give 1 to {NO_LABEL}, one a line"
            )
        names = [folded(entry.name) for entry in entries]
        for index, entry in enumerate(entries):
            if names[index] in names[:index]:
                raise BadInputError(f"it names the class {entry.name!r} twice")
        return entries


def _entry(line: str) -> ClassEntry:
    line = unicodedata.normalize("NFC", " ".join(line.split()))
    match = _COLOURED.fullmatch(line)
    if not match or re.fullmatch(r"#\d{1,2}", match[2]):  # "lane #2" is a name
        return ClassEntry(line)
    return ClassEntry(match[1], normal_colour(re.sub("[ ,]+", ",", match[2])))
