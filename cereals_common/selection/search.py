"""The exact, lazy, global non-maximum suppression (NMS) over a pool's stored maps."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import UsageError
from cereals_common.records import Bought, Candidate
from cereals_common.selection.bounds import TOP_K, extremes, unbought_top_k, upper_bounds
from cereals_common.selection.fusion import Extremes, Query, fuse
from cereals_common.selection.maps import StoredMaps
from cereals_common.selection.repeats import without_repeats
from cereals_common.selection.shards import ENTRY, Shard, open_maps, read_summary
from cereals_common.selection.windows import sum_windows, suppress
from cereals_common.storage.store import Store

__all__ = ["Query", "SearchResult", "find_candidates"]

_READERS = 4
_ROW = np.dtype([*ENTRY, *TOP_K, ("shard", "i4"), ("bound", "f8")])


@dataclass(frozen=True, eq=False)
class _Ranking:
    """The scored images of every shard, in order of falling upper bound."""

    store: Store
    shards: Sequence[Shard]
    pool: Extremes
    rows: NDArray[np.void]
    """In order of image id."""
    order: NDArray[np.intp]
    """Indexes of the `rows` to search, by falling bound, then by image id."""
    opened: list[int] = field(default_factory=list)
    """The row of each map that was read; appending is safe in threads."""

    def open(self, row: int) -> StoredMaps:
        self.opened.append(row)
        entry = self.rows[row]
        return open_maps(self.store, self.shards[entry["shard"]], entry)


@dataclass(frozen=True, slots=True)
class SearchResult:
    candidates: list[Candidate]
    """By falling score, then by image id, top and left. Too few means that no more are free."""
    opened: int
    """How many maps were read."""


def find_candidates(
    store: Store, shards: Sequence[Shard], query: Query, bought: Bought
) -> SearchResult:
    """Find the pool's best unbought regions, exactly as NMS on every image's fused maps would."""
    with ThreadPoolExecutor(_READERS) as readers:
        ranking = _rank_images(store, shards, query, readers)
        best_first = _walk(ranking, _open_ahead(ranking, query, bought, readers))
        if query.distinct:
            best_first = without_repeats(best_first, ranking.rows, ranking.open, bought)
        candidates = list(islice(best_first, query.count))
    return SearchResult(candidates, len(ranking.opened))


def _rank_images(
    store: Store, shards: Sequence[Shard], query: Query, readers: Executor
) -> _Ranking:
    """Read the shards' summaries, and order their images by falling upper bound on the score."""

    def summary(shard: Shard) -> NDArray[np.void]:
        return read_summary(store, shard, query.region_size)

    # A scaled fusion reads the summaries twice, rather than keep them in memory.
    pool = extremes(readers.map(summary, shards)) if query.scaled else Extremes()

    def bounded(index: int) -> NDArray[np.void]:
        stored = summary(shards[index])
        rows = np.empty(len(stored), _ROW)
        for name, *_ in ENTRY + TOP_K:
            rows[name] = stored[name]
        rows["shard"] = index
        rows["bound"] = upper_bounds(stored, query, pool)
        return rows

    rows = np.concatenate([np.empty(0, _ROW), *readers.map(bounded, range(len(shards)))])
    rows = rows.take(rows["image_id"].argsort(kind="stable"))
    ids = rows["image_id"]
    if len(twice := ids[1:][ids[1:] == ids[:-1]]):
        raise UsageError(f"image {twice[0]} is in the shards twice; give one model's shards, once")
    order = (-rows["bound"]).argsort(kind="stable")
    if query.images:
        order = order[np.isin(ids[order], query.images)]
    return _Ranking(store, shards, pool, rows, order)


def _walk(ranking: _Ranking, images: Iterator[Iterator[Candidate]]) -> Iterator[Candidate]:
    """Yield all images' picks by falling score, starting on an image only when it could lead."""
    waiting: list[tuple[tuple[float, int], Candidate, Iterator[Candidate]]] = []

    def offer_next(picks: Iterator[Candidate]) -> None:
        if pick := next(picks, None):
            heapq.heappush(waiting, ((-pick.score, pick.image_id), pick, picks))

    def ahead_of(bound: float, image_id: int) -> Iterator[Candidate]:
        while waiting and waiting[0][0] < (-bound, image_id):
            _, best, picks = heapq.heappop(waiting)
            yield best
            offer_next(picks)

    for row in ranking.order:
        entry = ranking.rows[row]
        yield from ahead_of(float(entry["bound"]), int(entry["image_id"]))
        offer_next(next(images))
    yield from ahead_of(-np.inf, 0)


def _open_ahead(
    ranking: _Ranking, query: Query, bought: Bought, readers: Executor
) -> Iterator[Iterator[Candidate]]:
    """Yield an iterator of each image's picks, in ranked order, prefetching a few images' maps."""

    def begin(row: int) -> Iterator[Candidate]:
        picks = _picks(ranking, row, query, bought)
        return chain(list(islice(picks, 1)), picks)

    begun = deque[Future[Iterator[Candidate]]]()
    for done, row in enumerate(ranking.order):
        begun.append(readers.submit(begin, int(row)))
        # Reading ahead grows with the walk, so that a short one opens nothing in vain.
        if len(begun) > min(done // 16, 4 * _READERS):
            yield begun.popleft().result()
    for future in begun:
        yield future.result()


def _picks(ranking: _Ranking, row: int, query: Query, bought: Bought) -> Iterator[Candidate]:
    """Yield an image's NMS picks, found in growing batches so that its maps are not held."""
    image_id = int(ranking.rows[row]["image_id"])
    taken = list(bought.get(image_id, ()))

    def read_next(count: int) -> list[Candidate]:
        windows = sum_windows(ranking.open(row), query.region_size)
        scores = fuse(windows.information, windows.clicks, query, ranking.pool)
        return list(islice(suppress(image_id, windows, scores, taken), count))

    batch = [*unbought_top_k(ranking.rows[row], taken)] if query.fusion == "value-per-click" else []
    size = 6 + 4 * query.count // len(ranking.order)
    while True:
        yield from batch
        taken += (pick.region for pick in batch)
        if len(batch := read_next(size)) < size:
            yield from batch
            return
        size *= 4
