"""Simulated annotators who err: the eye is a little off, and some classes are mixed up."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.records import NO_LABEL

Pixels = NDArray[np.uint8]

_REACH = 2
"""The most pixels by which a point or a vertex is off."""
_MIXED_UP = 0.05
"""The share of answers and shapes that get the class which looks most like theirs."""
_VERTEX_SPACING = 12
_OFFSETS = np.argwhere(np.hypot(*np.ogrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]) <= _REACH)


def look_alikes(labelled: Iterable[tuple[Pixels, Pixels]]) -> Pixels:
    """For each label value, the class with the likest colours in these (RGB, labels) images."""
    counts = np.zeros(256 * 64)
    for pixels, labels in labelled:
        bins = (pixels // 64) @ np.array([16, 4, 1]) + 64 * labels.astype(np.intp)
        counts += np.bincount(bins.ravel(), minlength=len(counts))
    histograms = counts.reshape(256, 64)
    seen = np.flatnonzero(histograms[:NO_LABEL].any(1))
    roots = np.sqrt(histograms[seen] / histograms[seen].sum(1, keepdims=True))
    alike = np.arange(256, dtype=np.uint8)
    alike[seen] = seen[(roots @ roots.T - 2 * np.eye(len(seen))).argmax(1)]
    return alike


def with_mistakes(truth: Pixels, region: Region, alike: Pixels, rng: np.random.Generator) -> Pixels:
    """The labels that someone who errs gives a region, or one pixel, of an image's true labels.

    Offsets are drawn about a vertex apart and blended between, as a polygon's sides would.
    """
    y, x = np.indices(region.size_hw, np.float32)
    nodes = [side // _VERTEX_SPACING + 2 for side in region.size_hw]
    drawn = (rng.choice(_OFFSETS, nodes) - _REACH).astype(np.float32)
    off = cv2.remap(drawn, x / _VERTEX_SPACING, y / _VERTEX_SPACING, cv2.INTER_LINEAR)
    rows = np.rint(y + off[..., 0] + region.top).astype(np.intp).clip(0, truth.shape[0] - 1)
    columns = np.rint(x + off[..., 1] + region.left).astype(np.intp).clip(0, truth.shape[1] - 1)
    seen: Pixels = truth[rows, columns]
    given = seen.copy()
    for class_id in np.unique(seen):
        count, segments = cv2.connectedComponents((seen == class_id).view(np.uint8))
        wrong = np.flatnonzero(rng.random(count - 1) < _MIXED_UP) + 1
        given[np.isin(segments, wrong)] = alike[class_id]
    return given
