"""Storing the owner's class priorities, folders and wishes, and reading them for a round."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, delete, insert, select, update

from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger import browsing, classes, files, pool, tasks
from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema import pool as tables
from cereals_common.ledger.schema.pool import folders, images, wishes
from cereals_common.ledger.upgrade import require_release
from cereals_common.records import PoolImage
from cereals_common.steering import MOST_PRIORITY, Steering, Wish, WishKind

Ids = NDArray[np.int64]

_PREFERRED_SAMPLE = 2048
_WISHES_A_ROUND = 20
_WAITING = wishes.c.round_number.is_(None)


@dataclass(frozen=True)
class WaitingWish:
    """A wish that no round has met yet."""

    id: int
    kind: WishKind
    image_id: int
    path: str
    x: int | None
    y: int | None

    def __str__(self) -> str:
        where = "" if self.x is None else f" at {self.x},{self.y}"
        return f"{'label' if self.kind == 'label' else 'more like'} {self.path}{where}"


@dataclass(frozen=True)
class Summary:
    """All the steering that is in force."""

    priorities: dict[str, float]
    """By class name, those that are not 1."""
    preferred: list[str]
    left_out: list[str]
    wishes: list[WaitingWish]

    def lines(self) -> list[str]:
        """A line for each kind of steering that is set."""
        parts = {
            "Priority of": [f"{name} ×{weight:g}" for name, weight in self.priorities.items()],
            "Preferring": self.preferred,
            "Leaving out": self.left_out,
            "Next round:": [*map(str, self.wishes)],
        }
        return [f"{words} {', '.join(listed)}" for words, listed in parts.items() if listed]


def summary(tx: Connection) -> Summary:
    marked = tx.execute(select(folders).order_by(folders.c.url)).all()
    waiting = select(*wishes.c["id", "kind", "image_id"], images.c.path, *wishes.c["x", "y"])
    waiting = waiting.join_from(wishes, images).where(_WAITING, images.c.set_aside.is_(None))
    return Summary(
        {name: w for name, w in zip(classes.names(tx), priorities(tx), strict=False) if w != 1},
        [url for url, preferred in marked if preferred],
        [url for url, preferred in marked if not preferred],
        [WaitingWish(**row._asdict()) for row in tx.execute(waiting.order_by(wishes.c.id))],
    )


def priorities(tx: Connection) -> tuple[float, ...]:
    """Each class's priority by id, or nothing if all are 1."""
    found = tuple(c.priority if c.merged_into is None else 1 for c in classes.listing(tx))
    return found if {*found} - {1} else ()


def left_out_ids(tx: Connection) -> Ids:
    """The images that are in any folder which is left out."""
    return _images_in(tx, preferred=False)


def selectable_ids(tx: Connection) -> Ids:
    """In order, the images in which work may be bought."""
    ids = pool.selectable_ids(tx)
    return ids[~np.isin(ids, left_out_ids(tx))]


def for_round(tx: Connection, selectable: Ids, seed: int) -> Steering:
    """The steering of a round that may choose among these images."""
    now, preferred = summary(tx), np.intersect1d(_images_in(tx, preferred=True), selectable)
    sample = np.random.default_rng(seed).permutation(preferred)[:_PREFERRED_SAMPLE]
    first = now.wishes[:_WISHES_A_ROUND]
    wished = pool.by_id(tx, (each.image_id for each in first))
    return Steering(
        priorities(tx),
        [*pool.by_id(tx, sample).values()],
        [
            Wish(w.id, w.kind, wished[w.image_id], None if w.x is None else (w.y or 0, w.x))
            for w in first
        ],
    )


def set_priority(tx: Connection, name: str, weight: float) -> None:
    """Make the model's doubts about a class count `weight` times when work is chosen."""
    if not (math.isfinite(weight) and 1 / MOST_PRIORITY <= weight <= MOST_PRIORITY):
        raise UsageError(
            f"{weight:g} is no priority; give one from {1 / MOST_PRIORITY} to {MOST_PRIORITY}, "
            "where 1 is the usual"
        )
    own = update(tables.classes).filter_by(id=classes.named(tx, name).id)
    tx.execute(own.values(priority=weight))


