"""The parts of a strategy, and how they turn a campaign's state into tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import UsageError
from cereals_common.records import Candidate, PlannedTask
from cereals_common.round import CampaignState, Plan, RegionSelector, Selector
from cereals_common.selection import draws, sizing, spending
from cereals_common.selection.draws import Place
from cereals_common.settings import Settings
from cereals_common.settings.scoring import Measure, Scoring
from cereals_common.settings.selection import Fusion
from cereals_common.strategies.schedule import Schedule
from cereals_common.strategies.screening import screen

if TYPE_CHECKING:
    from torch import Tensor

CANDIDATES_PER_PICK = 6
_MOST_SPARE_CANDIDATES = 8192
_PAST_REGIONS = 256

MeasureFunction = Callable[["Tensor", "Tensor"], "Tensor"]
"""From probabilities (B, K, h, w) and the class prior (K,) to uncertainty (B, h, w), from 0 up."""
ColdStart = Callable[[CampaignState, Plan, Selector], Iterable[PlannedTask]]
"""Offers tasks, best first, where there is no model to rank them."""


@dataclass(frozen=True)
class Shortlist:
    """The pool's best candidates, several for each that the round will buy."""

    candidates: Sequence[Candidate]
    """By falling score. They overlap neither each other nor what is bought."""
    plan: Plan
    state: CampaignState
    selector: RegionSelector

    @cached_property
    def embeddings(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Feature vectors (n, D) of the candidates, and of a sample of what is already bought."""
        images = draws.by_id(self.state.pool, {each.image_id for each in self.candidates})
        places = [(images[each.image_id], each.region) for each in self.candidates]
        past = draws.bought_sample(self.state.pool, self.state.bought, _PAST_REGIONS)
        vectors = self.selector.embed(places + past)
        return vectors[: len(places)], vectors[len(places) :]


def random_start(state: CampaignState, plan: Plan, _: Selector) -> Iterator[PlannedTask]:
    """Offer free regions at random."""
    return offer_places(plan, random_places(state, plan))


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """What to buy next. The same state and the same model give the same tasks."""

    measure: Measure | MeasureFunction | None = None
    """How uncertain the model is of each cell. Without one, every round is a cold start."""
    fusion: Fusion = "value-per-click"
    """How a region's summed uncertainty and predicted clicks make one score."""
    schedule: Schedule = field(default_factory=Schedule)
    cold_start: ColdStart = random_start
    rerank: Callable[[Shortlist], Iterable[Candidate]] | None = None
    """Puts a shortlist in the order in which to buy it; without it, the scores decide."""
    own_settings: tuple[str, ...] = ()
    """The names under `selection` that its cold start or its reranking reads."""
    asks_questions: bool = False
    """Whether its rounds need the index, which its models then train from too."""
    screens: bool = False
    """Whether the index picks the images that get maps, in a pool too large to keep encoded."""

    @property
    def ranks_regions(self) -> bool:
        """Whether a model chooses all that it buys, as regions of a size that can be set."""
        sized = "region_size" in self.schedule.own_settings
        return self.measure is not None and sized and not self.asks_questions

    def settings_read(self) -> set[str]:
        """The names under `selection` that make a difference to this strategy."""
        ranking = ["measure", "fusion", *["alpha"] * (self.fusion == "g3")] if self.measure else []
        ranking += ["scored_share"] * self.screens
        return {"strategy", *self.own_settings, *self.schedule.own_settings, *ranking}

    def needs_index(self, settings: Settings) -> bool:
        """Whether its rounds read the index, which is of use only to a frozen encoder's head."""
        return self.asks_questions or (self.screens and settings.model.architecture == "frozen")

    def plan(self, state: CampaignState) -> Plan:
        """Choose the round's region size and allowance, and say which maps it needs."""
        settings = state.settings
        if self.measure == "vote-entropy" and not settings.model.dropout:
            raise UsageError("vote entropy needs dropout: set model.dropout above 0")
        plan, scoring = self.schedule.size_round(state), None
        if self.measure and state.labelled:
            # The scorer finds a user's own measure by its strategy's name.
            measure = self.measure if isinstance(self.measure, str) else settings.selection.strategy
            scoring = Scoring(measure=measure, region_size=plan.region_size, seed=state.seed)
        ranking = {"scoring": scoring, "fusion": self.fusion, "alpha": settings.selection.alpha}
        return plan.model_copy(update=ranking)

    def images_to_score(
        self, state: CampaignState, plan: Plan, selector: Selector
    ) -> list[int] | None:
        """The ids of the images whose maps the plan needs, or None for all."""
        if plan.scoring and self.screens and self.needs_index(state.settings):
            return screen(state, plan, selector)
        return None

    def select(self, state: CampaignState, plan: Plan, selector: Selector) -> list[PlannedTask]:
        """The round's tasks, best first; none means that the pool is exhausted.

        Their expected price keeps to the schedule's limits, but the best one is always offered.
        """
        limits = self.schedule.limits(state, plan)
        offers: Iterable[PlannedTask]
        if plan.scoring:
            ranked = self.rank(state, plan, selector, limits)
            offers = (PlannedTask(candidate.image_id, (candidate,)) for candidate in ranked)
        else:
            offers = self.cold_start(state, plan, selector)
        return spending.affordable(offers, limits, state.settings.price)

    def rank(
        self,
        state: CampaignState,
        plan: Plan,
        selector: RegionSelector,
        limits: Sequence[spending.Limit] = (),
    ) -> Iterable[Candidate]:
        """The scored pool's best regions in the order in which to buy them, enough for `limits`."""
        reranks = self.rerank is not None
        query = plan.query(shortlist_length(plan) if reranks else plan.regions, distinct=reranks)
        found = selector.find(query)
        # The best regions may be far cheaper than those bought so far.
        if limits and len(found) == query.count:
            clicks = sum(candidate.clicks for candidate in found) / len(found)
            pixels = sum(candidate.region.pixels for candidate in found) / len(found)
            price = state.settings.price
            regions = spending.regions_within(limits, price, plan.regions_per_task, clicks, pixels)
            if regions > plan.regions * (1.5 if reranks else 1):
                plan = plan.model_copy(update={"regions": regions})
                query = replace(query, count=shortlist_length(plan) if reranks else 2 * regions)
                found = selector.find(query)
        if plan.regions_per_task > 1:
            best_images = [*dict.fromkeys(candidate.image_id for candidate in found)]
            found = selector.find(replace(query, images=tuple(best_images[: plan.tasks])))
        if self.rerank and found:
            return self.rerank(Shortlist(found, plan, state, selector))
        return found


def shortlist_length(plan: Plan) -> int:
    """How many candidates a reranking chooses among."""
    return plan.regions + min((CANDIDATES_PER_PICK - 1) * plan.regions, _MOST_SPARE_CANDIDATES)


def random_places(state: CampaignState, plan: Plan, spare: int = 1) -> Iterator[Place]:
    """Free regions at random, `spare` tasks' worth from each image in turn."""
    rng = np.random.default_rng(state.seed)
    images, per_image = draws.shuffled(state.pool, rng), spare * plan.regions_per_task
    return draws.random_regions(images, plan.region_size, state.bought, rng, per_image)


def offer_places(plan: Plan, places: Iterable[Place]) -> Iterator[PlannedTask]:
    """A task for each place, priced at the average so far."""
    return (PlannedTask(place[0].id, (unscored(plan, place),)) for place in places)


def unscored(plan: Plan, place: Place) -> Candidate:
    """A place as a candidate that no model has seen, priced at the average so far."""
    image, region = place
    vertices, whole = plan.vertex_density * region.pixels, region.size_hw == image.size_hw
    return Candidate(image.id, region, 0, 0, sizing.expected_clicks(vertices, whole=whole))
