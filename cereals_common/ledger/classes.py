"""The project's classes. The ledger owns their ids, which never move."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

from sqlalchemy import Connection, bindparam, func, insert, select, update

from cereals_common.data.formats.classes import folded
from cereals_common.data.formats.colours import default_colour
from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.pool import classes, models
from cereals_common.ledger.schema.work import annotations, vendors
from cereals_common.ledger.upgrade import require_release
from cereals_common.lineage import Lineage
from cereals_common.records import NO_LABEL, Labels

MAX_DESCRIPTION = 2000


@dataclass(frozen=True)
class Class:
    id: int
    name: str
    colour: str
    """As #rrggbb."""
    description: str = ""
    """Guidance for annotators."""
    comes_from: Sequence[int] = ()
    """The classes as which it may have been labelled before it was added."""
    merged_into: int | None = None
    """The class that has its labels now. It keeps its id and its name, and has no labels."""
    priority: float = 1


@dataclass(frozen=True, order=True)
class Change:
    """A change to the classes, across which scores cannot be compared."""

    at: float
    text: str


_LISTING = select(*(classes.c[each.name] for each in fields(Class))).order_by(classes.c.id)
_COUNT = select(func.count()).select_from(classes)
_KNOWN = select(
    func.count(),
    func.min(classes.c.id).filter(classes.c.added_at > bindparam("leased_at")),
    select(vendors.c.class_count).where(vendors.c.id == bindparam("vendor")).scalar_subquery(),
)


def listing(tx: Connection) -> list[Class]:
    return [Class(*row) for row in tx.execute(_LISTING)]


def names(tx: Connection) -> list[str]:
    return [entry.name for entry in listing(tx)]


def count(tx: Connection) -> int:
    return tx.execute(_COUNT).scalar_one()


def named(tx: Connection, name: str) -> Class:
    """The class of this name, however it is spelt; one that was merged away is refused."""
    known = listing(tx)
    found = known[_id_of(name, [each.name for each in known])]
    if found.merged_into is not None:
        raise UsageError(f"{found.name!r} was merged into {known[found.merged_into].name!r}")
    return found


def lineage(tx: Connection) -> Lineage:
    """Read what is needed to give stored labels today's meaning."""
    known = listing(tx)
    direct = {each.id: each.merged_into for each in known if each.merged_into is not None}

    def last(class_id: int) -> int:
        return last(direct[class_id]) if class_id in direct else class_id

    return Lineage([each.comes_from for each in known], {old: last(old) for old in direct})


def revision(tx: Connection) -> str:
    """Text that changes whenever stored labels change their meaning; empty until any has."""
    now = lineage(tx)
    if not (now.merged or any(now.comes_from)):
        return ""
    imported = select(func.count(annotations.c.class_count), func.sum(annotations.c.class_count))
    return f"{now} {tx.execute(imported.where(annotations.c.task_id.is_(None))).one()}"


def changes(tx: Connection) -> list[Change]:
    """The classes that were added or merged after work began, oldest first."""
    rows = tx.execute(select(classes).order_by(classes.c.id)).all()
    added = [Change(row.added_at, f"added {row.name}") for row in rows if row.added_at]
    merged = [
        Change(row.merged_at, f"merged {row.name} into {rows[row.merged_into].name}")
        for row in rows
        if row.merged_at
    ]
    return sorted(added + merged)


def add(
    tx: Connection, name: str, colour: str | None = None, origin: Sequence[str] | None = None
) -> int:
    """Add a class that comes out of the classes named in `origin` or, by default, out of any."""
    known = names(tx)
    if (new := len(known)) == NO_LABEL:
        raise UsageError(f"cannot add {name!r}: a project holds at most {NO_LABEL} classes")
    for parent in origin or ():
        _id_of(parent, known)
    row = {"id": new, "colour": colour or default_colour(new)}
    tx.execute(insert(classes).values(name=(name := _checked(name, known)), **row))
    begun = False
    for table in (annotations, vendors):
        tx.execute(update(table).where(table.c.class_count.is_(None)).values(class_count=new))
        begun |= bool(tx.scalar(select(table.c.id).limit(1)))
    if begun:
        tx.execute(update(classes).filter_by(id=new).values(added_at=Now()))
        set_origin(tx, name, origin)
    return new


