"""Measures on segments: the connected areas of one class, whose pixels may touch at corners."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.outlines import trace_outlines
from cereals_common.geometry.tracing import present_classes
from cereals_common.records import NO_LABEL

SHAPE_PIXELS = 16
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


def count_shapes(labels: NDArray[np.uint8], prelabel: NDArray[np.uint8] | None = None) -> int:
    """How many shapes a region's labels take: its segments of 16 pixels or more, less speckle.

    With the region's rasterised `prelabel`, only the corrected segments count.
    """
    corrected = None if prelabel is None else corrected_pixels(labels, prelabel)
    labels = trace_outlines(labels, corrected)[0]
    if corrected is not None:
        labels = np.where(corrected, labels, np.uint8(NO_LABEL))
    sizes = (np.bincount(numbers[numbers > 0]) for numbers in _segments(labels))
    return sum(int(np.count_nonzero(each >= SHAPE_PIXELS)) for each in sizes)


def corrected_pixels(labels: NDArray[np.uint8], prelabel: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Where labels differ from a pre-label by more than an edge that has moved by one pixel."""
    changed, padded = labels != prelabel, np.pad(prelabel, 1, mode="edge")
    deep = changed.copy()
    for y, x in np.ndindex(3, 3):
        deep &= labels != padded[y : y + labels.shape[0], x : x + labels.shape[1]]
    return changed & cv2.dilate(deep.view(np.uint8), np.ones((3, 3), np.uint8)).astype(np.bool_)


def _segments(labels: NDArray[np.uint8]) -> Iterator[NDArray[np.int32]]:
    """For each class, its segments numbered from 1."""
    for class_id in {*present_classes(labels)} - {NO_LABEL}:
        yield np.asarray(cv2.connectedComponents((labels == class_id).view(np.uint8))[1], np.int32)
