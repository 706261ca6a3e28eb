"""Learning curves, and the figures that are read off them."""

from collections.abc import Iterable, Sequence
from dataclasses import astuple
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cereals_common.experiments.results import CurvePoint, RoundResult, Seconds, Times
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.pace import CENTRAL, Pace

LEVEL, HIGH_LEVEL = 0.95, 0.99
"""The shares of full supervision's mIoU at which c95, p95 and t95, and t99, are read."""

Curve = Sequence[CurvePoint]


def curve_of(rounds: Iterable[RoundResult]) -> list[CurvePoint]:
    """A point for each round of one run."""
    return [
        CurvePoint(
            clicks=each.clicks, pixels=each.pixels, miou=each.quality.miou, effort=each.effort
        )
        for each in rounds
    ]


def mean_curve(curves: Sequence[Curve]) -> list[CurvePoint]:
    """Average curves at equal clicks, from where all have begun."""
    if not all(curves):
        return []
    start = max(curve[0].clicks for curve in curves)
    grid = sorted({point.clicks for curve in curves for point in curve if point.clicks >= start})
    means = np.mean([_read_at(curve, grid) for curve in curves], axis=0)
    return [*map(_point, grid, means.T)]


def crossing(curve: Curve, miou: float) -> CurvePoint | None:
    """Where the curve first reaches `miou`, on a log scale of clicks, but not below its start."""
    if curve and curve[0].miou >= miou:
        return curve[0]
    for before, after in pairwise(curve):
        if after.miou >= miou:
            part = (miou - before.miou) / (after.miou - before.miou)
            clicks = before.clicks * (after.clicks / before.clicks) ** part
            return _point(clicks, _read_at(curve, [clicks])[:, 0])
    return None


def times(curve: Curve, full_miou: float, pace: Pace = CENTRAL) -> Times:
    """The modelled seconds at which the curve reaches 95% and 99% of `full_miou`."""
    reached = (crossing(curve, level * full_miou) for level in (LEVEL, HIGH_LEVEL))
    t95, t99 = (point and Seconds.of(point.effort, pace) for point in reached)
    return Times(t95=t95, t99=t99)


def common_budgets(curves: Sequence[Curve]) -> tuple[float, float] | None:
    """The shares of the clicks that every curve spans, if there are any."""
    if not all(curves):
        return None
    low, high = max(curve[0].clicks for curve in curves), min(curve[-1].clicks for curve in curves)
    return (low, high) if low <= high else None


def mean_miou(curve: Curve, budgets: tuple[float, float]) -> float:
    """A curve's mean mIoU between two budgets, on a log scale; it is steadier than c95."""
    return float(_read_at(curve, np.geomspace(*budgets, 64))[0].mean())


def _read_at(curve: Curve, clicks: ArrayLike) -> NDArray[np.float64]:
    """Rows of the mIoU, the pixels and each kind of effort, with a column for each of `clicks`.

    Between rounds, mIoU follows the logarithm of the clicks, as learning curves nearly do. Before
    the first it rises from nothing. After the last it stays level, and costs go on in proportion.
    """
    known, mious, *costs = np.array(
        [(point.clicks, point.miou, point.pixels, *astuple(point.effort)) for point in curve]
    ).T
    at = np.asarray(clicks)
    miou = np.interp(np.log(at), np.log(known), mious) * np.minimum(at / known[0], 1)
    beyond = np.maximum(at / known[-1], 1)
    return np.stack([miou, *(np.interp(at, known, cost) * beyond for cost in costs)])


def _point(clicks: float, column: NDArray[np.float64]) -> CurvePoint:
    miou, pixels, *effort = column.tolist()
    return CurvePoint(clicks=clicks, pixels=min(pixels, 1), miou=miou, effort=Effort(*effort))