def find_folder(tx: Connection, typed: str, url: str | None = None) -> str:
    """The URL of a folder of the pool, named by `url` or else by its path within a source."""
    if not (below := typed.strip().rstrip("/")):
        raise UsageError("name a folder of the pool")
    for exact in filter(None, (url, below)):
        if "/" in exact and files.images_at(tx, exact):
            return exact
    sources = [source.url for source in files.listing(tx)]
    inside = [each for each in sources if each.rpartition("/")[2] == below]
    inside += (at for each in sources if files.images_at(tx, at := f"{each}/{below}"))
    if len(inside) > 1:
        raise UsageError(f"{typed} may be {' or '.join(inside[:3])}; give the whole path")
    if not inside:
        known = ", ".join(sources) or "none"
        raise NotFoundError(f"the pool has no image in {typed}; its sources are: {known}")
    return inside[0]


def find_image(tx: Connection, typed: str, url: str | None = None) -> PoolImage:
    """The image with this id, at `url`, or whose path ends with what was typed."""
    if typed.isdecimal() and len(typed) < 10:
        return pool.get(tx, int(typed))
    ends = images.c.uri.endswith(f"/{typed}", autoescape=True)
    found = (url and files.images_at(tx, url)) or [*tx.scalars(select(images.c.id).where(ends))]
    if not found:
        raise NotFoundError(f"the pool has no image {typed}")
    if len(found) > 1:
        raise UsageError(f"{typed} names {len(found):,} images; give one's whole path, or its id")
    return pool.get(tx, found[0])


def mark_folder(tx: Connection, url: str, preferred: bool) -> str:
    """Prefer a folder or leave it out, and return a sentence on what that does."""
    row = upsert(tx, folders).values(url=url, preferred=preferred)
    tx.execute(row.on_conflict_do_update(index_elements=["url"], set_={"preferred": preferred}))
    ids = files.images_at(tx, url)
    if preferred:
        return f"Rounds now buy most of their work in {url}, which has {len(ids):,} images."
    require_release(tx, "0.2.0")
    withdrawn = tasks.withdraw_images(tx, ids, leased_too=False)
    return (
        f"Rounds now leave out {url}, which has {len(ids):,} images; {withdrawn:,} waiting tasks "
        "are withdrawn. Its labels are still used."
    )


def unmark_folder(tx: Connection, url: str) -> bool:
    """Treat a folder as usual again; returns whether it was marked."""
    return bool(tx.execute(delete(folders).filter_by(url=url)).rowcount)


def wish(tx: Connection, kind: WishKind, image_id: int, point: tuple[int, int] | None) -> None:
    """Ask the next round to label an image, or to find more like it or like its (y, x)."""
    entry, (y, x) = browsing.entry(tx, image_id), point or (None, None)
    if entry.set_aside:
        raise UsageError(f"{entry.path or 'the image'} is set aside: {entry.set_aside}")
    if point and not (0 <= point[0] < entry.image.height and 0 <= point[1] < entry.image.width):
        size = f"{entry.image.width}×{entry.image.height}"
        raise UsageError(f"{x},{y} is outside {entry.path}, which is {size}")
    if kind == "label":
        _check_labellable(tx, entry)
    row = {"kind": kind, "image_id": image_id, "y": y, "x": x}
    if not tx.scalar(select(wishes.c.id).filter_by(**row).where(_WAITING)):
        tx.execute(insert(wishes).values(row))


def cancel(tx: Connection, wish_ids: Sequence[int]) -> None:
    tx.execute(delete(wishes).where(_WAITING, wishes.c.id.in_(wish_ids)))


def mark_met(tx: Connection, met: Sequence[Wish], round_number: int) -> None:
    """Record that a round has published what these wishes gave."""
    if ids := [each.id for each in met]:
        tx.execute(update(wishes).where(wishes.c.id.in_(ids)).values(round_number=round_number))


def clear(tx: Connection) -> None:
    """Remove all steering."""
    tx.execute(update(tables.classes).values(priority=1))
    tx.execute(delete(folders))
    tx.execute(delete(wishes).where(_WAITING))


def _check_labellable(tx: Connection, entry: browsing.PoolEntry) -> None:
    image = entry.image
    if entry.role != "pool":
        raise UsageError(f"{entry.path} is kept for validation, so no model may learn from it")
    if image.id in left_out_ids(tx):
        raise UsageError(f"{entry.path} is in a folder that is left out")
    taken = tasks.bought(tx, [image.id]).get(image.id, ())
    if sum(region.pixels for region in taken) >= image.height * image.width:
        raise UsageError(f"all of {entry.path} is labelled already, or in a task")


def _images_in(tx: Connection, preferred: bool) -> Ids:
    urls = tx.scalars(select(folders.c.url).filter_by(preferred=preferred)).all()
    return np.unique(np.array([i for url in urls for i in files.images_at(tx, url)], np.int64))
