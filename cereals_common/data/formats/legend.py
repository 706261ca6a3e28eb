"""From the names, values and colours in label files to class ids."""

from collections.abc import Sequence
from difflib import get_close_matches

from cereals_common.data.formats.classes import IGNORE as IGNORE
from cereals_common.data.formats.classes import ClassEntry, folded
from cereals_common.errors import BadInputError, UsageError
from cereals_common.records import NO_LABEL
from cereals_common.settings.data import LabelSettings

BACKGROUNDS = ("background", "_background_")


def name_of(class_id: int, names: Sequence[str]) -> str:
    return IGNORE if class_id == NO_LABEL else names[class_id]


class Legend:
    """The project's classes, under every name, value and colour that the settings give them."""

    def __init__(
        self, classes: Sequence[ClassEntry], settings: LabelSettings | None = None
    ) -> None:
        settings = settings or LabelSettings()
        self.names = [entry.name for entry in classes]
        self._ids = {IGNORE: NO_LABEL, "unsure": NO_LABEL}
        self._ids |= {folded(name): index for index, name in enumerate(self.names)}
        self._ids |= {folded(name): self._declared(to) for name, to in settings.names.items()}
        named = next((name for name in BACKGROUNDS if name in self._ids), None)
        self.background = self._declared(settings.background or named)
        """The class of undrawn pixels in object formats, or `NO_LABEL`."""
        self._ids = dict.fromkeys(BACKGROUNDS, self.background) | self._ids
        self.values = {value: self._declared(to) for value, to in settings.values.items()}
        self.colours = {entry.colour: n for n, entry in enumerate(classes) if entry.colour}
        self.colours |= {colour: self._declared(to) for colour, to in settings.colours.items()}
        self.has_colour_map = bool(settings.colours)

    @property
    def spellings(self) -> tuple[str, ...]:
        """Every name that means a class or no label, the longest first."""
        return tuple(sorted(self._ids, key=len, reverse=True))

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._ids

    def class_id(self, name: str) -> int:
        if (class_id := self._ids.get(folded(name))) is not None:
            return class_id
        near = get_close_matches(folded(name), self.names, n=1)
        raise BadInputError(
            f"unknown class {name[:80]!r}{f' (is it {near[0]!r}?)' if near else ''}; add it with "
            "`cereals classes add`, or map it under labels.names"
        )

    def _declared(self, name: str | None) -> int:
        if name is not None and name not in self:
            raise UsageError(
                f"the labels settings name the class {name!r}, but the classes are "
                f"{', '.join(self.names)}; write null for no label"
            )
        return NO_LABEL if name is None else self.class_id(name)
