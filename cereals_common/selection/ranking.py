"""The scored images of every shard, in order of falling bound."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import UsageError
from cereals_common.selection.bounds import extremes, upper_bounds
from cereals_common.selection.fusion import Extremes, Query, value_per_click
from cereals_common.selection.leaders import LEADERS
from cereals_common.selection.maps import StoredMaps
from cereals_common.selection.shards import ENTRY, Shard, open_maps, read_summary
from cereals_common.storage.store import Store

_ROW = np.dtype([*ENTRY, *LEADERS, ("shard", "i4"), ("bound", "f8")])


@dataclass(frozen=True, eq=False)
class Ranking:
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


def rank_images(store: Store, shards: Sequence[Shard], query: Query, readers: Executor) -> Ranking:
    """Merge the summaries. Those of a scaled fusion are read twice rather than kept in memory."""

    def summary(shard: Shard) -> NDArray[np.void]:
        return read_summary(store, shard, query.region_size)

    pool = extremes(readers.map(summary, shards)) if query.scaled else Extremes()

    def bounded(index: int) -> NDArray[np.void]:
        outlines = summary(shards[index])
        rows = np.empty(len(outlines), _ROW)
        for name, *_ in ENTRY + LEADERS:
            rows[name] = outlines[name]
        rows["shard"] = index
        if query.fusion == "value-per-click":
            first = rows["leader_information"][:, 0], rows["leader_clicks"][:, 0]
            rows["bound"] = value_per_click(*first)
        else:
            rows["bound"] = upper_bounds(outlines, query, pool)
        return rows

    rows = np.concatenate([np.empty(0, _ROW), *readers.map(bounded, range(len(shards)))])
    rows = rows.take(rows["image_id"].argsort(kind="stable"))
    ids = rows["image_id"]
    if len(twice := ids[1:][ids[1:] == ids[:-1]]):
        raise UsageError(f"image {twice[0]} is in the shards twice; give one model's shards, once")
    order = (-rows["bound"]).argsort(kind="stable")
    if query.images:
        order = order[np.isin(ids[order], query.images)]
    return Ranking(store, shards, pool, rows, order)
