"""Machine labels with their uncertainty, and the threshold that gives a wanted agreement."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import BadInputError
from cereals_common.experiments.results import Record, Versioned
from cereals_common.records import NO_LABEL
from cereals_common.settings.inpainting import InpaintingSettings

LEVELS = 256
Counts = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Inpainted:
    """A model's labels for one image, and their uncertainty."""

    labels: NDArray[np.uint8]
    """(H, W), `NO_LABEL` where there was a hint."""
    levels: NDArray[np.uint8]
    """(H, W): 255 times the root of the uncertainty, which keeps small ones apart."""

    def kept(self, threshold: "Threshold") -> NDArray[np.uint8]:
        """The labels, with `NO_LABEL` where the uncertainty is above the threshold."""
        return np.where(self.levels <= threshold.level, self.labels, np.uint8(NO_LABEL))

    def counts(self) -> Counts:
        """The number of labels at each level of uncertainty."""
        return np.bincount(self.levels[self.labels != NO_LABEL], minlength=LEVELS)

    def agreement_counts(self, truth: NDArray[np.uint8]) -> Counts:
        """Count, by level, the labels that `truth` can judge and the right ones: (2, LEVELS)."""
        judged = (self.labels != NO_LABEL) & (truth != NO_LABEL)
        wheres = judged, judged & (self.labels == truth)
        return np.stack([np.bincount(self.levels[at], minlength=LEVELS) for at in wheres])


class CalibrationCounts(Versioned):
    """By level of uncertainty, the hidden pixels that were predicted, and the right ones."""

    judged: tuple[int, ...]
    right: tuple[int, ...]

    @classmethod
    def of(cls, counts: Counts) -> Self:
        return cls(judged=counts[0].tolist(), right=counts[1].tolist())


class Threshold(Record):
    """Which machine labels are kept."""

    level: int
    """The highest that is kept; -1 keeps none."""
    peak: int
    """The highest that occurs."""
    kept: int
    rejected: int
    agreement: float | None
    """What is expected of those kept; None if none is, or if no label could be hidden."""

    @property
    def threshold(self) -> float:
        """The threshold as a fraction of the highest uncertainty."""
        return (max(self.level, 0) / self.peak) ** 2


def choose_threshold(
    counts: Counts, hidden: CalibrationCounts, settings: InpaintingSettings
) -> Threshold:
    """Choose the highest level of uncertainty to keep, given the labels' `counts` by level.

    Hidden labels are seldom as hard as the unlabelled pixels. So they give only each level's
    agreement, and that is weighted by the levels of the pixels to be filled.
    """
    peak, kept = int(np.flatnonzero(counts).max(initial=1)), counts.cumsum()
    judged, expected = np.flatnonzero(hidden.judged), None
    if len(judged):
        rates = np.take(hidden.right, judged) / np.take(hidden.judged, judged)
        expected = (np.interp(range(LEVELS), judged, rates) * counts).cumsum() / kept.clip(1)
    if settings.threshold is not None:
        level = int(peak * settings.threshold**0.5)
    elif expected is not None:
        level = int(np.flatnonzero(expected[: peak + 1] >= settings.agreement).max(initial=-1))
    else:
        raise BadInputError("the labels are too few to calibrate on; add more, or give a threshold")
    count = int(counts[: level + 1].sum())
    agreement = float(expected[level]) if count and expected is not None else None
    return Threshold(
        level=level, peak=peak, kept=count, rejected=kept[-1] - count, agreement=agreement
    )
