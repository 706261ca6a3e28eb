"""From shapes to pixels.

A pixel is inside a polygon when its centre is, by the even-odd rule. A centre on a left or top
edge is inside, on a right or bottom edge outside. Later shapes cover earlier ones.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon, Shape
from cereals_common.records import NO_LABEL

_GRID = 2.0**20
_CROSSINGS_AT_ONCE = 1 << 20


def rasterise(shapes: Iterable[Shape], region: Region, fill: int = NO_LABEL) -> NDArray[np.uint8]:
    """The class ids of a region, with `fill` where nothing is drawn."""
    labels = np.full(region.size_hw, fill, np.uint8)
    for shape in shapes:
        if brush := clip(shape, region):
            box = brush.region.shifted(-region.top, -region.left)
            np.copyto(labels[box.slices], np.uint8(shape.class_id), where=brush.inside)
    return labels


def covered(shapes: Iterable[Shape], region: Region) -> NDArray[np.bool_]:
    """Which pixels of a region lie under any shape, unsure ones included."""
    drawn = np.zeros(region.size_hw, np.bool_)
    for shape in shapes:
        if brush := clip(shape, region):
            drawn[brush.region.shifted(-region.top, -region.left).slices] |= brush.inside
    return drawn


def clip(shape: Shape, region: Region) -> Brush | None:
    """A shape's pixels within a region, or None where their boxes do not meet."""
    box = bounds(shape).overlap(region)
    if box is None:
        return None
    if isinstance(shape, Polygon):
        return Brush(shape.class_id, box, _fill(shape, box))
    own = box.shifted(-shape.region.top, -shape.region.left)
    return Brush(shape.class_id, box, shape.inside[own.slices])


def bounds(shape: Shape) -> Region:
    if isinstance(shape, Brush):
        return shape.region
    points = np.concatenate(shape.rings)
    (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
    return Region(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))


def snapped(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round to a millionth of a pixel, so that a shift or a percentage cannot break a tie."""
    return np.rint(points * _GRID) / _GRID


def from_runs(runs: ArrayLike) -> NDArray[np.bool_]:
    """Flat pixels from the lengths of alternate runs, the first of them outside."""
    lengths = np.asarray(runs, np.int64)
    inside = np.zeros(len(lengths), np.bool_)
    inside[1::2] = True
    return inside.repeat(lengths)


def to_runs(inside: NDArray[np.bool_]) -> list[int]:
    """The inverse of `from_runs`, row by row."""
    changes = np.flatnonzero(np.diff(inside.ravel(), prepend=False))
    runs: list[int] = np.diff(changes, prepend=0, append=inside.size).tolist()
    return runs


def _fill(polygon: Polygon, box: Region) -> NDArray[np.bool_]:
    """Flip at each place where an edge crosses a row of pixel centres."""
    starts = np.concatenate(polygon.rings)
    ends = np.concatenate([part for ring in polygon.rings for part in (ring[1:], ring[:1])])
    # Every edge points down, so that two shapes which share one round it alike.
    down = starts[:, 1:] < ends[:, 1:]
    edges = snapped(np.where(down, np.hstack([starts, ends]), np.hstack([ends, starts]))) - 0.5
    inside = np.zeros(box.pixels, np.bool_)
    step = max(1, _CROSSINGS_AT_ONCE // box.size_hw[0])
    for start in range(0, len(edges), step):
        flips = np.concatenate([(0, box.pixels), _crossings(edges[start : start + step], box)])
        flips.sort()
        inside ^= from_runs(flips[1:] - flips[:-1])
    return inside.reshape(box.size_hw)


def _crossings(edges: NDArray[np.float64], box: Region) -> NDArray[np.int64]:
    """The flat index in the box of the first pixel at or after each crossing."""
    first, last = np.ceil(edges[:, 1::2].T).clip(box.top, box.bottom).astype(np.int64)
    counts = last - first
    rows = np.arange(counts.sum()) + (last - counts.cumsum()).repeat(counts)
    x0, y0, x1, y1 = edges.T.repeat(counts, axis=1)
    columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).clip(box.left, box.right)
    flat: NDArray[np.int64] = (rows - box.top) * box.size_hw[1] + columns.astype(np.int64)
    return flat - box.left
