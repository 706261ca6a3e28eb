"""Marking labellings of one task, by class, against a known answer or against each other."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from cereals_common.records import NO_LABEL

Labels = Sequence[NDArray[np.uint8]]
"""A task's class ids: an array for each region, or a 1x1 array for each question."""

_FEWEST_PIXELS = 16
# How often a careful person gets a class wrong in a region, and at a point, where edges mislead.
_USUAL_IN_REGIONS, _USUAL_AT_POINTS = 0.06, 0.15
_SAME_RESULT, _DEAR, _FEWEST_CLICKS = 0.95, 1.5, 8


@dataclass(frozen=True)
class Mark:
    """How one labelling compares with a reference. Each class of each region counts once."""

    judged: int
    wrong: int
    """Classes of which most is missed or, if there are more of those, is not really there."""
    usual: float
    """How many a careful person would get wrong, on average."""
    agreement: float
    """The mean share of a class that was found, from 0 to 1."""

    @property
    def is_bad(self) -> bool:
        """Whether the labelling is too wrong to learn from."""
        return self.wrong > 2.5 * self.usual


@dataclass(frozen=True)
class Opinion:
    """One labelling of a task that was labelled more than once."""

    id: int
    vendor_id: int
    annotator: str
    labels: Labels
    clicks: int = 0
    votes: bool = True
    """False for work that was rejected or withdrawn, which is marked but marks nobody."""
    trusted: bool = False


@dataclass(frozen=True)
class Judgement:
    """What the other labellings of a task say about one."""

    mark: Mark | None
    independent: bool = True
    """Whether anyone but the same vendor stands behind the mark."""
    disputed: bool = False
    """It differs from another, and nothing shows which of them is wrong."""
    overpriced: bool | None = None
    """Whether it took far more clicks than another vendor for the same labels; None if unknown."""


def found_near(
    truth: NDArray[np.uint8], drawn: NDArray[np.uint8], tolerance: int
) -> NDArray[np.bool_]:
    """For each pixel of `truth`, whether `drawn` has its class within `tolerance` pixels."""
    import cv2  # here, so that `cereals status` does not wait for it

    reach, found = np.ones((2 * tolerance + 1,) * 2, np.uint8), np.zeros(truth.shape, np.bool_)
    for class_id in _classes(truth, 1):
        found |= (truth == class_id) & (cv2.dilate((drawn == class_id).view(np.uint8), reach) > 0)
    return found


def count_classes(labels: Labels) -> int:
    """Count what a labelling can be marked on: each region's classes, or its sure answers."""
    return sum(len(_classes(part, min(_FEWEST_PIXELS, part.size))) for part in labels)


def unsure_share(labels: Labels) -> float:
    """The mean share of a region, or of the answers, that is "unsure"."""
    return sum(np.count_nonzero(part == NO_LABEL) / part.size for part in labels) / max(
        len(labels), 1
    )


def mark(labels: Labels, reference: Labels, tolerance: int) -> Mark | None:
    """Mark a labelling against a reference, or return None if they have nothing to compare.

    "Unsure" misses a class, unless it covers the whole region.
    """
    shares: list[float] = []
    wrong, usual = 0, 0.0
    for drawn, truth in zip(labels, reference, strict=True):
        if drawn.min() == NO_LABEL:
            continue
        found = _shares_found(truth, drawn, tolerance)
        real = _shares_found(np.where(truth == NO_LABEL, truth, drawn), truth, tolerance)
        missed, invented = (sum(share < 0.5 for share in each) for each in (found, real))
        shares += found
        wrong += min(max(missed, invented), len(found))
        usual += len(found) * (_USUAL_AT_POINTS if truth.size == 1 else _USUAL_IN_REGIONS)
    return Mark(len(shares), wrong, usual, float(np.mean(shares))) if shares else None


