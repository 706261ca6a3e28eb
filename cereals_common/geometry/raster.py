"""From shapes to pixels.

A pixel is inside a polygon when its centre is, by the even-odd rule. A centre on a left or top
edge is inside, on a right or bottom edge outside. Later shapes cover earlier ones.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon, Shape
from cereals_common.records import NO_LABEL

Integers = NDArray[np.int64]

_GRID = 2.0**20
_CROSSINGS_AT_ONCE = 1 << 18


def rasterise(shapes: Iterable[Shape], region: Region, fill: int = NO_LABEL) -> NDArray[np.uint8]:
    """Paint shapes into an array of a region's class ids, with `fill` where nothing is drawn."""
    labels = np.full(region.size_hw, fill, np.uint8)
    for brush in _masks(shapes, region):
        box = brush.region.shifted(-region.top, -region.left)
        labels[box.slices][brush.inside] = brush.class_id
    return labels


def covered(shapes: Iterable[Shape], region: Region) -> NDArray[np.bool_]:
    """Which pixels of a region lie under any shape, unsure ones included."""
    drawn = np.zeros(region.size_hw, np.bool_)
    for brush in _masks(shapes, region):
        drawn[brush.region.shifted(-region.top, -region.left).slices] |= brush.inside
    return drawn


def clip(shape: Shape, region: Region) -> Brush | None:
    """A shape's pixels within a region, or None where their boxes do not meet."""
    box = bounds(shape).overlap(region)
    if box is None:
        return None
    if isinstance(shape, Polygon):
        return Brush(shape.class_id, box, covered([shape], box))
    own = box.shifted(-shape.region.top, -shape.region.left)
    return Brush(shape.class_id, box, shape.inside[own.slices])


def bounds(shape: Shape) -> Region:
    """The smallest region that holds a shape."""
    if isinstance(shape, Brush):
        return shape.region
    points = np.concatenate(shape.rings)
    (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
    return Region(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))


def successors(lengths: Sequence[int] | Integers) -> Integers:
    """For rings of these lengths laid end to end, the index of each point's next in its ring."""
    ends = np.cumsum(lengths)
    after: Integers = np.arange(1, ends[-1] + 1)
    after[ends - 1] = ends - lengths
    return after


def from_runs(runs: ArrayLike) -> NDArray[np.bool_]:
    """Decode run lengths into a flat mask; runs alternate, and the first is outside."""
    lengths = np.asarray(runs, np.int64)
    inside = np.zeros(len(lengths), np.bool_)
    inside[1::2] = True
    return inside.repeat(lengths)


def to_runs(inside: NDArray[np.bool_]) -> list[int]:
    """Encode a mask, row by row, as the run lengths that `from_runs` decodes."""
    changes = np.flatnonzero(np.diff(inside.ravel(), prepend=False))
    runs: list[int] = np.diff(changes, prepend=0, append=inside.size).tolist()
    return runs


def _masks(shapes: Iterable[Shape], region: Region) -> Iterator[Brush]:
    """Each shape's pixels within a region, in drawing order."""
    polygons: list[Polygon] = []
    for shape in shapes:
        if isinstance(shape, Polygon):
            polygons.append(shape)
        elif brush := clip(shape, region):
            yield from _scan_convert(polygons, region)
            yield brush
            polygons = []
    yield from _scan_convert(polygons, region)


def _scan_convert(polygons: Sequence[Polygon], region: Region) -> Iterator[Brush]:
    """Scan-convert polygons to masks within a region, all at once, which is faster."""
    if not polygons:
        return
    rings = [ring for polygon in polygons for ring in polygon.rings]
    sizes = np.array([sum(map(len, polygon.rings)) for polygon in polygons])
    # Rounded to a millionth of a pixel, so that a shift or a percentage cannot break a tie.
    points = np.rint(np.concatenate(rings) * _GRID) / _GRID - 0.5
    pixels = np.ceil(points).clip((region.left, region.top), (region.right, region.bottom))
    pixels, firsts = pixels.astype(np.int64), sizes.cumsum() - sizes
    # Every edge points down, so that two shapes which share one round it alike.
    own, after = np.arange(len(points)), successors([len(ring) for ring in rings])
    upper = np.where(points[:, 1] < points[after, 1], own, after)
    lower = own + after - upper
    counts = pixels[lower, 1] - pixels[upper, 1]
    if counts.sum() > _CROSSINGS_AT_ONCE and region.size_hw[0] > 1:
        middle = (region.top + region.bottom) // 2
        yield from _scan_convert(polygons, replace(region, bottom=middle))
        yield from _scan_convert(polygons, replace(region, top=middle))
        return

    rows = np.arange(counts.sum()) + (pixels[lower, 1] - counts.cumsum()).repeat(counts)
    (x0, y0), (x1, y1) = points[upper].T.repeat(counts, 1), points[lower].T.repeat(counts, 1)
    columns = np.ceil(x0 + (rows - y0) * (x1 - x0) / (y1 - y0)).astype(np.int64)
    boxes = np.hstack([np.minimum.reduceat(pixels, firsts), np.maximum.reduceat(pixels, firsts)])
    flips = np.add.reduceat(counts, firsts)
    runs = _runs(boxes, flips, rows, columns)
    for polygon, (left, top, right, bottom), end, count in zip(
        polygons, boxes.tolist(), (flips + 1).cumsum().tolist(), flips.tolist(), strict=True
    ):
        if count and left < right:
            inside = from_runs(runs[end - count - 1 : end]).reshape(bottom - top, right - left)
            yield Brush(polygon.class_id, Region(top, left, bottom, right), inside)


def _runs(boxes: Integers, flips: Integers, rows: Integers, columns: Integers) -> Integers:
    """With the boxes' pixels laid end to end, the runs between their starts and their flips."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    ends = areas.cumsum()
    left, top, right, _ = boxes.T.repeat(flips, axis=1)
    within = (rows - top) * (right - left) + columns.clip(left, right) - left
    return np.diff(np.sort(np.concatenate([[0], ends, (ends - areas).repeat(flips) + within])))
