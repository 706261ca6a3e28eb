"""The project's classes. The ledger owns their ids, which never move."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select, update

from cereals_common.data.formats.classes import folded
from cereals_common.data.formats.colours import default_colour
from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger.schema.pool import classes
from cereals_common.records import NO_LABEL

MAX_DESCRIPTION = 2000


@dataclass(frozen=True)
class Class:
    id: int
    name: str
    colour: str
    """As #rrggbb."""
    description: str = ""
    """Guidance for annotators."""


def listing(tx: Connection) -> list[Class]:
    return [Class(*row) for row in tx.execute(select(classes).order_by(classes.c.id))]


def names(tx: Connection) -> list[str]:
    return [entry.name for entry in listing(tx)]


def add(tx: Connection, name: str, colour: str | None = None) -> int:
    known = names(tx)
    if len(known) == NO_LABEL:
        raise UsageError(f"cannot add {name!r}: a project holds at most {NO_LABEL} classes")
    row = {"id": len(known), "colour": colour or default_colour(len(known))}
    tx.execute(insert(classes).values(name=_checked(name, known), **row))
    return len(known)


def describe(tx: Connection, name: str, description: str) -> None:
    """Set the guidance that annotators get with a class; empty text removes it."""
    if len(description := description.strip()) > MAX_DESCRIPTION or "\0" in description:
        raise UsageError(f"describe {name!r} in up to {MAX_DESCRIPTION:,} characters of text")
    tx.execute(
        update(classes).filter_by(id=_id_of(name, names(tx))).values(description=description)
    )


def rename(tx: Connection, old: str, new: str) -> None:
    known = names(tx)
    class_id = _id_of(old, known)
    del known[class_id]
    tx.execute(update(classes).where(classes.c.id == class_id).values(name=_checked(new, known)))


def _id_of(name: str, known: Sequence[str]) -> int:
    spellings = [*map(folded, known)]
    if folded(name) not in spellings:
        raise NotFoundError(f"there is no class {name!r}; the classes are {', '.join(known)}")
    return spellings.index(folded(name))


def _checked(name: str, known: Sequence[str]) -> str:
    """Strip a new class name, refusing one that is empty, unprintable or taken."""
    name = name.strip()
    if not name or not name.isprintable():
        raise UsageError(f"{name!r} is no class name; give one line of text")
    if folded(name) in map(folded, known):
        raise UsageError(f"there is already a class {name!r}")
    return name
