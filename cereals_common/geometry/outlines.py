"""The outlines of a region's labels, simplified to a pixel: what a drawing is priced by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.tracing import present_classes

Labels = NDArray[np.uint8]
Points = NDArray[np.int32]
NO_POINTS: Points = np.empty((0, 2), np.int32)

_FEWEST_POINTS = 8
"""On an outline that has vertices; a square of 3 pixels a side has 8."""
_SPECK_POINTS = 10
"""An outline with fewer is a speck's; a line of 6 pixels has 10."""
_NOISY = 0.28
"""Labels are noise when this share of the pairs of neighbouring pixels differ."""
_WINDOWS = (3, 5, 9, 17, 33)
_SETTLED = 0.8
"""Smoothing stops when the next window would keep this share of the vertices."""


@dataclass(frozen=True, slots=True, eq=False)
class Outline:
    """The outer edge of one connected piece of a class, as (n, 2) xy pixels of the array."""

    class_id: int
    points: Points
    vertices: Points
    """Those of the points that Douglas-Peucker keeps, at a tolerance of one pixel."""

    @property
    def is_speck(self) -> bool:
        return len(self.points) < _SPECK_POINTS

    @property
    def pixels(self) -> float:
        """How many pixels lie on or within the outline, by Pick's theorem."""
        return cv2.contourArea(self.points) + len(self.points) / 2 + 1


def trace_outlines(labels: Labels, within: NDArray[np.bool_] | None = None) -> list[Outline]:
    """The outline of each piece of the labels, unsure ones too, after smoothing away any speckle.

    Specks roughen the edges that they touch, so leaving them out would not be enough. The smoothing
    grows for as long as it still removes many vertices. Only pixels `within` are outlined.
    """
    if not _is_noise(labels) and not _is_speckled(outlines := _trace(labels, within), labels.size):
        return outlines
    best, fewest = list[Outline](), math.inf
    for window in _WINDOWS:
        labels = _majority_filter(labels, window)
        outlines = _trace(labels, within)
        count = sum(len(outline.vertices) + outline.is_speck for outline in outlines)
        if count >= _SETTLED * fewest:
            break
        best, fewest = outlines, count
    return best


def _is_noise(labels: Labels) -> bool:
    across, down = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    return bool(np.count_nonzero(across) + np.count_nonzero(down) > 2 * _NOISY * labels.size)


def _is_speckled(outlines: Sequence[Outline], pixels: int) -> bool:
    """Whether specks are dense, or outnumber the other pieces' vertices.

    Honest masks have specks too: these limits lie just above those of masks of road cracks.
    """
    specks = [outline.points for outline in outlines if outline.is_speck]
    if len(specks) <= 5:
        return False
    speckle = sum(1 + cv2.contourArea(points) for points in specks)
    vertices = sum(len(outline.vertices) for outline in outlines if not outline.is_speck)
    return speckle > min(0.06 * pixels, max(1.5 * vertices, 0.005 * pixels))


def _trace(labels: Labels, within: NDArray[np.bool_] | None) -> list[Outline]:
    outlines = []
    for class_id in present_classes(labels):
        inside = labels == class_id if within is None else (labels == class_id) & within
        left, top, width, height = cv2.boundingRect(pixels := inside.view(np.uint8))
        if not width:
            continue
        box = pixels[top : top + height, left : left + width]
        contours, tree = cv2.findContours(
            box, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE, offset=(left, top)
        )
        for contour, parent in zip(contours, tree[0, :, 3].tolist(), strict=True):
            if parent < 0:  # a hole is paid as the piece that fills it
                points = np.asarray(contour, np.int32).reshape(-1, 2)
                outlines.append(Outline(class_id, points, _simplify(points)))
    return outlines


def _simplify(points: Points) -> Points:
    if len(points) < _FEWEST_POINTS:
        return NO_POINTS
    return np.asarray(cv2.approxPolyDP(points, 1, closed=True), np.int32).reshape(-1, 2)


def _majority_filter(labels: Labels, window: int) -> Labels:
    """Give each pixel the commonest label of the square around it."""
    winners, most = labels.copy(), np.zeros(labels.shape, np.uint16)
    for class_id in present_classes(labels):
        inside = (labels == class_id).view(np.uint8)
        votes = cv2.boxFilter(inside, cv2.CV_16U, (window, window), normalize=False)
        np.putmask(winners, votes > most, class_id)
        np.maximum(most, votes, out=most)
    return winners
