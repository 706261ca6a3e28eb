"""What to buy next: the built-in strategies by name, and users' own as `package.module:name`."""

import pkgutil
from dataclasses import replace

from cereals_common.errors import UsageError
from cereals_common.settings.selection import SelectionSettings
from cereals_common.strategies import (
    baselines,
    blocks,
    paper,
    questions,
    value_per_click,
    value_per_second,
)
from cereals_common.strategies.base import Shortlist, Strategy

__all__ = ["STRATEGIES", "Shortlist", "Strategy", "find_strategy", "strategy_of"]

STRATEGIES = {
    "value-per-click": value_per_click.VALUE_PER_CLICK,
    "questions": questions.QUESTIONS,
    "value-per-second": value_per_second.VALUE_PER_SECOND,
    "cereals": paper.CEREALS,
    "entropy": paper.ENTROPY,
    "vote-entropy": paper.VOTE_ENTROPY,
    "entropy-images": paper.ENTROPY_IMAGES,
    "random-regions": baselines.RANDOM_REGIONS,
    "random-images": baselines.RANDOM_IMAGES,
    "checkerboard": blocks.CHECKERBOARD,
    "random-blocks": blocks.RANDOM_BLOCKS,
}


def find_strategy(name: str) -> Strategy:
    """The built-in strategy of this name, or the user's own that `package.module:name` names."""
    if name in STRATEGIES:
        return STRATEGIES[name]
    if ":" not in name:
        choices = ", ".join(STRATEGIES)
        raise UsageError(f"strategy is {name!r}; choose from {choices}, or package.module:name")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"cannot import the strategy {name}: {error}. Install it, or put it on PYTHONPATH"
        ) from error
    if not isinstance(found, Strategy):
        raise UsageError(f"{name} must be a Strategy, not a {type(found).__name__}")
    return found


def strategy_of(settings: SelectionSettings) -> Strategy:
    """The named strategy, with the settings' measure and fusion unless it draws at random."""
    named = find_strategy(settings.strategy)
    if named.measure is None:
        return named
    return replace(
        named, measure=settings.measure or named.measure, fusion=settings.fusion or named.fusion
    )
