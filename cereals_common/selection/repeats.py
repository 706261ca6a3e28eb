"""Dropping regions whose content is already taken on a near-duplicate image."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.data.perceptual_hash import near_duplicates
from cereals_common.geometry.regions import Region
from cereals_common.records import Bought, Candidate
from cereals_common.selection.maps import StoredMaps

_FRAMES_COMPARED = 4
_PATCH_CELLS = 8
_SAME_SPOT = 0.4
"""The largest change in any patch of a spot, as a share of the spot's strongest contrast.

Unrelated content changes by about 1. Patches keep a still background from hiding what moved.
"""


def without_repeats(
    candidates: Iterator[Candidate],
    rows: NDArray[np.void],
    read: Callable[[int], StoredMaps],
    bought: Bought,
) -> Iterator[Candidate]:
    """Drop each candidate that overlaps a bought or earlier one on a near-duplicate image.

    `rows` are the scored images by id, and `read` gives a row's maps. A fixed camera's frames
    share a perceptual hash, so their information maps must also agree within the candidate.
    """
    open_maps = lru_cache(maxsize=64)(read)
    ids, hashes = rows["image_id"].copy(), rows["look"].copy()
    taken = _TakenRegions(hashes)
    for image_id, regions in bought.items():
        if (row := int(ids.searchsorted(image_id))) < len(ids) and ids[row] == image_id:
            for region in regions:
                taken.add(row, region)
    for candidate in candidates:
        row, region = int(ids.searchsorted(candidate.image_id)), candidate.region
        copies = taken.overlapping_duplicates(row, region)
        if not any(_same_content(open_maps(row), open_maps(copy), region) for copy in copies):
            taken.add(row, region)
            yield candidate


class _TakenRegions:
    """Taken regions with their images' hashes, in arrays so that all are searched at once."""

    def __init__(self, hashes: NDArray[np.int64]) -> None:
        self._hashes = hashes
        self._columns = np.empty((6, 64), np.int64)
        self._count = 0

    def add(self, row: int, region: Region) -> None:
        if self._count == self._columns.shape[1]:
            self._columns = np.hstack([self._columns, self._columns])
        edges = region.top, region.left, region.bottom, region.right
        self._columns[:, self._count] = self._hashes[row], row, *edges
        self._count += 1

    def overlapping_duplicates(self, row: int, region: Region) -> list[int]:
        """Find the rows of an image's closest near-duplicates on which `region` is partly taken."""
        columns = self._columns[:, : self._count]
        near = near_duplicates(columns[0], self._hashes[row])
        if not near.any():
            return []
        _, rows, top, left, bottom, right = columns
        near &= (top < region.bottom) & (bottom > region.top) & (rows != row)
        near &= (left < region.right) & (right > region.left)
        copies = np.unique(rows[near])
        bits = np.bitwise_count((self._hashes[copies] ^ self._hashes[row]).view(np.uint64))
        likeliest = np.lexsort((abs(copies - row), bits))[:_FRAMES_COMPARED]
        return [int(copy) for copy in copies[likeliest]]


def _same_content(one: StoredMaps, other: StoredMaps, region: Region) -> bool:
    """Whether two images' information maps nearly match inside a region."""
    if (one.size_hw, one.cell) != (other.size_hw, other.cell):
        return False
    cells = tuple(slice(s.start // one.cell, -(-s.stop // one.cell)) for s in region.slices)
    ours, theirs = (maps.information[cells] * maps.information_unit for maps in (one, other))
    change = _local_mean((ours - theirs) ** 2)
    # The squared mean stays in by a little, so that flat spots are compared by their level.
    contrast = sum(_local_mean(each**2) - 0.95 * _local_mean(each) ** 2 for each in (ours, theirs))
    return bool(change.max() <= _SAME_SPOT * np.max(contrast))


def _local_mean(values: NDArray[Any]) -> NDArray[Any]:
    return cv2.blur(values, (_PATCH_CELLS, _PATCH_CELLS))
