"""Machine labels with their uncertainty."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cereals_common.records import NO_LABEL

LEVELS = 256
Counts = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Inpainted:
    """A model's labels for one image, and their uncertainty."""

    labels: NDArray[np.uint8]
    """(H, W), `NO_LABEL` where there was a hint."""
    levels: NDArray[np.uint8]
    """(H, W): 255 times the root of the uncertainty, which keeps small ones apart."""

    def kept(self, level: int) -> NDArray[np.uint8]:
        """The labels, with `NO_LABEL` where the uncertainty is above this level."""
        return np.where(self.levels <= level, self.labels, np.uint8(NO_LABEL))

    def counts(self, classes: int) -> Counts:
        """The number of labels of each class at each level of uncertainty, (classes, LEVELS)."""
        both = self.labels.ravel().astype(np.intp) * LEVELS + self.levels.ravel()
        return np.bincount(both, minlength=classes * LEVELS)[: classes * LEVELS].reshape(
            classes, LEVELS
        )

    def agreement_counts(self, truth: NDArray[np.uint8]) -> Counts:
        """Count, by level, the labels that `truth` can judge and the right ones: (2, LEVELS)."""
        judged = (self.labels != NO_LABEL) & (truth != NO_LABEL)
        wheres = judged, judged & (self.labels == truth)
        return np.stack([np.bincount(self.levels[at], minlength=LEVELS) for at in wheres])
