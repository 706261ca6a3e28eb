"""Reading the pool's images."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, select, union_all, update

from cereals_common.errors import NotFoundError
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.schema.pool import files, images, sources
from cereals_common.records import PoolImage

IMAGE_COLUMNS = tuple(images.c[name] for name in PoolImage.__dataclass_fields__)
"""What `PoolImage(*row)` needs."""

ERASED = images.c.path == ""
"""True of an image that was erased: it has no name left, and is always set aside."""

_IDS_PER_QUERY = 10_000
_SET_ASIDE = union_all(
    select(images.c.uri, images.c.set_aside).where(images.c.set_aside.is_not(None), ~ERASED),
    select(sources.c.url + "/" + files.c.path, files.c.set_aside)
    .join_from(files, sources)
    .where(files.c.image_id.is_(None)),
)


def get(tx: Connection, image_id: int) -> PoolImage:
    row = tx.execute(select(*IMAGE_COLUMNS).where(images.c.id == image_id)).first()
    if row is None:
        raise NotFoundError(f"there is no image {image_id}")
    return PoolImage(*row)


def batches(ids: Iterable[int]) -> Iterator[list[int]]:
    """Split ids, sorted and distinct, into lists that are short enough for one query."""
    ordered = sorted({int(each) for each in ids})
    return (ordered[at : at + _IDS_PER_QUERY] for at in range(0, len(ordered), _IDS_PER_QUERY))


def by_id(tx: Connection, image_ids: Iterable[int]) -> dict[int, PoolImage]:
    """Fetch images, keyed and ordered by id."""
    query = select(*IMAGE_COLUMNS).order_by(images.c.id)
    return {
        row.id: PoolImage(*row)
        for batch in batches(image_ids)
        for row in tx.execute(query.where(images.c.id.in_(batch)))
    }


def selectable_ids(tx: Connection) -> NDArray[np.int64]:
    """In order, the images that may be selected or self-trained on."""
    query = select(images.c.id).where(images.c.role == "pool", images.c.set_aside.is_(None))
    return np.fromiter(
        tx.scalars(query.order_by(images.c.id).execution_options(yield_per=50_000)), np.int64
    )


def count(tx: Connection) -> int:
    """Count the images that are not set aside."""
    total = select(func.count()).select_from(images)
    unusable = total.where(images.c.set_aside.is_not(None))
    return tx.execute(total).scalar_one() - tx.execute(unusable).scalar_one()


def held_out_count(tx: Connection) -> int:
    """Count the usable images that are out of the pool: validation images, and their groups."""
    held = images.c.role.in_(["validation", "held-out"])
    return tx.execute(select(func.count()).where(held, images.c.set_aside.is_(None))).scalar_one()


def newest_id(tx: Connection) -> int:
    return tx.scalar(select(func.max(images.c.id))) or 0


def set_aside(tx: Connection, reasons: Mapping[int, str]) -> None:
    for image_id, reason in reasons.items():
        tx.execute(update(images).where(images.c.id == image_id).values(set_aside=reason))


def set_aside_ids(tx: Connection) -> list[int]:
    return [*tx.scalars(select(images.c.id).where(images.c.set_aside.is_not(None)))]


def set_aside_count(tx: Connection) -> int:
    return tx.execute(select(func.count()).select_from(_SET_ASIDE.subquery())).scalar_one()


def set_aside_reasons(tx: Connection, limit: int) -> list[tuple[str, str]]:
    """Files that cannot be used, each with its reason."""
    return [(uri, reason) for uri, reason in tx.execute(_SET_ASIDE.limit(limit))]


@dataclass(frozen=True, eq=False)
class PoolView(Sequence[PoolImage]):
    """A pool of any size that holds only its ids, and fetches an image when asked."""

    ledger: Ledger
    ids: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ids)

    @overload
    def __getitem__(self, index: int) -> PoolImage: ...
    @overload
    def __getitem__(self, index: slice) -> list[PoolImage]: ...
    def __getitem__(self, index: int | slice) -> PoolImage | list[PoolImage]:
        with self.ledger.read() as tx:
            if isinstance(index, slice):
                return [*by_id(tx, self.ids[index]).values()]
            return get(tx, int(self.ids[index]))

    def __iter__(self) -> Iterator[PoolImage]:
        for at in range(0, len(self), _IDS_PER_QUERY):
            yield from self[at : at + _IDS_PER_QUERY]