def set_origin(tx: Connection, name: str, origin: Sequence[str] | None) -> None:
    """Say which earlier classes a class comes out of; None is any of them."""
    own, known = named(tx, name), names(tx)
    parents = range(own.id) if origin is None else sorted({_id_of(each, known) for each in origin})
    if later := [known[parent] for parent in parents if parent >= own.id]:
        raise UsageError(f"{own.name!r} can only come out of classes before it, not {later[0]!r}")
    if parents:
        if tx.scalar(select(classes.c.added_at).filter_by(id=own.id)) is None:
            _date_by_models(tx, own)
        require_release(tx, "0.2.0")
    tx.execute(update(classes).filter_by(id=own.id).values(comes_from=[*parents]))


def merge(tx: Connection, name: str, into: str) -> None:
    """Count all labels of one class, past and future, as another's."""
    old, new = named(tx, name), named(tx, into)
    if old == new:
        raise UsageError(f"cannot merge {old.name!r} into itself")
    if sum(each.merged_into is None for each in listing(tx)) < 3:
        raise UsageError("a project needs two classes, and this merge would leave one")
    tx.execute(update(classes).filter_by(id=old.id).values(merged_into=new.id, merged_at=Now()))
    require_release(tx, "0.2.0")


def unmerge(tx: Connection, name: str) -> None:
    """Undo a merge, unless labels have come since, whose authors could not tell the two apart."""
    known = names(tx)
    row = tx.execute(select(classes).filter_by(id=_id_of(name, known))).one()
    if row.merged_into is None:
        raise UsageError(f"{row.name!r} is not merged into another class")
    since = select(annotations.c.id).where(annotations.c.created_at > row.merged_at)
    if tx.scalar(since.where(annotations.c.vendor_id.is_not(None)).limit(1)):
        raise UsageError(
            f"labels have come in since {row.name!r} was merged; rename it, and split it off "
            f"again with `cereals classes add {row.name!r} --from {known[row.merged_into]!r}`"
        )
    tx.execute(update(classes).filter_by(id=row.id).values(merged_into=None, merged_at=None))


def known_to(tx: Connection, vendor_id: int, leased_at: float, given: Labels) -> int:
    """How many classes the author of some work could choose from.

    That is those which its vendor has read and which are older than its lease, or any that it uses.
    """
    total, *limits = tx.execute(_KNOWN, {"vendor": vendor_id, "leased_at": leased_at}).one()
    if (known := min(each for each in (total, *limits) if each is not None)) == total:
        return int(total)
    used = [answer.class_id for answer in given.answers if answer.class_id != NO_LABEL]
    used += (int(p.labels.max(initial=0, where=p.labels != NO_LABEL)) for p in given.patches)
    return max(int(known), max(used, default=0) + 1)


def behind(tx: Connection) -> dict[int, int]:
    """By id, the vendors that have not read the newest class, with how many they have read."""
    query = select(*vendors.c["id", "class_count"]).where(vendors.c.class_count.is_not(None))
    return dict(tx.execute(query.where(~vendors.c.revoked)).all())


def mark_read(tx: Connection, vendor_id: int, read: int) -> None:
    """Record that a vendor has read this many classes."""
    own = update(vendors).filter_by(id=vendor_id)
    tx.execute(own.values(class_count=None if read == count(tx) else read))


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


def _date_by_models(tx: Connection, own: Class) -> None:
    """Date a class that release 0.1.0 added by the first model that has it."""
    trained = select(*models.c["created_at", "iou"]).where(models.c.iou.is_not(None))
    has_it = {at: len(iou) > own.id for at, iou in tx.execute(trained)}
    if all(has_it.values()):
        raise UsageError(f"{own.name!r} has been a class from the start, so no label hides it")
    added_at = min((at for at, has in has_it.items() if has), default=tx.scalar(select(Now())))
    tx.execute(update(classes).filter_by(id=own.id).values(added_at=added_at))
    knew_it = func.coalesce(annotations.c.class_count, NO_LABEL) > own.id
    earlier = update(annotations).where(annotations.c.created_at < added_at, knew_it)
    tx.execute(earlier.values(class_count=own.id))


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
