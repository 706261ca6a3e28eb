"""Bending any strategy's round to the owner's priorities, preferred folders and wishes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from math import ceil

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.learning.index import CellQuery, Index, Points, Ranked
from cereals_common.records import Bought, Candidate, PlannedTask, PoolImage
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import draws
from cereals_common.selection.draws import Place
from cereals_common.selection.search import Query
from cereals_common.strategies import wishes
from cereals_common.strategies.base import Strategy
from cereals_common.strategies.revisit import outdated_questions
from cereals_common.tasks.types import TYPES

PREFERRED_SHARE = 0.75


@dataclass(frozen=True)
class Steered:
    """A strategy under the steering of each state that it is given. With none, it is unchanged."""

    strategy: Strategy

    def plan(self, state: CampaignState) -> Plan:
        """The strategy's plan, with maps that weigh the classes by their priorities."""
        plan, priorities = self.strategy.plan(state), state.steering.priorities
        if not (plan.scoring and priorities):
            return plan
        scoring = plan.scoring.model_copy(update={"priorities": priorities})
        return plan.model_copy(update={"scoring": scoring})

    def images_to_score(
        self, state: CampaignState, plan: Plan, selector: Selector
    ) -> list[int] | None:
        """The strategy's choice of images, with preferred ones in place of its last."""
        chosen = self.strategy.images_to_score(state, plan, _View(selector, state))
        if chosen is None or not state.steering.preferred:
            return chosen
        ids = np.random.default_rng(state.seed).permutation(
            [i.id for i in state.steering.preferred]
        )
        preferred = ids[: ceil(PREFERRED_SHARE * len(chosen))].tolist()
        return [*dict.fromkeys(preferred + chosen)][: len(chosen)]

    def select(self, state: CampaignState, plan: Plan, selector: Selector) -> list[PlannedTask]:
        """The wished tasks, and then the round's own: outdated answers, preferred images, any."""
        tasks: list[PlannedTask] = []

        def choose(part: Plan, among: Sequence[PoolImage] | None = None) -> list[PlannedTask]:
            now = (
                _after(state, tasks) if among is None else replace(_after(state, tasks), pool=among)
            )
            view = _View(selector, now, _footprints(tasks), among)
            return self.strategy.select(now, part, view)

        if not state.pool:
            return []
        indexed = self.strategy.needs_index(state.settings)
        for wish in state.steering.wishes:
            tasks += wishes.tasks_for(wish, _after(state, tasks), plan, selector, indexed)
        again = outdated_questions(_after(state, tasks), plan, selector)
        tasks += again
        share = 1 - self._share_taken(state, plan, again)
        if state.steering.preferred:
            found = choose(_part(plan, PREFERRED_SHARE * share), state.steering.preferred)
            tasks += found
            share -= self._share_taken(state, plan, found)
        return tasks + choose(plan if share == 1 else _part(plan, share)) if share > 0 else tasks

    def _share_taken(self, state: CampaignState, plan: Plan, tasks: Sequence[PlannedTask]) -> float:
        """The share of a round that these tasks are expected to take."""
        if plan.questions or not tasks:
            return sum(len(task.candidates) for task in tasks) / max(1, plan.questions)
        aim = self.strategy.schedule.limits(state, plan)[0]
        cost = sum(aim.cost(state.settings.price, task.clicks, task.pixels) for task in tasks)
        return float(cost / aim.budget.amount) if aim.budget.amount else 1


@dataclass(frozen=True)
class _View:
    """A `Selector` that knows the priorities, and what the round has chosen so far."""

    selector: Selector
    state: CampaignState
    taken: Bought | None = None
    among: Sequence[PoolImage] | None = None
    """The only images to choose from."""

    def find(self, query: Query) -> list[Candidate]:
        taken = self.taken or {}
        # A region that is taken can hide four of the best, and a whole image many more.
        spare = sum(4 + r.pixels // query.region_size**2 for own in taken.values() for r in own)
        wider = replace(query, count=query.count + spare, images=query.images or self._ids)
        found = self.selector.find(wider)
        free = (c for c in found if any(draws.unbought([c.region], taken.get(c.image_id, ()))))
        return [*free][: query.count]

    def uncertain(self, query: CellQuery) -> Ranked:
        steered = {"priorities": self.state.steering.priorities, "images": self._ids}
        return self.selector.uncertain(query.model_copy(update=steered))

    def embed(self, places: Sequence[Place]) -> NDArray[np.float32]:
        return self.selector.embed(places)

    def index(self) -> Index:
        return self.selector.index()

    def predict(self, points: Points) -> NDArray[np.float32]:
        return self.selector.predict(points)

    @property
    def _ids(self) -> tuple[int, ...]:
        return tuple(image.id for image in self.among or ())


def _part(plan: Plan, share: float) -> Plan:
    """The plan for a share of a round."""
    amount = plan.allowance.amount * Decimal(f"{share:.3f}")
    return plan.model_copy(
        update={
            "allowance": replace(plan.allowance, amount=amount),
            "regions": max(1, round(share * plan.regions)),
            "questions": plan.questions and max(1, round(share * plan.questions)),
        }
    )


def _footprints(tasks: Sequence[PlannedTask]) -> Bought:
    found: dict[int, list[Region]] = {}
    for task in tasks:
        for region in TYPES[task.type].footprint(task.candidates):
            found.setdefault(task.image_id, []).append(region)
    return found


def _after(state: CampaignState, tasks: Sequence[PlannedTask]) -> CampaignState:
    """The state as it will be once these tasks are published."""
    if not tasks:
        return state
    more = {i: sorted([*state.bought.get(i, ()), *own]) for i, own in _footprints(tasks).items()}
    sheets = (task for task in tasks if not TYPES[task.type].footprint(task.candidates))
    asked = Counter((c.image_id, c.region.top, c.region.left) for t in sheets for c in t.candidates)
    return replace(state, bought={**state.bought, **more}, asked=asked + Counter(state.asked))
