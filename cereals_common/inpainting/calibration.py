"""How often the machine's labels are right, and which to keep for the agreement that is wanted."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cereals_common.experiments.results import Record, Versioned
from cereals_common.inpainting.uncertainty import LEVELS, Counts
from cereals_common.quality.estimates import wilson
from cereals_common.settings.inpainting import InpaintingSettings

Shares = NDArray[np.float64]

_Z = 1.645
"""The normal quantile of a one-sided 95% bound."""


class Calibration(Versioned):
    """Points at which a model's label was compared with one that was hidden from it."""

    groups: tuple[int, ...]
    """The same for points that tend to be wrong together, such as those of one image."""
    levels: tuple[int, ...]
    predicted: tuple[int, ...]
    drawn: tuple[int, ...]
    weights: tuple[float, ...] = ()
    """Their sampling weights; empty where all are equal."""

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]] | Counts, weights: Sequence[float] = ()) -> Self:
        """Build it from rows of a group, a level, the model's class and people's class."""
        groups, levels, predicted, drawn = np.reshape(rows, (-1, 4)).astype(int).T.tolist()
        return cls(groups=groups, levels=levels, predicted=predicted, drawn=drawn, weights=weights)


class Kept(Record):
    """How many of the machine's labels are kept, and how good those are."""

    kept: int
    rejected: int
    agreement: float | None
    """The share of those kept that is expected to match people's; None if that is unknown."""
    lower_bound: float | None = None
    """What that share is at least, with 95% confidence."""

    @property
    def coverage(self) -> float:
        """The share of the machine's labels that is kept."""
        return self.kept / max(1, self.kept + self.rejected)


class Threshold(Kept):
    """The uncertainty up to which the machine's labels are kept, and what that gives."""

    level: int
    """The highest that is kept; -1 keeps none."""
    peak: int
    """The highest that occurs."""
    by_class: tuple[Kept, ...] = ()
    """For the labels that the machine gave each class."""
    hoped_coverage: float = 0
    """The share that would be kept if the expected agreement were certain."""

    @property
    def fraction(self) -> float:
        """The threshold as a fraction of the highest uncertainty."""
        return (max(self.level, 0) / self.peak) ** 2


def choose_threshold(
    counts: Counts, calibration: Calibration, settings: InpaintingSettings
) -> Threshold:
    """Keep the most labels whose agreement has a lower bound of at least the one that is wanted.

    `counts` (K, LEVELS) has the machine's labels by class and level of uncertainty.
    """
    groups, levels, predicted, drawn = (
        np.array(getattr(calibration, name), int)
        for name in ("groups", "levels", "predicted", "drawn")
    )
    total, right = counts.sum(0), predicted == drawn
    weights = np.array(calibration.weights or [1] * len(levels), float)
    peak = int(np.flatnonzero(total).max(initial=1))
    expected, lower = estimate_agreement(total, groups, levels, right, weights)
    level, hoped = (
        int(np.flatnonzero(each[: peak + 1] >= settings.agreement).max(initial=-1))
        for each in (lower, expected)
    )
    if settings.threshold is not None:
        level = hoped = int(peak * settings.threshold**0.5)

    def kept(own: Counts, points: NDArray[np.bool_] | slice) -> Kept:
        count, shares = int(own[: level + 1].sum()), [None, None]
        if count and len(levels[points]):
            both = estimate_agreement(
                own, *(each[points] for each in (groups, levels, right, weights))
            )
            shares = [each[level] for each in both]
        return Kept(
            kept=count, rejected=own.sum() - count, agreement=shares[0], lower_bound=shares[1]
        )

    return Threshold(
        **dict(kept(total, slice(None))),
        level=level,
        peak=peak,
        by_class=tuple(kept(own, predicted == class_id) for class_id, own in enumerate(counts)),
        hoped_coverage=total[: hoped + 1].sum() / max(1, total.sum()),
    )


def estimate_agreement(
    counts: Counts, groups: Counts, levels: Counts, right: NDArray[np.bool_], weights: Shares
) -> tuple[Shares, Shares]:
    """For each level, the expected agreement of the labels up to it, and its 95% lower bound.

    `counts` (LEVELS,) has the labels to be judged, and the rest are the calibration points. Those
    are seldom as hard as the labels, so they give only the agreement in each band of levels, and
    bands are weighted by `counts`. Labels less sure than any point count as wrong. The bound is
    Wilson's, for a sample whose size allows for those weights and for errors that come in groups.
    """
    if not len(levels):
        return np.zeros(LEVELS), np.zeros(LEVELS)
    tops = _isotonic_bands(
        *(np.bincount(levels, w).astype(float) for w in (weights, weights * right))
    )
    bands = np.searchsorted(tops, levels)
    sizes = np.bincount(bands, weights)
    rates = np.bincount(bands, weights * right) / sizes
    in_band = np.searchsorted(tops, range(LEVELS))[:, None] == range(len(tops))
    mix = (in_band * counts[:, None]).cumsum(0) / counts.cumsum().clip(1)[:, None]
    expected = (mix @ rates).clip(0, 1)

    groups = np.unique(groups, return_inverse=True)[1]
    residuals = np.zeros((groups.max() + 1, len(tops)))
    np.add.at(residuals, (groups, bands), weights * (right - rates[bands]) / sizes[bands])
    freedom = max(1, len(residuals) - 1)
    variance = np.square(mix @ residuals.T).sum(1) * len(residuals) / freedom
    spread = expected * (1 - expected)
    # One over the effective sample size, for groups and for weights alone.
    rarity = np.maximum(
        variance / spread.clip(1e-9), np.square(mix) @ (np.bincount(bands, weights**2) / sizes**2)
    )
    z = _Z * (1 + (_Z**2 + 1) / (4 * freedom))  # near Student's t
    return expected, wilson(expected, z**2 * rarity)[0]


def _isotonic_bands(points: Shares, right: Shares) -> list[int]:
    """Pool adjacent levels until agreement falls from band to band; returns each one's top."""
    bands: list[tuple[int, float, float]] = []
    for level in np.flatnonzero(points).tolist():
        size, hits = points[level], right[level]
        while bands and bands[-1][2] / bands[-1][1] <= hits / size:
            _, earlier_size, earlier_hits = bands.pop()
            size, hits = size + earlier_size, hits + earlier_hits
        bands.append((level, size, hits))
    return [top for top, _, _ in bands]
