"""How much of what is offered a round can pay for."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from cereals_common.records import Candidate, PlannedTask
from cereals_common.settings.money import Budget, RateCard

_MOST_REGIONS = 100_000
_TASK_SIDE = 4096
"""Regions merge only within a square of this side, since a task's picture spans them all."""
_TRUSTED_CLICKS = 50
"""Counted as predicted exactly, so that a few returned tasks correct little."""
_LASTING_ERROR = 0.8
"""How much of a model's error, on a log scale, the next and better model repeats."""


@dataclass(frozen=True)
class Limit:
    """A budget, which counts each predicted click as `click_scale` real ones."""

    budget: Budget
    click_scale: float = 1

    def cost(self, price: RateCard, clicks: float, pixels: int) -> Decimal:
        return price.cost(self.budget.unit, self.click_scale * clicks, pixels)


def click_scale(predicted_and_real: Sequence[tuple[float, int]]) -> float:
    """Estimate the ratio of real to predicted clicks from the last model's finished tasks.

    A young model expects boundaries wherever it is uncertain, which is what gets picked.
    """
    predicted = math.fsum(clicks for clicks, _ in predicted_and_real)
    real = sum(clicks for _, clicks in predicted_and_real)
    return math.pow((real + _TRUSTED_CLICKS) / (predicted + _TRUSTED_CLICKS), _LASTING_ERROR)


def regions_within(
    limits: Sequence[Limit], price: RateCard, per_task: int, clicks: float, pixels: float
) -> int:
    """How many regions of these clicks and pixels can be paid for, at `per_task` to a task."""
    tasks = min(
        limit.budget.amount / limit.cost(price, per_task * max(clicks, 1), round(per_task * pixels))
        for limit in limits
    )
    return min(max(1, math.ceil(tasks * per_task)), _MOST_REGIONS)


def affordable(
    offers: Iterable[PlannedTask], limits: Sequence[Limit], price: RateCard
) -> list[PlannedTask]:
    """Take offers in order until a limit is met; with a fee, an image's merge into one task."""
    tasks: dict[Hashable, tuple[Candidate, ...]] = {}
    left = [limit.budget.amount for limit in limits]
    for number, offer in enumerate(offers):
        first = offer.candidates[0].region
        place = offer.image_id, first.top // _TASK_SIDE, first.left // _TASK_SIDE
        key = place if price.fee else number
        for at, limit in enumerate(limits):
            fee_paid = limit.cost(price, 0, 0) if key in tasks else 0
            left[at] -= limit.cost(price, offer.clicks, offer.pixels) - fee_paid
        if tasks and min(left, default=0) < 0:
            break
        tasks[key] = tasks.get(key, ()) + offer.candidates
    return [PlannedTask(candidates[0].image_id, candidates) for candidates in tasks.values()]
