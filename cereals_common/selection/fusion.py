"""Rules that turn a region's information and clicks into one score."""

from dataclasses import dataclass
from typing import assert_never, get_args

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import UsageError
from cereals_common.settings.selection import Fusion


@dataclass(frozen=True, slots=True, kw_only=True)
class Query:
    """Which regions are wanted. A region is `min(region_size, side)` pixels on each axis."""

    fusion: Fusion
    region_size: int
    count: int
    alpha: float = 0.5
    """The weight of information in g3."""
    images: tuple[int, ...] = ()
    """If any are given, only these images are searched; scores are those of the whole pool."""
    distinct: bool = False
    """Leave out regions that are bought or already found on a near-duplicate image."""

    def __post_init__(self) -> None:
        for name, valid, expected in (
            ("fusion", self.fusion in get_args(Fusion), f"one of {', '.join(get_args(Fusion))}"),
            ("region_size", _is_whole(self.region_size, 1), "a whole number from 1"),
            ("count", _is_whole(self.count, 0), "a whole number from 0"),
            ("alpha", 0 <= self.alpha <= 1, "from 0 to 1"),
        ):
            if not valid:
                raise UsageError(f"{name} is {getattr(self, name)!r}; it must be {expected}")

    @property
    def scaled(self) -> bool:
        """Whether scores depend on the pool's extremes."""
        return self.fusion in ("g1", "g2", "g3")


@dataclass(frozen=True, slots=True)
class Extremes:
    """The lowest and highest sums over every window of the pool, bought or not."""

    information: tuple[float, float] = (0, 1)
    clicks: tuple[float, float] = (0, 1)


def fuse(
    information: NDArray[np.float32], clicks: NDArray[np.float32], query: Query, pool: Extremes
) -> NDArray[np.float64]:
    """Score windows from their information and clicks, by the query's rule.

    Every rule must rise with information and fall with clicks, which the bounds rely on.
    """
    if query.fusion == "information":
        return information.astype(np.float64)
    if query.fusion == "value-per-click":
        return value_per_click(information, clicks)
    gain, cost = _scale(information, *pool.information), _scale(clicks, *pool.clicks)
    if query.fusion == "g1":
        return gain / (1 + cost)
    if query.fusion == "g2":
        return (1 - cost) * gain
    if query.fusion == "g3":
        return query.alpha * gain + (1 - query.alpha) * (1 - cost)
    assert_never(query.fusion)


def value_per_click(
    information: NDArray[np.float32], clicks: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Divide information by clicks, counting anything cheaper as one click."""
    price: NDArray[np.float64] = np.maximum(clicks, 1, dtype=np.float64)
    np.divide(information, price, out=price)
    return price


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, int | np.integer) and int(value) >= least


def _scale(values: NDArray[np.float32], low: float, high: float) -> NDArray[np.float64]:
    return (values.astype(np.float64) - low) / (high - low or 1)
