"""Estimating a model's scores, with their intervals, from a sample of labels."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

Confusions = Mapping[int, NDArray[Any]]
"""By image id, the labelled area (K, K), by true class and then by predicted class."""
Interval = tuple[float, float]

_RESAMPLES = 400
_WORST_IMAGES = 8
_UNSEEN_MISSES = 0.7


class Breakdown(BaseModel, frozen=True, defer_build=True):
    """Where a model errs on the validation labels."""

    images: int
    """How many it was measured on."""
    iou_intervals: tuple[Interval | None, ...]
    """By class id, the 95% interval of its IoU; None for a class in under two images."""
    confusion: tuple[tuple[int, int, float], ...]
    """A true class, a predicted class and their share of the labelled area, where that is not 0."""
    worst_images: tuple[tuple[int, float], ...]
    """Image ids, with the share of their labels that the model contradicts."""
    resampled: tuple[float, ...] = ()
    """The mIoU on each resample of the images. Models on the same labels get the same resamples."""


@dataclass(frozen=True)
class Estimate:
    """A model's scores on the validation labels; None where they say nothing."""

    miou: float | None
    iou: tuple[float | None, ...]
    """By class id; None for a class that the labels lack."""
    interval: Interval | None
    """Holds the mIoU on the whole pool 19 times in 20. It takes two images or more."""
    breakdown: Breakdown | None = None


def estimate(
    confusions: Confusions, classes: int, drawn: bool = False, occurring: Collection[int] = ()
) -> Estimate:
    """Each class's IoU and their mean, with intervals from resampling the images.

    Labels that were `drawn` have no second opinion, so upper ends allow for misnamed shapes.
    A class that is known to be `occurring`, but is not in the sample, counts as 0 in the lower end.
    """
    ids = sorted(image_id for image_id, each in confusions.items() if each.any())
    if not ids:
        return Estimate(None, (None,) * classes, None)
    stacked, count = np.array([confusions[image_id] for image_id in ids], np.float64), len(ids)
    true, hits = stacked.sum(2), stacked.diagonal(axis1=1, axis2=2)
    unions = true + stacked.sum(1) - hits
    times = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    times[0] = 1
    ious = (times @ hits) / np.where(times @ true, times @ unions, np.nan)
    mious = np.nanmean(ious, axis=1)
    miou, interval = float(mious[0]), None
    hoped = np.fmax(ious[0], _iou_without_swaps(stacked)) if drawn else ious[0]
    by_class = tuple(map(_class_interval, ious.T, hoped, true.T, unions.T))
    if count > 1:
        spread = float(mious.std()) * (count / (count - 1)) ** 0.5
        down = up = _student_95(count - 1) * spread
        present = np.flatnonzero(true.any(0))
        if drawn:  # a rare class is then one or two shapes, whose resamples hardly vary
            rises = [(by_class[at] or (0, 1))[1] - hoped[at] for at in present]
            up = max(up, math.hypot(*rises) / len(present))
        counted = unions.any(0) | np.isin(range(stacked.shape[1]), [*occurring])
        # A sample may hold none of a rare class's misses.
        cautious = float(np.mean((hits.sum(0) / (unions.sum(0) + _UNSEEN_MISSES))[counted]))
        interval = max(0, cautious - down), min(1, float(hoped[present].mean()) + up)
    shares = stacked.sum(0) / stacked.sum()
    breakdown = Breakdown(
        images=count,
        iou_intervals=by_class,
        confusion=tuple((a, b, shares[a, b]) for a, b in np.argwhere(shares).tolist()),
        worst_images=_worst_images(ids, true.sum(1), hits.sum(1)),
        resampled=mious.round(4).tolist(),
    )
    iou = tuple(None if np.isnan(each) else each for each in ious[0].tolist())
    return Estimate(miou, iou, interval, breakdown)


def paired_gain(new: Estimate, old: Estimate) -> float | None:
    """The mean rise in IoU over the classes that two models share, on the same labels."""
    pairs = zip(new.iou, old.iou, strict=False)  # a class may have been added since
    rises = [ours - theirs for ours, theirs in pairs if ours is not None and theirs is not None]
    return sum(rises) / len(rises) if rises else None


def gain_error(new: Estimate, old: Estimate) -> float:
    """The standard error of `paired_gain`; 0 where it is unknown."""
    ours, theirs = new.breakdown, old.breakdown
    if not (ours and theirs and ours.images == theirs.images > 1):
        return 0
    return float(np.subtract(ours.resampled, theirs.resampled).std() / (1 - 1 / ours.images) ** 0.5)


def wilson(share: Any, slack: Any) -> tuple[Any, Any]:
    """Wilson's interval for a share, or an array of them; `slack` is z² over the sample's size."""
    reach = np.sqrt(slack * share * (1 - share) + slack**2 / 4)
    low, high = (np.clip((share + slack / 2 + x) / (1 + slack), 0, 1) for x in (-reach, reach))
    return low, high


def _iou_without_swaps(stacked: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each class's IoU, if the model is right wherever it only names an area differently.

    That is where, in one image of (images, K, K), most of a labelled class is predicted as
    another, and is over a quarter of that prediction.
    """
    true, predicted = stacked.sum(2), stacked.sum(1)
    matched = stacked > np.maximum(true[:, :, None] / 2, predicted[:, None, :] / 4)
    moved = (stacked * matched).sum(0) * (1 - np.eye(stacked.shape[1]))
    hits = stacked.sum(0).diagonal() + moved.sum(0)
    unions = true.sum(0) + moved.sum(0) - moved.sum(1) + predicted.sum(0) - hits
    ious: NDArray[np.float64] = hits / np.where(unions > 0, unions, np.nan)
    return ious


def _class_interval(
    ious: NDArray[np.float64], hoped: float, true: NDArray[np.float64], unions: NDArray[np.float64]
) -> Interval | None:
    """Wilson's interval of a class's IoU, for a sample as small as its resampled `ious` imply."""
    if (images := int(np.count_nonzero(true))) < 2:
        return None
    iou, variance = ious[0], np.nanvar(ious) * images / (images - 1)
    rarity = max(variance / (iou * (1 - iou)) if 0 < iou < 1 else 1 / images, 1 / unions.sum())
    slack = _student_95(images - 1) ** 2 * rarity
    return float(wilson(iou, slack)[0]), float(wilson(hoped, slack)[1])


def _worst_images(
    ids: list[int], labelled: NDArray[np.float64], right: NDArray[np.float64]
) -> tuple[tuple[int, float], ...]:
    """The images with the largest share wrong, where one with few labels has to be worse."""
    wrong = labelled - right
    order = np.argsort(-wrong / (labelled + np.median(labelled) / 2), kind="stable")
    return tuple(
        (ids[at], wrong[at] / labelled[at]) for at in order[:_WORST_IMAGES] if wrong[at] > 1e-9
    )


def _student_95(freedom: int) -> float:
    """The two-sided 95% point of Student's t, to within 3%."""
    return 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**4
