"""From pixels to shapes that give the same pixels again."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush
from cereals_common.records import NO_LABEL


def present_classes(labels: NDArray[np.uint8]) -> list[int]:
    """The distinct values of an array of labels, in order, `NO_LABEL` included."""
    present: list[int] = np.flatnonzero(cv2.calcHist([labels], [0], None, [256], [0, 256])).tolist()
    return present


def brushes(labels: NDArray[np.uint8], top: int = 0, left: int = 0) -> list[Brush]:
    """One brush for each class present, for labels whose corner is at (left, top)."""
    found = (tight_brush(n, labels == n) for n in present_classes(labels) if n != NO_LABEL)
    return [brush.shifted(top, left) for brush in found if brush]


def tight_brush(class_id: int, inside: NDArray[np.bool_]) -> Brush | None:
    """A mask cropped to its bounding box, as a brush, or None if the mask is empty."""
    left, top, width, height = cv2.boundingRect(inside.view(np.uint8))
    box = Region(top, left, top + height, left + width)
    return Brush(class_id, box, inside[box.slices].copy()) if width else None
