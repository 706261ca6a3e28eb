"""What a chart shows, and where on it each value falls. `parts.html` draws it as SVG.

Positions are percentages, so a chart fills any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from cereals_common.report.figures import compact

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[float]
    """Rising; the first and the last are the ends."""
    format: Callable[[float], str]
    log: bool = False

    def place(self, value: float) -> float:
        """Where a value falls on the axis, from 0 at the low end to 100 at the high end."""
        low, high = self.ticks[0], self.ticks[-1]
        if self.log:
            return round(100 * math.log(max(value, low) / low, high / low), 2)
        return round(100 * (value - low) / (high - low), 2)


@dataclass(frozen=True)
class Series:
    name: str
    points: Points
    colour: int = 0
    """A place in the palette."""
    line: bool = True
    dots: bool = True
    spread: Points = ()
    """The outline of a band around the line."""


@dataclass(frozen=True)
class Guide:
    """A dashed line to compare against, from the left edge to the right."""

    name: str
    start: float
    end: float


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    series: Sequence[Series]
    guides: Sequence[Guide] = ()
    marks: Sequence[tuple[float, str]] = ()
    """Places along `x` at which something changed, and what."""

    def place(self, point: tuple[float, float]) -> tuple[float, float]:
        """Where a point falls on the chart, in percent from the top-left corner."""
        return self.x.place(point[0]), round(100 - self.y.place(point[1]), 2)

    def path(self, points: Points) -> str:
        return " ".join(f"{x},{y}" for x, y in map(self.place, points))


def linear(label: str, values: Iterable[float], format: Callable[[float], str] = compact) -> Axis:
    """An axis of a few round steps that spans the values."""
    ordered = sorted(values) or [0]
    low, high = ordered[0], ordered[-1]
    span = high - low or abs(high) / 10 or 1
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * each for each in (1, 2, 5, 10) if 5 * power * each >= span)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return Axis(label, [step * at for at in range(first, last + 1)], format)


def logarithmic(label: str, values: Iterable[float], format: Callable[[float], str]) -> Axis:
    """An axis that spans the values above zero; any others fall on its low end."""
    ordered = sorted(value for value in values if value > 0) or [1]
    low, high = ordered[0], max(ordered[-1], 1.01 * ordered[0])
    steps = (1, 2, 5) if high / low < 40 else (1, 3) if high / low < 400 else (1,)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    marks = [step * 10.0**power for power in powers for step in steps]
    first, last = max(m for m in marks if m <= low), min(m for m in marks if m >= high)
    return Axis(label, [mark for mark in marks if first <= mark <= last], format, log=True)


def predicted_against_real(pairs: Points, colour: int = 0) -> Chart:
    """A scatter chart of (predicted, real) clicks, with the line where they are equal."""
    values = [0, 5, *(clicks for pair in pairs for clicks in pair)]
    x, y = linear("Predicted clicks", values), linear("Real clicks", values)
    dots = Series("", pairs, colour, line=False)
    return Chart(x, y, [dots], [Guide("as predicted", 0, y.ticks[-1])])
