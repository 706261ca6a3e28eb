"""Buying more validation labels, so that the mIoU's interval narrows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals.coordinator import validation
from cereals.coordinator.campaign import keep_images
from cereals.coordinator.indexing import index_of
from cereals_common.errors import CerealsError, UsageError
from cereals_common.learning.index import Index, Points
from cereals_common.ledger import charges, holdout, labels, models, pool, rounds, tasks
from cereals_common.project import Project
from cereals_common.quality.progress import Evaluation
from cereals_common.records import PlannedTask
from cereals_common.round import LabelTotals
from cereals_common.selection import sizing
from cereals_common.settings import Settings
from cereals_common.settings.money import Unit
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.types import TYPES

_MOST_GROWTH = 25
_MOST_HELD_OUT = 1 / 3


@dataclass(frozen=True)
class Narrowing:
    """The labels that a narrower interval takes, beyond those that are bought or asked for."""

    margin: float
    """Half the width of today's interval."""
    images: list[int]
    """To hold out."""
    images_short: int
    """How many more it takes than the pool can spare."""
    regions: list[PlannedTask]
    questions: int

    def cost(self, settings: Settings, unit: Unit = "money") -> Decimal:
        """What it is expected to take of a budget in `unit`; by default, its price."""
        work = [(TYPES[t.type].expected_effort(t.candidates), t.pixels) for t in self.regions]
        work.append((Effort(answers=self.questions), self.questions))
        return sum((settings.price.cost(unit, *each) for each in work), Decimal(0))


def plan_narrowing(project: Project, within: float) -> Narrowing:
    """Work out what brings the interval to ± `within`: half the width takes 4 times the labels."""
    settings = project.settings
    with project.ledger.read() as tx:
        known, margin, measured_on = _measurement(tx)
        if (growth := (margin / within) ** 2) > _MOST_GROWTH:
            raise UsageError(
                f"the interval is ±{100 * margin:.1f} points, so that would take over "
                f"{_MOST_GROWTH} times the validation labels; ask for "
                f"±{math.ceil(1000 * margin / _MOST_GROWTH**0.5) / 10} or more"
            )
        if growth <= 1:
            return Narrowing(margin, [], 0, [], 0)
        held = {*holdout.validation_ids(tx)}
        wanted = max(0, math.ceil(growth * measured_on) - len(held))
        spare = max(0, int(_MOST_HELD_OUT * pool.count(tx)) - len(held))
        new = validation.untouched_images(tx, settings, min(wanted, spare))
        if known.points:
            asked = sum(times for point, times in tasks.asked(tx).items() if point[0] in held)
            questions = max(0, math.ceil(growth * known.points) - asked)
            return Narrowing(margin, new, wanted - len(new), [], questions)
        drawn = LabelTotals.of(labels.patches(tx, labels.current(tx, None)))
        density = sizing.vertex_density(drawn.vertices, drawn.pixels - drawn.corrected_pixels, 1)
        regions = validation.region_tasks(tx, settings, new, density)
    return Narrowing(margin, new, wanted - len(new), regions, 0)


def buy(
    project: Project, plan: Narrowing, predict: Callable[[Index, Points], NDArray[np.float32]]
) -> int:
    """Hold out a plan's images and publish its tasks, if the budget has room; count the tasks.

    `predict` gives the current model's class probabilities at points of the index.
    """
    settings = project.settings
    with project.ledger.read() as tx:
        left, selectable = charges.totals(tx, settings).uncommitted, pool.selectable_ids(tx)
    if left and (cost := plan.cost(settings, left.unit)) > left.amount:
        raise CerealsError(
            f"that takes about {math.ceil(cost):,} {left.currency or left.unit}, and only {left} "
            "of the budget is free; ask for a wider interval, or see `cereals budget set`"
        )
    with project.ledger.begin() as tx:
        holdout.hold_out(tx, plan.images, settings.validation)
    planned = plan.regions
    if plan.questions:
        index = index_of(project, selectable)
        planned = validation.point_sheets(
            project, index, partial(predict, index), plan.questions, settings.seed
        )
    readable = keep_images(project, planned)
    planned = [task for task in planned if all(c.image_id in readable for c in task.candidates)]
    with project.ledger.begin() as tx:
        number, held = rounds.published_count(tx), settings.round.approval
        return tasks.publish(tx, [], settings, number, held=held, validation=planned)


def _measurement(tx: Connection) -> tuple[Evaluation, float, int]:
    """The current model's evaluation, half its interval's width, and the images behind that."""
    model = models.current(tx)
    if not (model and (known := model.evaluation) and known.interval and known.breakdown):
        raise CerealsError(
            "no model has an interval to narrow yet; `cereals run` trains and measures one"
        )
    return known, (known.interval[1] - known.interval[0]) / 2, known.breakdown.images
