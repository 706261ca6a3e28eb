"""Cutting a sparsely labelled image down to its labels, so that the rest can still be bought."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import tight_brush
from cereals_common.records import NO_LABEL, Patch

_WHOLE_FROM = 0.75
"""With this share labelled, the gaps are taken for pixels that nobody could label."""
_BLOCKS_A_SIDE = 16


def labelled_parts(whole: Patch, taken: Sequence[Region] = ()) -> list[Patch]:
    """Split a whole image's patch into disjoint ones around its labels, outside `taken`.

    A patch that is mostly labelled stays whole. The first part keeps all the clicks.
    """
    if taken:
        labels = whole.labels.copy()
        for region in taken:
            labels[region.slices] = NO_LABEL
        whole = Patch.of(whole.image, whole.region, labels, whole.clicks, whole.vertices_xy)
    labelled = whole.labels != NO_LABEL
    if np.count_nonzero(labelled) >= _WHOLE_FROM * labelled.size:
        return [whole]
    parts: list[Patch] = []
    for region in _cover(labelled):
        vertices = whole.vertices_xy
        if vertices is not None:
            vertices = vertices[region.contains(vertices)]
        clicks = 0 if parts else whole.clicks
        parts.append(Patch.of(whole.image, region, whole.labels[region.slices], clicks, vertices))
    return parts


def _cover(labelled: NDArray[np.bool_]) -> Iterator[Region]:
    """Disjoint rectangles that cover the labelled pixels, made by joining the blocks of a grid."""
    side = -(-max(labelled.shape) // _BLOCKS_A_SIDE)
    rows = np.logical_or.reduceat(labelled, range(0, len(labelled), side))
    blocks = np.logical_or.reduceat(rows, range(0, labelled.shape[1], side), axis=1)
    top = 0
    for row, equal in groupby(blocks.tolist()):
        bottom = top + side * len([*equal])
        edges = np.flatnonzero(np.diff([False, *row, False])) * side
        for left, right in edges.reshape(-1, 2).tolist():
            if trimmed := tight_brush(0, labelled[top:bottom, left:right]):
                yield trimmed.region.shifted(top, left)
        top = bottom
