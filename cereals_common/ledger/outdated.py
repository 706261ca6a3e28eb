"""Finding the labels that a later class has made outdated, and telling the owner of them."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, Connection, func, or_, select, update

from cereals_common.geometry.regions import Region
from cereals_common.ledger import classes, pool
from cereals_common.ledger.inspections import IN_USE
from cereals_common.ledger.schema import pool as tables
from cereals_common.ledger.schema.work import annotations, patches, vendors


def regions(tx: Connection, image_ids: Iterable[int] | None = None) -> Counter[tuple[int, Region]]:
    """The drawn regions, each with its image's id, that may be bought again for outdated labels.

    Left out are imports to validate on, which could be a great many, and new work by a vendor
    that has still not read the classes, which would be bought again without end.
    """
    lineage, found = classes.lineage(tx), Counter[tuple[int, Region]]()
    if not (late := [class_id for class_id, parents in enumerate(lineage.comes_from) if parents]):
        return found
    added_at = select(func.max(tables.classes.c.added_at)).scalar_subquery()
    query = (
        select(*annotations.c["image_id", "class_count"], patches)
        .select_from(patches.join(annotations).join(tables.images).outerjoin(vendors))
        .where(IN_USE, annotations.c.class_count <= late[-1])
        .where(or_(annotations.c.task_id.is_not(None), tables.images.c.role == "pool"))
        .where(or_(vendors.c.class_count.is_(None), annotations.c.created_at < added_at))
    )

    def is_outdated(labels: bytes, class_count: int) -> bool:
        pixels, split = zlib.decompress(labels), dict(lineage.splits(class_count))
        return any(lineage.now(old) in split and old in pixels for old in range(class_count))

    for ids in [None] if image_ids is None else pool.batches(image_ids):
        some = query if ids is None else query.where(annotations.c.image_id.in_(ids))
        for row in tx.execute(some.execution_options(yield_per=1000)):
            if is_outdated(row.labels, row.class_count):
                found[row.image_id, Region(row.top, row.left, row.bottom, row.right)] += 1
    return found


def confirm_imports(tx: Connection, image_ids: Iterable[int], class_count: int) -> None:
    """Record that the current imports of these images are of at least this many classes."""
    imported = IN_USE & annotations.c.task_id.is_(None)
    fewer = or_(annotations.c.class_count.is_(None), annotations.c.class_count < class_count)
    for ids in pool.batches(image_ids):
        own = update(annotations).where(imported, fewer, annotations.c.image_id.in_(ids))
        tx.execute(own.values(class_count=class_count))


def hidden_classes(tx: Connection) -> list[str]:
    """A sentence for each class that older labels may hide."""
    known, said = classes.listing(tx), []
    for each in known:
        is_split = each.comes_from and each.merged_into is None
        if is_split and (count := _count(tx, annotations.c.class_count <= each.id)):
            said.append(
                f"{each.name} may be hidden in {origin(each, known)} of earlier work "
                f"({count:,} submissions and imports)"
            )
    return said


def notices(tx: Connection) -> list[str]:
    """What `status` says of hidden classes, and of vendors that have not read the newest."""
    said = hidden_classes(tx)
    behind = select(vendors.c.name).where(vendors.c.id.in_(classes.behind(tx)))
    since = select(func.max(tables.classes.c.added_at)).scalar_subquery()
    working = select(annotations.c.vendor_id).where(annotations.c.created_at > since)
    if names := tx.scalars(behind.where(vendors.c.id.in_(working))).all():
        said.append(
            f"{', '.join(names)} works on without having read the class {classes.names(tx)[-1]}; "
            "its client must call GetProject again"
        )
    return said


def origin(own: classes.Class, known: Sequence[classes.Class]) -> str:
    """Name the labels that a class comes out of, such as "the car and van labels"."""
    if len(own.comes_from) == own.id:
        return "any label"
    return f"the {' and '.join(known[parent].name for parent in own.comes_from)} labels"


def _count(tx: Connection, condition: ColumnElement[bool]) -> int:
    return tx.execute(select(func.count()).where(IN_USE, condition)).scalar_one()
