"""Comparing labels with out-of-sample probabilities, segment by segment and class by class."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from math import ceil, sqrt

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.quality.findings import Finding, Inspection, Kind, Opinion
from cereals_common.records import NO_LABEL, Answer, Patch, PoolImage

Probabilities = NDArray[np.float32]
Numbers = NDArray[np.intp]

_STEP, _SMALL_REGION, _MOST_POINTS = 4, 2**15, 2**15
_FLOOR = 1e-3
"""Added to probabilities, so that no one point decides."""
_SEGMENT_POWER, _ANSWERS_POWER = 1 / 3, 3 / 4
"""How evidence grows with the points: neighbours err together, and answers mostly do not."""
_MISSED_WEIGHT = 2
"""For a class that the submission has nowhere."""
_WRONG_SEGMENT, _WRONG_ANSWERS = 25, 6.5
"""The evidence that a few in a hundred of CamVid's unspoilt submissions reach."""
_WHOLE_CLASS = 0.75
_MOST_FINDINGS = 5


@dataclass(frozen=True)
class Grid:
    """A region's labels at evenly spaced points, or one answer as a grid of one point."""

    image: PoolImage
    region: Region
    labels: NDArray[np.uint8]

    @classmethod
    def all_of(cls, patches: Iterable[Patch] = (), answers: Iterable[Answer] = ()) -> list["Grid"]:
        """The grids of one submission's patches and answers."""
        drawn = [cls(p.image, p.region, p.labels[np.ix_(*_axes(p.region))]) for p in patches]
        return drawn + [
            cls(a.image, Region(a.y, a.x, a.y + 1, a.x + 1), np.full((1, 1), a.class_id, np.uint8))
            for a in answers
        ]

    @property
    def is_answer(self) -> bool:
        return self.region.pixels == 1

    def points_yx(self) -> NDArray[np.intp]:
        """The pixels (h × w, 2) of the image at which its points lie, row by row."""
        y, x = np.meshgrid(*_axes(self.region), indexing="ij")
        return np.column_stack([y.ravel() + self.region.top, x.ravel() + self.region.left])

    def box_of(self, inside: NDArray[np.bool_]) -> Region:
        """The pixels of the image around some of its points (h, w)."""
        left, top, width, height = cv2.boundingRect(inside.view(np.uint8))
        corners = np.array([(top, left), (top + height, left + width)])
        box = Region(*(corners * self.region.size_hw // self.labels.shape).ravel().tolist())
        return box.shifted(self.region.top, self.region.left)


def inspect(grids: Sequence[Grid], probabilities: Sequence[Probabilities]) -> Inspection:
    """Find where one submission's grids are contradicted by a model's probabilities (h, w, K)."""
    predicted = [each.argmax(-1).astype(np.uint8) for each in probabilities]
    if all(grid.is_answer for grid in grids):
        found = _doubted_answers(grids, probabilities)
    else:
        drawn = np.bincount(np.concatenate([grid.labels.ravel() for grid in grids]), minlength=256)
        parts = zip(grids, probabilities, predicted, strict=True)
        found = chain.from_iterable(_doubted_segments(*part, drawn) for part in parts)
    best: dict[tuple[int, int], Finding] = {}
    for each in sorted(found, key=lambda each: -each.suspicion):
        best.setdefault((each.given, each.predicted), each)
    pairs = zip(grids, predicted, strict=True)
    predictions = [Opinion.of(grid.image.id, grid.region, own) for grid, own in pairs]
    return Inspection([*best.values()][:_MOST_FINDINGS], predictions)


def _doubted_segments(
    grid: Grid, probabilities: Probabilities, predicted: NDArray[np.uint8], drawn: Numbers
) -> Iterator[Finding]:
    """For each class, the segment of the prediction that the labels contradict most.

    A boundary that is a little off spoils only the rim of a segment, and so does not count.
    `drawn` counts the whole submission's points by class.
    """
    known, surprise = grid.labels != NO_LABEL, _surprise(grid.labels, probabilities)
    for class_id in np.unique(predicted[known]).tolist():
        inside = known & (predicted == class_id)
        segments = cv2.connectedComponents(inside.view(np.uint8))[1]
        numbers, differs = segments[inside] - 1, grid.labels[inside] != class_id
        sizes = np.bincount(numbers)
        evidence = np.bincount(numbers, surprise[inside]) / sizes * sizes**_SEGMENT_POWER
        evidence *= np.bincount(numbers, differs) > sizes / 2
        if evidence[worst := evidence.argmax()] > 0:
            within = np.bincount(grid.labels[inside][differs & (numbers == worst)])
            given, missed = int(within.argmax()), not drawn[class_id]
            kind: Kind = "missed" if missed else "segment"
            yield Finding(
                "class" if within[given] >= _WHOLE_CLASS * drawn[given] else kind,
                given,
                class_id,
                grid.image.id,
                grid.box_of(segments == worst + 1),
                _suspicion(evidence[worst] * (_MISSED_WEIGHT if missed else 1), _WRONG_SEGMENT),
            )


def _doubted_answers(
    grids: Sequence[Grid], probabilities: Sequence[Probabilities]
) -> Iterator[Finding]:
    """For each class on a sheet, its least likely answer, alone or with the class's others."""
    labels = np.array([grid.labels.item() for grid in grids], np.uint8)
    for given in np.unique(labels[labels != NO_LABEL]).tolist():
        rows: list[int] = np.flatnonzero(labels == given).tolist()
        own = np.stack([probabilities[row][0, 0] for row in rows])
        surprise = _surprise(labels[rows], own) * (own.argmax(1) != given).any()
        if evidence := max(surprise.max(), surprise.mean() * len(rows) ** _ANSWERS_POWER):
            worst = int(np.where(own.argmax(1) == given, -1, surprise).argmax())
            grid, suspicion = grids[rows[worst]], _suspicion(evidence, _WRONG_ANSWERS)
            predicted = int(own[worst].argmax())
            yield Finding("answer", given, predicted, grid.image.id, grid.region, suspicion)


def _surprise(labels: NDArray[np.uint8], probabilities: Probabilities) -> Probabilities:
    """Each label's cross-entropy, which means nothing where there is no label."""
    ids = np.where(labels == NO_LABEL, 0, labels)[..., None]
    surprise: Probabilities = -np.log(np.take_along_axis(probabilities, ids, -1)[..., 0] + _FLOOR)
    return surprise


def _suspicion(evidence: float, looks_wrong: float) -> float:
    """Scale evidence from 0 to 1, so that a half is where labels begin to look wrong."""
    return float(evidence / (evidence + looks_wrong))


def _axes(region: Region) -> list[Numbers]:
    """The rows and the columns of a region's grid, from its corner."""
    step = _STEP if region.pixels <= _SMALL_REGION else 2 * _STEP
    step = max(step, ceil(sqrt(region.pixels / _MOST_POINTS)))
    counts = [ceil(side / step) for side in region.size_hw]
    sides = zip(region.size_hw, counts, strict=True)
    return [(2 * np.arange(count) + 1) * side // (2 * count) for side, count in sides]
