"""How numbers are written. None, for a figure that is not known, is a dash."""

from decimal import Decimal

UNKNOWN = "–"


def count(value: float | Decimal | None) -> str:
    """Format a number as a whole one, with thousands separated."""
    return UNKNOWN if value is None else f"{value:,.0f}"


def percent(fraction: float | None, places: int = 1) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.{places}%}"


def short_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage of at most three digits, such as 0.25% or 60%."""
    return UNKNOWN if fraction is None else f"{100 * fraction:.3g}%"


def compact(value: float) -> str:
    """Format a number with three digits and a suffix, such as 0.5, 950, 12.5k or 3M."""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def duration(seconds: float) -> str:
    """Format a rough length of time, such as "40 s", "12 min" or "3 h"."""
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(1, seconds):.0f} s"


def plural(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"


def score(iou: float | None, interval: tuple[float, float] | None = None, places: int = 1) -> str:
    """Format an IoU in points, with its interval if it has one: "64.2 (61 to 67)"."""
    if iou is None:
        return UNKNOWN
    span = f" ({100 * interval[0]:.0f} to {100 * interval[1]:.0f})" if interval else ""
    return f"{100 * iou:.{places}f}{span}"


def gain(span: tuple[float, float] | None) -> str:
    """Format a forecast's range in points of mIoU."""
    if not span:
        return "too far beyond the curve to say"
    return f"{100 * span[0]:+.1f} to {100 * span[1]:+.1f} points"


def hours(time: float) -> str:
    """Format hours of work: in minutes if they are few."""
    return plural(round(60 * time), "minute") if time < 2 else plural(round(time), "hour")
