"""The exact, lazy, global non-maximum suppression (NMS) over a pool's stored maps."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from cereals_common.records import Bought, Candidate
from cereals_common.selection.fusion import Query, fuse
from cereals_common.selection.leaders import free_leaders
from cereals_common.selection.ranking import Ranking, rank_images
from cereals_common.selection.repeats import without_repeats
from cereals_common.selection.shards import Shard
from cereals_common.selection.suppression import suppress
from cereals_common.selection.windows import sum_windows
from cereals_common.storage.store import Store

__all__ = ["Query", "SearchResult", "find_candidates"]

_READERS = 4


@dataclass(frozen=True, slots=True)
class SearchResult:
    candidates: list[Candidate]
    """By falling score, then by image id, top and left. Too few means that no more are free."""
    opened: int
    """How many maps were read."""


def find_candidates(
    store: Store, shards: Sequence[Shard], query: Query, bought: Bought
) -> SearchResult:
    """What fusing every map and running NMS on every image would give, however it is sharded."""
    with ThreadPoolExecutor(_READERS) as readers:
        ranking = rank_images(store, shards, query, readers)
        best_first = _walk(ranking, _open_ahead(ranking, query, bought, readers))
        if query.distinct:
            best_first = without_repeats(best_first, ranking, bought)
        candidates = list(islice(best_first, query.count))
    return SearchResult(candidates, len(ranking.opened))


def _walk(ranking: Ranking, images: Iterator[Iterator[Candidate]]) -> Iterator[Candidate]:
    """Merge the images' picks, taking an image up only when its bound could beat all that wait."""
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
    ranking: Ranking, query: Query, bought: Bought, readers: Executor
) -> Iterator[Iterator[Candidate]]:
    """Each image's picks, in the ranking's order, with a few maps being read meanwhile."""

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


def _picks(ranking: Ranking, row: int, query: Query, bought: Bought) -> Iterator[Candidate]:
    """One image's NMS, in growing batches: an image that waits holds a few picks, not its maps."""
    image_id = int(ranking.rows[row]["image_id"])
    taken = list(bought.get(image_id, ()))

    def read_next(count: int) -> list[Candidate]:
        windows = sum_windows(ranking.open(row), query.region_size)
        scores = fuse(windows.information, windows.clicks, query, ranking.pool)
        return list(islice(suppress(image_id, windows, scores, taken), count))

    batch = [*free_leaders(ranking.rows[row], taken)] if query.fusion == "value-per-click" else []
    size = 6 + 4 * query.count // len(ranking.order)
    while True:
        yield from batch
        taken += (pick.region for pick in batch)
        if len(batch := read_next(size)) < size:
            yield from batch
            return
        size *= 4
