"""What each named strategy is made of."""

from dataclasses import dataclass, replace
from typing import Literal

from cereals_common.settings.scoring import Measure
from cereals_common.settings.selection import Fusion, SelectionSettings, StrategyName


@dataclass(frozen=True)
class Strategy:
    """Without a measure it draws at random; with one it ranks, once there is a model."""

    unit: Literal["regions", "images", "checkerboard", "random-blocks"]
    measure: Measure | None = None
    fusion: Fusion = "information"
    paper: bool = False
    """Starts from whole random images, and sizes its rounds and regions as the paper does."""
    diverse: bool = False


STRATEGIES: dict[StrategyName, Strategy] = {
    "value-per-click": Strategy("regions", "class-weighted", "value-per-click", diverse=True),
    "cereals": Strategy("regions", "entropy", "g2", paper=True),
    "entropy": Strategy("regions", "entropy", paper=True),
    "vote-entropy": Strategy("regions", "vote-entropy", paper=True),
    "entropy-images": Strategy("images", "entropy", paper=True),
    "random-regions": Strategy("regions"),
    "random-images": Strategy("images"),
    "checkerboard": Strategy("checkerboard"),
    "random-blocks": Strategy("random-blocks"),
}


def strategy_of(settings: SelectionSettings) -> Strategy:
    """The named strategy with the settings' overrides, which leave a random one random."""
    named = STRATEGIES[settings.strategy]
    if named.measure is None:
        return named
    return replace(
        named, measure=settings.measure or named.measure, fusion=settings.fusion or named.fusion
    )
