"""Extending the index a few seconds at a time, so that no round waits for the whole pool."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cereals.coordinator.campaign import SMALLEST_SHARD, set_aside
from cereals.scorer_client import IndexCall, ScorerClient
from cereals_common.learning.index import Index, open_index
from cereals_common.ledger import holdout, pool
from cereals_common.project import Project
from cereals_common.strategies import strategy_of
from cereals_common.strategies.screening import fits_cache

_FIRST_PIXELS = 2**20
_MOST_GROWTH = 4
_VALIDATION_LEAD = 0.3
"""Validation images come within this first part of the work, where questions are asked on them."""


def index_of(project: Project, selectable: NDArray[np.int64]) -> Index:
    """The project's index, as far as it is built."""
    return open_index(project.store, project.settings, pool.PoolView(project.ledger, selectable))


@dataclass
class Indexer:
    """Has the scorer encode the images that the index lacks, in random order."""

    project: Project
    scorer: ScorerClient
    report: Callable[[str, int, int], None]
    shard_seconds: float = 20
    """What a shard should take; a round that is due waits for as long."""
    _waiting: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64), init=False)
    _surveyed: object = field(default=None, init=False)
    _call: IndexCall = field(init=False)
    """What every call has in common."""
    _total: int = field(default=0, init=False)
    _shard_pixels: float = field(default=_FIRST_PIXELS / _MOST_GROWTH, init=False)
    _pixels_per_second: float = field(default=math.inf, init=False)
    """Both of one replica, in the last shard."""
    _failed: dict[int, str] = field(default_factory=dict, init=False)
    _tried: int = field(default=0, init=False)
    """The images since the first of those that failed."""

    def extend(self, seconds: float = 0) -> bool:
        """Index for about `seconds`, or else a shard on each replica; returns whether it did any.

        It does nothing for a strategy that reads no index.
        """
        settings = self.project.settings
        if not strategy_of(settings.selection).needs_index(settings):
            return False
        self._survey()
        end, busy = time.monotonic() + seconds, bool(len(self._waiting))
        while len(self._waiting):
            self.report("indexing", self._total - len(self._waiting), self._total)
            left = max(1, end - time.monotonic()) if seconds else self.shard_seconds
            self._index_next(min(left, self.shard_seconds))
            if time.monotonic() >= end - 1:
                break
        return busy

    def forget(self) -> None:
        """Look at the store again before going on, as after losing a shard."""
        self._surveyed = None

    def _survey(self) -> None:
        """Find the images that are still to be indexed, if the pool has changed."""
        with self.project.ledger.read() as tx:
            validation = holdout.validation_ids(tx)
            if (
                now := (pool.newest_id(tx), pool.set_aside_count(tx), validation)
            ) == self._surveyed:
                return
            selectable = pool.selectable_ids(tx)
        index, wanted = index_of(self.project, selectable), np.union1d(selectable, validation)
        missing = np.setdiff1d(wanted, index.image_ids).astype(np.int64)
        settings, strategy = self.project.settings, strategy_of(self.project.settings.selection)
        lots = np.random.default_rng(settings.seed).random(len(missing))
        lots[np.isin(missing, validation)] *= _VALIDATION_LEAD if strategy.asks_questions else 1
        self._waiting, self._total, self._surveyed = missing[lots.argsort()], len(wanted), now
        if len(missing):
            images = pool.PoolView(self.project.ledger, selectable)
            self._call = IndexCall(
                model_key=None,
                index=index.spec.model_copy(update={"keys": ()}),
                images=[],
                pool_size=len(wanted),
                cache=bool(strategy.measure) and fits_cache(settings, images),
            )

    def _index_next(self, seconds: float) -> None:
        replicas, longest = self.scorer.replicas, self.project.settings.scorer.shard_size
        ids = self._waiting[: replicas * longest].tolist()
        with self.project.ledger.read() as tx:
            images = [*map(pool.by_id(tx, ids).__getitem__, ids)]
        pixels = np.cumsum([image.height * image.width for image in images])
        each = min(_MOST_GROWTH * self._shard_pixels, seconds * self._pixels_per_second)
        images = images[: max(replicas, int(pixels.searchsorted(replicas * each)))]
        calls = [
            self._call.model_copy(update={"images": part})
            for first in range(replicas)
            if (part := images[first::replicas])
        ]
        began = time.monotonic()
        with ThreadPoolExecutor(replicas) as threads:
            replies = [*threads.map(self.scorer.index, calls)]
        self._failed |= {image_id: why for reply in replies for image_id, why in reply.items()}
        self._tried = self._tried + len(images) if self._failed else 0
        self._shard_pixels = float(pixels[len(images) - 1]) / replicas
        self._pixels_per_second = self._shard_pixels / (time.monotonic() - began)
        self._waiting = self._waiting[len(images) :]
        # A few images cannot tell bad files from a source that is gone.
        if self._failed and (self._tried > 2 * SMALLEST_SHARD or not len(self._waiting)):
            failed, tried, self._failed, self._tried = self._failed, self._tried, {}, 0
            self.forget()
            few = min(self._total // 2, SMALLEST_SHARD)
            set_aside(self.project, failed, tried, "cannot be indexed", few)
