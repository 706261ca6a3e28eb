"""Turning effort into an annotator's seconds, at a published pace or at a project's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from cereals_common.tasks.effort import Effort

_FEWEST_TIMED = 5


@dataclass(frozen=True)
class Pace:
    """The seconds that each action takes."""

    task: float
    """Opening a drawn task."""
    click: float
    shape: float
    """Choosing a shape's class."""
    mask: float
    """Making a whole mask with a model's help."""
    answer: float

    def by_hand(self, effort: Effort) -> float:
        """The seconds that work takes when every vertex is clicked."""
        return self._besides_outlines(effort) + self.click * effort.clicks

    def assisted(self, effort: Effort) -> float:
        """The seconds that work takes when a model outlines each shape but a task's backdrop."""
        return self._besides_outlines(effort) + self.mask * max(0, effort.shapes - effort.tasks)

    def _besides_outlines(self, effort: Effort) -> float:
        return self.task * effort.tasks + self.shape * effort.shapes + self.answer * effort.answers


CENTRAL = Pace(task=5, click=1.5, shape=2, mask=14, answer=2.1)
PACES = {
    "fast": Pace(task=2, click=1, shape=1, mask=7, answer=1.1),
    "central": CENTRAL,
    "slow": Pace(task=28, click=3, shape=5, mask=34, answer=6.5),
}
"""Chosen from published timings, so any time that comes from them is modelled, not measured."""


def fit_pace(timed: Sequence[tuple[Effort, float]]) -> Pace:
    """A project's pace, from the effort and reported seconds of its finished tasks.

    Answering and drawing are each scaled from the central pace by a median, so that a break or a
    false report moves nothing. One that has hardly been timed keeps the central pace.
    """

    def slowness(answering: bool) -> float:
        ratios = [
            seconds / modelled
            for effort, seconds in timed
            if bool(effort.answers) == answering and seconds > 0
            if (modelled := CENTRAL.by_hand(effort))
        ]
        return median(ratios) if len(ratios) >= _FEWEST_TIMED else 1

    drawing = slowness(answering=False)
    actions = {name: drawing * seconds for name, seconds in vars(CENTRAL).items()}
    return replace(Pace(**actions), answer=slowness(answering=True) * CENTRAL.answer)
