"""Forecasting what more labels would add to the mIoU, from the learning curve so far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FARTHEST = 4
"""The most times that a forecast may multiply the labels."""

_FEWEST_POINTS, _LEAST_SPAN, _MOST_SPAN, _LEAST_STEP = 4, 2.5, 12, 1.15
_EXPONENTS = np.array([0.2, 0.35, 0.5, 0.7, 1.0])[:, None, None]
_GAINS = np.geomspace(0.001, 0.25, 48)[:, None]
_USUAL_GAIN, _GAIN_SPREAD = 0.02, 1.0
"""The log-normal prior of what a doubling adds."""
_FREEDOM = 6
_WORTH_BUYING, _WORTH_TRYING = 0.01, 0.03
"""The likely gain of a doubling, or else its highest, at which more labels are advised."""
_FIT_NOISE = 0.008
"""How far two fits on the same labels lie from their mean, as a standard deviation."""
_WEAK_IOU, _JUMP_CHANCE, _MEAN_JUMP = 0.3, 0.25, 0.2
"""A class under this IoU has this chance in each doubling of rising at once, by about so much."""
_QUANTILES = 0.05, 0.5, 0.95
_NORMAL = np.sort(np.random.default_rng(0).standard_normal(4096))[16::32]


class ScoredModel(NamedTuple):
    """A model, with a score that is comparable with the others'."""

    clicks: float
    """Of the labels that it was trained on."""
    miou: float
    error: float
    """The standard error of its gain over the model before."""
    iou: Sequence[float | None] = ()


class Gain(NamedTuple):
    """A rise in mIoU, which lies between `low` and `high` 9 times in 10."""

    low: float
    likely: float
    high: float


def forecast(curve: Sequence[ScoredModel], growth: float) -> Gain | None:
    """The rise in mIoU to expect from `growth` times the labels; None with too little to go on.

    The curve is taken to be a power law, mIoU = ceiling - gap × clicks ** -exponent, and each such
    law on a grid is weighed by how well it fits (docs/methods.md).
    """
    recent = _recent(curve)
    if len(recent) < _FEWEST_POINTS or recent[0].clicks < _LEAST_SPAN * recent[-1].clicks:
        return None
    clicks, mious, errors = np.transpose([each[:3] for each in recent])
    shares = clicks / clicks[0]
    # Neighbouring gains share a fit, whose luck raises one and lowers the other.
    steps = np.diff(np.eye(len(recent)), axis=0)
    covariance = steps @ np.diag(_FIT_NOISE**2 / shares) @ steps.T + np.diag(errors[:-1] ** 2)
    gaps = _GAINS / (1 - 2**-_EXPONENTS)
    residuals = np.diff(mious + gaps * shares**-_EXPONENTS)
    squares = (residuals @ np.linalg.inv(covariance) * residuals).sum(-1, keepdims=True)
    # Student's t rather than the normal, since some curves are rougher than their errors say.
    misfit = (_FREEDOM + len(steps)) * np.log1p(squares / _FREEDOM)
    misfit += (np.log(_GAINS / _USUAL_GAIN) / _GAIN_SPREAD) ** 2
    weights = np.exp((misfit.min() - misfit) / 2)
    luck = 2**0.5 * _FIT_NOISE * _NORMAL + _jumps(recent[0].iou, growth)
    outcomes = gaps * (1 - growth**-_EXPONENTS) + luck
    found = np.quantile(
        outcomes,
        _QUANTILES,
        weights=np.broadcast_to(weights, outcomes.shape),
        method="inverted_cdf",
    )
    return Gain(*found.clip(max=1 - recent[0].miou).tolist())


def stopped_paying(doubling: Gain | None) -> bool:
    """Whether the forecast for a doubling of the labels is too low to be worth buying."""
    return (
        doubling is not None and doubling.likely < _WORTH_BUYING and doubling.high < _WORTH_TRYING
    )


def _jumps(ious: Sequence[float | None], growth: float) -> NDArray[np.float64]:
    """Samples of the mIoU that weak classes may add, one for each of `_NORMAL`.

    A rare class stays near 0 until its examples are found, which no smooth curve foretells.
    """
    known = [iou for iou in ious if iou is not None]
    shape = sum(iou < _WEAK_IOU for iou in known), len(_NORMAL)
    rng = np.random.default_rng(0)
    found = rng.random(shape) < 1 - (1 - _JUMP_CHANCE) ** np.log2(growth)
    jumps: NDArray[np.float64] = (found * rng.uniform(0, 2 * _MEAN_JUMP, shape)).sum(0)
    return jumps / max(1, len(known))


def _recent(curve: Sequence[ScoredModel]) -> list[ScoredModel]:
    """The last few doublings of a curve, newest first, without models of nearly the same labels."""
    kept: list[ScoredModel] = []
    for point in reversed(curve):
        if not point.clicks or point.clicks < curve[-1].clicks / _MOST_SPAN:
            break
        if not kept or point.clicks * _LEAST_STEP <= kept[-1].clicks:
            kept.append(point)
        else:  # the errors of gains on the same labels partly cancel, so they do not add up
            kept[-1] = kept[-1]._replace(error=max(kept[-1].error, point.error))
    return kept
