"""Reading the labels that models learn from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from sqlalchemy import Connection, func, or_, select, union_all

from cereals_common.geometry.regions import Region
from cereals_common.ledger import classes
from cereals_common.ledger.pool import IMAGE_COLUMNS
from cereals_common.ledger.schema import work
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.work import annotations
from cereals_common.lineage import Lineage, certain_answer, certain_patch, without_replaced
from cereals_common.records import Answer, Patch, PoolImage

_IDS_PER_QUERY = 500
_IS_SHEET = annotations.c.answer_count > 0
_ANSWERS = (
    select(*IMAGE_COLUMNS, *work.answers.c["y", "x", "class_id", "weight"])
    .add_columns(annotations.c.class_count)
    .join_from(work.answers, images)
    .join(annotations, annotations.c.id == work.answers.c.annotation_id)
    .order_by(*work.answers.c["annotation_id", "position"])
)
# An image may have been held out, or erased, since it was asked about.
_USABLE_ANSWERS = (
    _ANSWERS.join(work.tasks, work.tasks.c.id == annotations.c.task_id)
    .where(images.c.path != "", or_(work.tasks.c.kind != "train", images.c.role == "pool"))
    .where(or_(work.tasks.c.kind != "validation", images.c.role == "validation"))
)
_PATCHES = (
    select(*IMAGE_COLUMNS, work.patches, annotations.c.class_count)
    .select_from(work.patches.join(annotations).join(images))
    .order_by(annotations.c.image_id, annotations.c.class_count.nulls_last())
    .order_by(*work.patches.c["top", "left", "bottom", "right"], annotations.c.id)
)


def current(tx: Connection, validation: bool | None) -> list[int]:
    """The ids of accepted annotations for validation, for training or (None) for both."""
    query = select(annotations.c.id).filter_by(verdict="accepted", is_check=False)
    if validation is None:
        return [*tx.scalars(query.order_by(annotations.c.id))]
    role, kind = ("validation", "validation") if validation else ("pool", "train")
    drawn = query.where(~_IS_SHEET).join(images).filter_by(role=role)
    sheets = query.where(_IS_SHEET).join(work.tasks).filter_by(kind=kind)
    return sorted(tx.scalars(union_all(drawn, sheets)))


def fully_labelled(tx: Connection) -> list[int]:
    """The ids of the selectable images that accepted annotations cover."""
    query = (
        select(images.c.id)
        .join_from(images, annotations)
        .where(annotations.c.verdict == "accepted", ~annotations.c.is_check)
        .where(images.c.role == "pool", images.c.set_aside.is_(None))
        .group_by(*images.c["id", "height", "width"])
        .having(func.sum(annotations.c.pixels) >= images.c.height * images.c.width)
    )
    return [*tx.scalars(query)]


def by_image(tx: Connection, ids: Sequence[int]) -> dict[int, list[int]]:
    """Group drawn annotations by image, in the order of the images' ids, leaving out sheets."""
    owners, found = select(*annotations.c["image_id", "id"]).where(~_IS_SHEET), defaultdict(list)
    for at in range(0, len(ids), _IDS_PER_QUERY):
        some = owners.where(annotations.c.id.in_(ids[at : at + _IDS_PER_QUERY]))
        for image_id, annotation_id in tx.execute(some):
            found[image_id].append(annotation_id)
    return dict(sorted(found.items()))


def patches(tx: Connection, ids: Sequence[int], outdated: bool = False) -> Iterator[Patch]:
    """The annotations' patches by image id and then region, whatever order they arrived in.

    Outdated labels are left out, unless they are asked for. Patches that replace them come later.
    """
    batch: list[int] = []
    lineage = classes.lineage(tx)
    # An image is never split between two queries, which would undo its order.
    for own in by_image(tx, ids).values():
        batch += own
        if len(batch) >= _IDS_PER_QUERY:
            yield from _read(tx, batch, lineage, outdated)
            batch = []
    if batch:
        yield from _read(tx, batch, lineage, outdated)


def answers(
    tx: Connection, ids: Sequence[int], usable_only: bool = True, outdated: bool = False
) -> Iterator[Answer]:
    """The annotations' answers, by annotation id and then in the order of the questions.

    `usable_only` leaves out those whose image has since been erased or given another role. An
    outdated answer counts as "unsure", unless `outdated` asks for it and no other replaces it.
    """
    query, ordered = _USABLE_ANSWERS if usable_only else _ANSWERS, sorted(ids)
    image, lineage, found = cache(PoolImage), classes.lineage(tx), []
    for at in range(0, len(ordered), _IDS_PER_QUERY):
        some = query.where(work.answers.c.annotation_id.in_(ordered[at : at + _IDS_PER_QUERY]))
        for row in tx.execute(some).all():
            found.append(lineage.answer(Answer(image(*row[:-5]), *row[-5:-1]), row[-1]))
    return iter(without_replaced(found)) if outdated else map(certain_answer, found)


def _read(tx: Connection, ids: Sequence[int], lineage: Lineage, outdated: bool) -> Iterator[Patch]:
    for row in tx.execute(_PATCHES.where(annotations.c.id.in_(ids))).all():
        region = Region(row.top, row.left, row.bottom, row.right)
        vertices = row.vertices_xy
        stored = Patch(
            PoolImage(*row[: len(IMAGE_COLUMNS)]),
            region,
            row.labels,
            row.clicks,
            None if vertices is None else np.frombuffer(bytearray(vertices), "<f4").reshape(-1, 2),
        )
        patch = lineage.patch(stored, row.class_count)
        yield patch if outdated else certain_patch(patch)
