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


def plural(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{ending}"
