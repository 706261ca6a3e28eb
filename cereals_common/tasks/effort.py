"""How much work labels took. A rate card turns it into money, and a pace into seconds."""

from dataclasses import dataclass

_CLICKS_PER_SHAPE = 10
"""A rough guess, since models predict clicks and not shapes."""


@dataclass(frozen=True, slots=True)
class Effort:
    """Counts of an annotator's actions, which are fractions where they are predicted."""

    tasks: float = 0
    """Drawn tasks that were opened. A sheet of questions needs no opening."""
    shapes: float = 0
    clicks: float = 0
    answers: float = 0

    @property
    def all_clicks(self) -> float:
        """Clicks and answers together: every total of clicks counts an answer as one."""
        return self.clicks + self.answers

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(
            self.tasks + other.tasks,
            self.shapes + other.shapes,
            self.clicks + other.clicks,
            self.answers + other.answers,
        )


def drawing_effort(clicks: float) -> Effort:
    """The effort to expect of one drawn task that is predicted to take this many clicks."""
    return Effort(tasks=1, shapes=clicks / _CLICKS_PER_SHAPE, clicks=clicks)
