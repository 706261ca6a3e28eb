"""Reading the labels that models learn from."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import Connection, func, select

from cereals_common.geometry.regions import Region
from cereals_common.ledger.pool import IMAGE_COLUMNS
from cereals_common.ledger.schema import work
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.work import annotations
from cereals_common.records import Patch, PoolImage

_IDS_PER_QUERY = 500
_PATCHES = (
    select(*IMAGE_COLUMNS, work.patches)
    .select_from(work.patches.join(annotations).join(images))
    .order_by(annotations.c.image_id, *work.patches.c["top", "left", "bottom", "right"])
    .order_by(annotations.c.id)
)


def current(tx: Connection, validation: bool | None) -> list[int]:
    """The ids of accepted annotations for validation, for training or (None) for both."""
    query = select(annotations.c.id).filter_by(verdict="accepted", is_check=False)
    if validation is not None:
        query = query.join(images).filter_by(role="validation" if validation else "pool")
    return [*tx.scalars(query.order_by(annotations.c.id))]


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
    """The annotations of each image, in the order of the images' ids."""
    owners, found = select(*annotations.c["image_id", "id"]), defaultdict(list)
    for at in range(0, len(ids), _IDS_PER_QUERY):
        some = owners.where(annotations.c.id.in_(ids[at : at + _IDS_PER_QUERY]))
        for image_id, annotation_id in tx.execute(some):
            found[image_id].append(annotation_id)
    return dict(sorted(found.items()))


def patches(tx: Connection, ids: Sequence[int]) -> Iterator[Patch]:
    """The annotations' patches by image id and then region, whatever order they arrived in."""
    batch: list[int] = []
    # An image is never split between two queries, which would undo its order.
    for own in by_image(tx, ids).values():
        batch += own
        if len(batch) >= _IDS_PER_QUERY:
            yield from _read(tx, batch)
            batch = []
    if batch:
        yield from _read(tx, batch)


def _read(tx: Connection, ids: Sequence[int]) -> Iterator[Patch]:
    for row in tx.execute(_PATCHES.where(annotations.c.id.in_(ids))).all():
        region = Region(row.top, row.left, row.bottom, row.right)
        vertices = row.vertices_xy
        yield Patch(
            PoolImage(*row[: len(IMAGE_COLUMNS)]),
            region,
            row.labels,
            row.clicks,
            None if vertices is None else np.frombuffer(bytearray(vertices), "<f4").reshape(-1, 2),
        )
