"""How much work labels took. A rate card turns it into money, and a pace into seconds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Effort:
    """Counts of an annotator's actions, which are fractions where they are predicted."""

    tasks: float = 0
    """Drawn tasks that were opened. A sheet of questions needs no opening."""
    shapes: float = 0
    clicks: float = 0
    answers: float = 0

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(
            self.tasks + other.tasks,
            self.shapes + other.shapes,
            self.clicks + other.clicks,
            self.answers + other.answers,
        )
