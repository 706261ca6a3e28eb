"""What a drawing costs: the one place where shapes become a region's labels and clicks.

Polygons cost their vertices inside the region, one for each change of label along its border, and
its four corners. So a polygon that follows the border costs the same as one that overshoots it.
Brushes cost the vertices of their simplified outlines. A whole image pays for no border.
"""

from collections.abc import Sequence
from itertools import compress

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon, Shape
from cereals_common.geometry.tracing import brushes, corners
from cereals_common.records import NO_LABEL, Patch, PoolImage

CORNER_CLICKS = 4
SLIVER_CLICKS = 3
_FEWEST_CONTOUR_POINTS = 8
_NO_POINTS: NDArray[np.float64] = np.empty((0, 2))


def make_patch(
    image: PoolImage,
    region: Region,
    shapes: Sequence[Shape],
    fill: int = NO_LABEL,
    prelabel: Sequence[Shape] = (),
) -> Patch:
    """Clip, rasterise and price checked shapes, which are in the image's frame.

    What `prelabel` already held is free. A corrected pre-label says nothing of the cost of drawing
    from scratch, so its patch has no vertices.
    """
    labels = rasterise(shapes, region, fill)
    given = rasterise(prelabel, region, fill) if prelabel else None
    if given is not None and np.array_equal(labels, given):
        return Patch.of(image, region, labels)

    whole = region == Region.whole(image.size_hw)
    polygons = any(isinstance(shape, Polygon) for shape in shapes)
    drawn = _drawn_vertices(shapes, region, whole)
    traced, slivers = _NO_POINTS, 0
    if any(isinstance(shape, Brush) for shape in shapes):
        painted = _painted(shapes, region) if polygons or fill != NO_LABEL else labels
        if given is not None:
            painted = np.where(labels == given, np.uint8(NO_LABEL), painted)
        traced, slivers = _traced_vertices(painted, region, image.size_hw)
    free = traced if whole else traced[region.contains(traced, 1)]
    if given is not None:
        drawn = drawn[~np.isin(_keys(drawn), _keys(_drawn_vertices(prelabel, region, whole)))]

    if polygons and not whole:
        changes = _border_changes(labels)
        forced = changes if given is None else changes & ~_border_changes(given)
        clicks = len(drawn) + len(free) + int(forced.sum()) + CORNER_CLICKS * (given is None)
    else:
        clicks = len(drawn) + len(traced) + slivers
    if given is not None:
        return Patch.of(image, region, labels, max(clicks, 1))
    if not (whole and clicks):
        clicks = max(clicks, CORNER_CLICKS)
    return Patch.of(image, region, labels, clicks, np.concatenate([drawn, free], dtype=np.float32))


def _drawn_vertices(shapes: Sequence[Shape], region: Region, whole: bool) -> NDArray[np.float64]:
    rings = [ring for shape in shapes if isinstance(shape, Polygon) for ring in shape.rings]
    if rings:  # one with no vertex in the region is a backdrop, or lies elsewhere
        starts = np.cumsum([0, *map(len, rings[:-1])])
        near = np.logical_or.reduceat(region.contains(np.concatenate(rings)), starts)
        rings = [*compress(rings, near)]
    points = corners(rings) if rings else _NO_POINTS
    if whole:
        return points.clip(0.5, (region.right - 0.5, region.bottom - 0.5))
    # Beyond the outermost pixel centres, a vertex is one of those that the border forces.
    return points[region.contains(points, 0.5)]


def _keys(points: NDArray[np.float64]) -> NDArray[np.complex128]:
    """A comparable number for each point, rounded so as to survive a tool's own rounding."""
    return np.rint(points * 16).view(np.complex128).ravel()


def _painted(shapes: Sequence[Shape], region: Region) -> NDArray[np.uint8]:
    """The labels that brushes leave showing."""
    return rasterise(
        (s if isinstance(s, Brush) else Polygon(NO_LABEL, s.rings) for s in shapes), region
    )


def _traced_vertices(
    labels: NDArray[np.uint8], region: Region, size_hw: tuple[int, int]
) -> tuple[NDArray[np.float64], int]:
    """The vertices of each class's simplified outer contours, and the extra clicks for slivers."""
    found, slivers = [_NO_POINTS], 0
    for brush in brushes(labels, region.top, region.left):
        contours, hierarchy = cv2.findContours(
            brush.inside.view(np.uint8),
            cv2.RETR_CCOMP,
            cv2.CHAIN_APPROX_NONE,
            offset=(brush.region.left, brush.region.top),
        )
        for contour, parent in zip(contours, hierarchy[0, :, 3].tolist(), strict=True):
            if parent >= 0:
                continue
            count = 0
            if len(contour) >= _FEWEST_CONTOUR_POINTS:
                found.append(cv2.approxPolyDP(contour, 1, closed=True)[:, 0].astype(float) + 0.5)
                count = len(found[-1])
            if count < SLIVER_CLICKS and _is_cut(cv2.boundingRect(contour), region, size_hw):
                slivers += SLIVER_CLICKS - count
    return np.concatenate(found), slivers


def _is_cut(box_xywh: Sequence[int], region: Region, size_hw: tuple[int, int]) -> bool:
    """Whether a box touches a side of the region that the image goes on beyond."""
    left, top, width, height = box_xywh
    return (
        0 < top == region.top
        or 0 < left == region.left
        or top + height == region.bottom < size_hw[0]
        or left + width == region.right < size_hw[1]
    )


def _border_changes(labels: NDArray[np.uint8]) -> NDArray[np.bool_]:
    ring = np.concatenate([labels[0], labels[:, -1], labels[-1, ::-1], labels[::-1, 0]])
    changes: NDArray[np.bool_] = ring[1:] != ring[:-1]
    return changes
