"""Estimating a model's mIoU from a sample of labels, and choosing the points to ask about."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cereals_common.records import NO_LABEL, Answer

Confusions = Mapping[int, NDArray[Any]]
"""By image id, the labelled area (K, K), by true class and then by predicted class."""

_RESAMPLES = 400
_RARITY = 0.5
"""At 1, every predicted class gets as many points; but a rare one's misses hide in the others."""
_EDGE_SHARE, _EDGE_RATE = 0.25, 2


@dataclass(frozen=True)
class Estimate:
    """A model's scores on the validation labels; None where they say nothing."""

    miou: float | None
    iou: tuple[float | None, ...]
    """By class id; None for a class that the labels lack."""
    interval: tuple[float, float] | None
    """Holds the mIoU on the whole pool 19 times in 20. It takes two images or more."""


def estimate(confusions: Confusions, classes: int) -> Estimate:
    """Each class's IoU and their mean, with an interval from resampling the images."""
    stacked = np.array([each for each in confusions.values() if each.any()], np.float64)
    if not len(stacked):
        return Estimate(None, (None,) * classes, None)
    true, hits = stacked.sum(2), stacked.diagonal(axis1=1, axis2=2)
    unions = true + stacked.sum(1) - hits

    def ious(times: NDArray[np.int64]) -> NDArray[np.float64]:
        found: NDArray[np.float64] = (times @ hits) / np.where(times @ true, times @ unions, np.nan)
        return found

    count = len(stacked)
    iou, interval = ious(np.ones(count, np.int64)), None
    miou = float(np.nanmean(iou))
    if count > 1:
        times = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
        spread = float(np.nanmean(ious(times), axis=1).std()) * (count / (count - 1)) ** 0.5
        margin = _student_95(count - 1) * spread
        # With one more miss in each class, since a sample may hold none of a rare one's.
        cautious = float(np.mean((hits.sum(0) / (unions.sum(0) + 1))[true.sum(0) > 0]))
        interval = max(0, cautious - margin), min(1, miou + margin)
    return Estimate(miou, tuple(None if np.isnan(x) else x for x in iou.tolist()), interval)


def paired_gain(new: Estimate, old: Estimate) -> float | None:
    """The mean rise in IoU over the classes that two models share, on the same labels."""
    pairs = zip(new.iou, old.iou, strict=False)  # a class may have been added since
    rises = [ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None]
    return sum(rises) / len(rises) if rises else None


def point_confusions(
    answers: Iterable[Answer], predicted: Iterable[int], classes: int
) -> Confusions:
    """Weigh each validation answer against the class predicted there, leaving out the unsure."""
    found: dict[int, NDArray[np.float64]] = {}
    for answer, guess in zip(answers, predicted, strict=True):
        if answer.class_id < classes and guess != NO_LABEL:
            counts = found.setdefault(answer.image.id, np.zeros((classes, classes)))
            counts[answer.class_id, guess] += answer.weight
    return found


def stratified_sample(
    predicted: NDArray[np.intp],
    edge: NDArray[np.float32],
    areas: NDArray[np.float64],
    count: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Choose cells to validate on, more of rare classes and of edges; returns them with weights.

    Each cell has a predicted class and a edge strength, and stands for an area. The weights undo
    the uneven odds and average 1, so samples that were drawn with different models can be pooled,
    and serve every later one (Stehman, 2014).
    """
    shares = areas / areas.sum()
    near_edge = edge > np.quantile(edge, 1 - _EDGE_SHARE)
    rates = np.bincount(predicted, shares)[predicted] ** -_RARITY * np.where(
        near_edge, _EDGE_RATE, 1
    )
    odds = shares * rates / (shares @ rates)
    # Even steps through the strata in turn give each its due, which independent draws would not.
    order = np.lexsort((rng.random(len(odds)), near_edge, predicted))
    steps = (np.arange(count) + rng.random()) / count
    drawn = order[odds[order].cumsum().searchsorted(steps).clip(max=len(order) - 1)]
    cells, times = np.unique(drawn, return_counts=True)
    shuffled = rng.permutation(len(cells))  # any part that is answered is a fair sample too
    return cells[shuffled], (times * shares[cells] / odds[cells])[shuffled]


def _student_95(freedom: int) -> float:
    """The two-sided 95% point of Student's t, to within 3%."""
    return 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**4
