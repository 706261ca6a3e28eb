"""From pixels to shapes that give the same pixels again."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.raster import successors
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush
from cereals_common.records import NO_LABEL


def brushes(labels: NDArray[np.uint8], top: int = 0, left: int = 0) -> list[Brush]:
    """One brush for each class present, for labels whose corner is at (left, top)."""
    present = np.flatnonzero(cv2.calcHist([labels], [0], None, [NO_LABEL], [0, NO_LABEL]))
    found = (tight_brush(class_id, labels == class_id) for class_id in present.tolist())
    return [brush.shifted(top, left) for brush in found if brush]


def tight_brush(class_id: int, inside: NDArray[np.bool_]) -> Brush | None:
    """A mask cropped to its bounding box, as a brush, or None if the mask is empty."""
    left, top, width, height = cv2.boundingRect(inside.view(np.uint8))
    box = Region(top, left, top + height, left + width)
    return Brush(class_id, box, inside[box.slices].copy()) if width else None


def corners(rings: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """The rings' points, less repeats and those on a straight line between their neighbours."""
    points = np.concatenate(rings)
    lengths = np.array([len(ring) for ring in rings])
    steps = points[successors(lengths)] - points
    moves = (steps[:, 0] != 0) | (steps[:, 1] != 0)
    lengths = np.add.reduceat(moves, lengths.cumsum() - lengths, dtype=np.int64)
    points, steps = points[moves], steps[moves]
    if not len(points):
        return np.empty((0, 2))
    after = successors(lengths[lengths > 0])
    (ax, ay), (bx, by) = steps.T, steps[after].T
    turns = np.empty(len(points), np.bool_)
    turns[after] = np.abs(ax * by - ay * bx) > 1e-4 * np.hypot(ax + bx, ay + by)
    turns[after] |= ax * bx + ay * by < 0
    return np.compress(turns, points, axis=0)
