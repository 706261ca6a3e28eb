"""Measures on segments: the connected areas of one class, whose pixels may touch at corners."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.tracing import present_classes
from cereals_common.records import NO_LABEL

SIZES = (0.001, 0.005, 0.02, 0.1, 1.0)
"""The upper end of each band of segment sizes, as a share of the image."""


def errors_by_size(
    truth: NDArray[np.uint8],
    wrong: NDArray[np.bool_],
    judged: NDArray[np.bool_] | None = None,
    image_pixels: int | None = None,
) -> NDArray[np.int64]:
    """Count judged pixels, and wrong ones, by the size of their true segment: (2, bands).

    Give `image_pixels` when the arrays show only a part of the image.
    """
    bands = np.zeros(truth.shape, np.intp)
    for numbers in _segments(truth):
        shares = np.bincount(numbers.ravel()) / (image_pixels or truth.size)
        shares[0] = 0
        bands += np.searchsorted(SIZES, shares)[numbers]
    known = truth != NO_LABEL if judged is None else (truth != NO_LABEL) & judged
    return np.stack([np.bincount(bands[at], minlength=len(SIZES)) for at in (known, known & wrong)])


def count_segments(labels: NDArray[np.uint8]) -> int:
    return sum(int(numbers.max()) for numbers in _segments(labels))


def _segments(labels: NDArray[np.uint8]) -> Iterator[NDArray[np.int32]]:
    """For each class, its segments numbered from 1."""
    for class_id in {*present_classes(labels)} - {NO_LABEL}:
        yield np.asarray(cv2.connectedComponents((labels == class_id).view(np.uint8))[1], np.int32)
