"""Learning curves, and the figures that are read off them."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from cereals_common.experiments.results import CurvePoint, RoundResult

LEVEL = 0.95
"""The share of full supervision's mIoU at which c95 and p95 are read."""

Curve = Sequence[CurvePoint]


def curve_of(rounds: Iterable[RoundResult]) -> list[CurvePoint]:
    """The learning curve of these rounds."""
    return [CurvePoint(clicks=r.clicks, pixels=r.pixels, miou=r.quality.miou) for r in rounds]


def mean_curve(curves: Sequence[Curve]) -> list[CurvePoint]:
    """Average several seeds' curves at equal clicks, from where all have begun.

    One that has ended keeps its mIoU, and goes on buying pixels at its mean price.
    """
    if not all(curves):
        return []
    start = max(curve[0].clicks for curve in curves)
    grid = sorted({point.clicks for curve in curves for point in curve if point.clicks >= start})
    pixels, mious = [], []
    for curve in curves:
        clicks, shares, scores = np.array([(p.clicks, p.pixels, p.miou) for p in curve]).T
        pixels.append(np.interp(grid, clicks, shares) * np.maximum(grid / clicks[-1], 1))
        mious.append(np.interp(grid, clicks, scores))
    columns = zip(grid, np.mean(pixels, 0).clip(max=1), np.mean(mious, 0), strict=True)
    return [CurvePoint(clicks=clicks, pixels=share, miou=miou) for clicks, share, miou in columns]


def crossing(curve: Curve, miou: float) -> CurvePoint | None:
    """Where the curve first reaches `miou`, interpolated linearly, but not below its start."""
    if curve and curve[0].miou >= miou:
        return curve[0]
    for before, after in pairwise(curve):
        if after.miou >= miou:
            part = (miou - before.miou) / (after.miou - before.miou)
            return CurvePoint(
                clicks=before.clicks + part * (after.clicks - before.clicks),
                pixels=before.pixels + part * (after.pixels - before.pixels),
                miou=miou,
            )
    return None


def common_budgets(curves: Sequence[Curve]) -> tuple[float, float] | None:
    """The shares of the clicks that every curve spans, if there are any."""
    if not all(curves):
        return None
    low, high = max(curve[0].clicks for curve in curves), min(curve[-1].clicks for curve in curves)
    return (low, high) if low <= high else None


def mean_miou(curve: Curve, budgets: tuple[float, float]) -> float:
    """A curve's mean mIoU between two budgets, on a log scale; it is steadier than c95."""
    clicks, mious = [point.clicks for point in curve], [point.miou for point in curve]
    return float(np.interp(np.geomspace(*budgets, 64), clicks, mious).mean())
