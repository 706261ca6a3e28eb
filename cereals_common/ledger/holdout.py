"""Keeping validation clean: its images, and the others of their groups, leave the pool."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, select, update

from cereals_common.data.perceptual_hash import near_duplicates
from cereals_common.data.words import clip_of
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.work import annotations, tasks
from cereals_common.settings.rounds import ValidationSettings

ImageFlags = NDArray[np.bool_]

_CHOSEN_SHARE = 0.25
"""A random choice holds out at most this much of the pool, unless more images are asked for."""
_ONLY_CLIP_SHARE = 0.9
"""A video that is more of the pool than this has to give both training and validation images."""
_AUTO_FOLDER_SHARE = 0.5
"""Folders that hold more of the pool than this are taken for a filing scheme, not for clips."""


@dataclass(frozen=True)
class _PoolTable:
    ids: NDArray[np.int64]
    hashes: NDArray[np.int64]
    groups: NDArray[np.int64]
    """Equal for images of one group; -1 for an image in none."""
    in_pool: ImageFlags
    validation: ImageFlags
    in_clip: ImageFlags
    """The frames of videos, each of which is a group whatever the settings."""

    def alike(self, at: int) -> ImageFlags:
        """Flag the image at an index, and its near-duplicates."""
        near = near_duplicates(self.hashes, int(self.hashes[at]))
        near[at] = True
        return near

    def grouped_with(self, these: ImageFlags) -> ImageFlags:
        return np.isin(self.groups, self.groups[these]) & (self.groups >= 0)


def validation_ids(tx: Connection) -> list[int]:
    query = select(images.c.id).where(images.c.role == "validation", images.c.set_aside.is_(None))
    return [*tx.scalars(query.order_by(images.c.id))]


def choose(
    tx: Connection,
    among: Collection[int],
    count: int,
    settings: ValidationSettings,
    seed: int,
    avoid: Collection[int] | None = None,
) -> list[int]:
    """Pick about `count` random validation images from `among`, sparing large groups.

    Without `avoid`, `among` are labelled, so their group mates are returned too. With it, they are
    still to be bought: only `count` are returned, and none shares a group with an image to avoid.
    """
    pool = _pool_table(tx, settings)
    eligible, avoided = np.isin(pool.ids, [*among]), np.isin(pool.ids, [*(avoid or ())])
    limit = max(_CHOSEN_SHARE, 1.5 * count / max(1, len(among))) * len(pool.ids)
    chosen, held = np.zeros_like(eligible), np.zeros_like(eligible)
    for at in islice(np.random.default_rng(seed).permutation(np.flatnonzero(eligible)), 20 * count):
        if chosen.sum() >= count:
            break
        group = (pool.groups == pool.groups[at]) & (pool.groups >= 0)
        if settings.group == "auto" and group.sum() > limit and not pool.in_clip[at]:
            group[:] = False
        group |= pool.alike(at)
        first_clip = pool.in_clip[at] and not held.any()
        room = max(limit, len(pool.ids) / 2 if first_clip else 1)
        if (held | group).sum() <= room and not (group & avoided).any():
            held |= group
            chosen[at] = True
            if avoid is None:
                chosen |= group & eligible
    return [int(image_id) for image_id in pool.ids[chosen]]


def hold_out(tx: Connection, image_ids: Iterable[int], settings: ValidationSettings) -> int:
    """Make these the validation images; returns how many others left the pool with them."""
    _set_role(tx, image_ids, "validation")
    _set_role(tx, leaving := _group_mates(tx, settings), "held-out")
    return len(leaving)


def spread(ledger: Ledger, settings: ValidationSettings) -> None:
    """Hold out the images that have joined a validation image's group.

    However the pool grows, a folder that is being labelled for training does not turn into a clip,
    which would take its paid labels out of training.
    """
    begun = select(tasks.c.image_id).union(select(annotations.c.image_id))
    with ledger.read() as tx:  # it reads the whole pool, for which no vendor should wait
        leaving = _group_mates(tx, settings, tx.scalars(begun).all())
    with ledger.begin() as tx:
        _set_role(tx, leaving, "held-out")


def _group_mates(
    tx: Connection, settings: ValidationSettings, begun: Sequence[int] = ()
) -> list[int]:
    """Return the pool images that share a group with, or look like, a validation image.

    With `group: auto`, folders that hold an image of `begun` are spared.
    """
    if not tx.scalar(select(images.c.id).filter_by(role="validation").limit(1)):
        return []
    pool = _pool_table(tx, settings)
    mates = pool.grouped_with(pool.validation)
    if settings.group == "auto":
        others = ~pool.validation
        mates &= (mates & others).sum() <= _AUTO_FOLDER_SHARE * others.sum()
        mates &= ~pool.grouped_with(np.isin(pool.ids, begun) & pool.in_pool)
    mates |= pool.grouped_with(pool.validation) & pool.in_clip
    for at in np.flatnonzero(pool.validation):
        mates |= pool.alike(int(at))
    return [int(image_id) for image_id in pool.ids[mates & pool.in_pool]]


def _pool_table(tx: Connection, settings: ValidationSettings) -> _PoolTable:
    group_of, numbers = _grouping(settings.group), dict[Hashable, int]({None: -1})
    query = select(
        images.c.id, images.c.perceptual_hash, images.c.role, images.c.uri, images.c.path
    )
    rows = tx.execute(query.order_by(images.c.id).execution_options(yield_per=50_000))
    table = np.fromiter(
        (
            (
                id_,
                perceptual_hash,
                numbers.setdefault((clip := clip_of(uri)) or group_of(uri, path), len(numbers)),
                *_ROLES[role],
                clip is not None,
            )
            for id_, perceptual_hash, role, uri, path in rows
        ),
        "i8,i8,i8,?,?,?",
    )
    ids, hashes, groups, in_pool, validation, in_clip = (table[f"f{n}"].copy() for n in range(6))
    for clip_number in np.flatnonzero(np.bincount(groups[in_clip]) > _ONLY_CLIP_SHARE * len(ids)):
        in_clip[groups == clip_number], groups[groups == clip_number] = False, -1
    return _PoolTable(ids, hashes, groups, in_pool, validation, in_clip)


_ROLES = {"pool": (True, False), "validation": (False, True), "held-out": (False, False)}


def _grouping(group: str) -> Callable[[str, str], Hashable]:
    if group in ("auto", "folder"):
        return lambda uri, _: uri.rpartition("/")[0]
    if group == "none":
        return lambda *_: None
    pattern = re.compile(group)
    return lambda _, path: (match := pattern.search(path)) and (match.groups() or match[0])


def _set_role(tx: Connection, image_ids: Iterable[int], role: str) -> None:
    if rows := [{"image": int(image_id)} for image_id in image_ids]:
        tx.execute(update(images).where(images.c.id == bindparam("image")).values(role=role), rows)