def judge(opinions: Sequence[Opinion], tolerance: int) -> dict[int, Judgement]:
    """Judge each labelling of a task by the others, and return the judgements by id.

    A labelling is marked against one that the owner trusts, or else where two others agree, or
    else against one that it matches. So nobody is marked wrong on one stranger's word.
    """
    marks, differing, overpriced = {}, {}, {}
    for own in opinions:
        others = [o for o in opinions if o.votes and o is not own]
        compared = [(o, m) for o in others if (m := mark(own.labels, o.labels, tolerance))]
        marks[own.id] = _best_mark(own, compared, tolerance)
        differing[own.id] = [o.id for o, m in compared if m.wrong > m.usual]
        rivals = (other for other, _ in compared if other.vendor_id != own.vendor_id)
        if prices := [o.clicks for o in rivals if _comparable(own, o, tolerance)]:
            overpriced[own.id] = own.clicks > _DEAR * min(prices) + 2
    at_fault = {id_ for id_, found in marks.items() if found.mark and found.mark.wrong}
    return {
        own.id: Judgement(None, disputed=True)
        if own.votes
        and not any(o.trusted for o in opinions)
        and own.id not in at_fault
        and set(differing[own.id]) - at_fault
        else Judgement(marks[own.id].mark, marks[own.id].independent, False, overpriced.get(own.id))
        for own in opinions
    }


def _best_mark(own: Opinion, compared: Sequence[tuple[Opinion, Mark]], tolerance: int) -> Judgement:
    """Mark a labelling against the best reference that the others give."""
    if own.trusted:
        return Judgement(None)
    for other, found in compared:
        if other.trusted:
            return Judgement(found)
    options = [
        (mark(own.labels, _consensus(one.labels, two.labels), tolerance), (one, two))
        for (one, _), (two, _) in combinations(compared, 2)
        if _voice(one, own) != _voice(two, own)
    ]
    matched = [(found, (other,)) for other, found in compared if found.wrong <= found.usual]
    judgements = [
        Judgement(found, any(other.vendor_id != own.vendor_id for other in by))
        for found, by in (*options, *matched)
        if found
    ]
    return max(
        judgements,
        key=lambda each: (each.independent, each.mark and each.mark.judged),
        default=Judgement(None),
    )


def _comparable(one: Opinion, two: Opinion, tolerance: int) -> bool:
    """Whether two labellings give the same labels, and had enough to draw for price to differ.

    Each must have what the other has, so that finding more objects is not taken for padding.
    """
    if not min(one.clicks, two.clicks) or max(one.clicks, two.clicks) <= _FEWEST_CLICKS:
        return False
    both_ways = mark(one.labels, two.labels, tolerance), mark(two.labels, one.labels, tolerance)
    return all(found and found.agreement >= _SAME_RESULT for found in both_ways)


def _voice(other: Opinion, judged: Opinion) -> Hashable:
    """Identify who speaks in `other`; it takes two voices to outvote `judged`.

    Another vendor is one voice, whatever annotators it names. Each colleague is one, and so is
    each time that the annotator contradicts themselves.
    """
    if other.vendor_id != judged.vendor_id:
        return "vendor", other.vendor_id
    return ("self", other.id) if other.annotator == judged.annotator else other.annotator


def _consensus(one: Labels, two: Labels) -> Labels:
    """The labels on which two labellings agree, with no label elsewhere."""
    return [np.where(a == b, a, np.uint8(NO_LABEL)) for a, b in zip(one, two, strict=True)]


def _shares_found(
    truth: NDArray[np.uint8], drawn: NDArray[np.uint8], tolerance: int
) -> list[float]:
    """For each class of `truth` that is more than a speck, the share of it that `drawn` has."""
    if truth.size == 1:
        return [] if truth.item() == NO_LABEL else [float(truth.item() == drawn.item())]
    # What lies along the border may belong just outside the region.
    inner = tuple(slice(by := min(tolerance, side // 4), side - by) for side in truth.shape)
    found, truth = found_near(truth, drawn, tolerance)[inner], truth[inner]
    classes = _classes(truth, min(_FEWEST_PIXELS, truth.size))
    return [float(found[truth == class_id].mean()) for class_id in classes]


def _classes(labels: NDArray[np.uint8], fewest_pixels: int) -> list[int]:
    counts = np.bincount(labels.ravel())[:NO_LABEL]
    return [int(class_id) for class_id in np.flatnonzero(counts >= fewest_pixels)]
