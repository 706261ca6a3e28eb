"""One round of active learning, as simulations, sweeps and the coordinator all run it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from cereals_common.learning.index import CellQuery, Index, Points, Ranked
from cereals_common.records import (
    NO_LABEL,
    Answer,
    Bought,
    Candidate,
    Patch,
    PlannedTask,
    PoolImage,
)
from cereals_common.selection.draws import Place
from cereals_common.selection.search import Query
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.settings.scoring import Scoring
from cereals_common.settings.section import Section
from cereals_common.settings.selection import Fusion, StopSettings
from cereals_common.steering import Steering
from cereals_common.tasks.pace import CENTRAL, Pace

if TYPE_CHECKING:
    from cereals_common.strategies.base import Strategy


def run_round(strategy: "Strategy", campaign: "Campaign", compute: "Compute") -> "Ending | None":
    """Fit, plan, screen, score, select and publish; or return why there is nothing to publish.

    A round that was interrupted goes on from its saved plan.
    """
    from cereals_common.strategies.steered import Steered  # which imports this module

    plan, steered = campaign.saved_plan(), Steered(strategy)
    if plan is None:
        compute.fit()
        state = campaign.state()
        if ending := stop_reason(state.settings.stop, campaign.mious()):
            return ending
        if state.left and not state.left.amount:
            return Ending.BUDGET_SPENT
        if not state.pool:
            return Ending.POOL_EXHAUSTED
        plan = steered.plan(state)
        campaign.save_plan(plan, steered.images_to_score(state, plan, compute))
    compute.score(plan)
    tasks = steered.select(campaign.state(), plan, compute)
    if campaign.publish(plan, tasks):
        return None
    return Ending.BUDGET_SPENT if tasks else Ending.POOL_EXHAUSTED


class Ending(StrEnum):
    """Why a round publishes nothing."""

    POOL_EXHAUSTED = "pool exhausted"
    BUDGET_SPENT = "budget spent"
    TARGET_REACHED = "target reached: the mIoU is at least stop.target_miou"
    PLATEAU = "plateau: the mIoU has stopped rising"


@dataclass(frozen=True)
class LabelTotals:
    """The sums that planning needs of the labels; false until there is something to train on."""

    clicks: int = 0
    """Those of drawn regions."""
    vertices: int = 0
    """The clicks that no border forced, in regions that were drawn from scratch."""
    pixels: int = 0
    any_class: bool = False
    corrected_pixels: int = 0
    """Those of `pixels` whose vertices are unknown, as where a pre-label was corrected."""

    @classmethod
    def of(cls, patches: Iterable[Patch], answers: Iterable[Answer] = ()) -> "LabelTotals":
        """Add up the patches, of which none counts as far more detailed than all the others."""
        clicks, pixels, counted = 0, 0, []
        any_class = any(answer.class_id != NO_LABEL for answer in answers)
        for patch in patches:
            clicks += patch.clicks
            pixels += patch.region.pixels
            any_class = any_class or patch.has_labels
            if patch.vertices_xy is not None:
                counted.append((len(patch.vertices_xy), patch.region.pixels))
        if not counted:
            return cls(clicks, 0, pixels, any_class, pixels)
        vertices, areas = np.array(counted).T
        # A few more each, so that a set of mostly blank regions keeps its detailed ones.
        high = np.quantile((vertices + 8) / areas, 0.9, method="lower")
        believed = round(np.minimum(vertices, 2 * high * areas).sum())
        return cls(clicks, believed, pixels, any_class, pixels - int(areas.sum()))

    def __bool__(self) -> bool:
        return self.any_class


@dataclass(frozen=True)
class CampaignState:
    """All that a strategy may know of a campaign."""

    settings: Settings
    round: int
    """From 1."""
    pool: Sequence[PoolImage]
    """The selectable images in id order; only ever indexed, so it may be a lazy view."""
    bought: Bought
    labelled: LabelTotals
    """The labels that have arrived, which lag behind `bought`."""
    left: Budget | None = None
    """What remains of the total budget."""
    predicted_and_real: Sequence[tuple[float, int]] = ()
    """The clicks of finished picks, from the latest round that a model chose and that has any."""
    answers: Sequence[Answer] = ()
    """Those to train on."""
    asked: Mapping[tuple[int, int, int], int] = field(default_factory=dict)
    """How often each (image id, y, x) has been asked, whether or not it is answered yet."""
    pace: Pace = CENTRAL
    most_questions: int | None = None
    """If given, the size of a round of questions, unless a budget allows fewer."""
    steering: Steering = field(default_factory=Steering)

    @property
    def seed(self) -> int:
        return round_seed(self.settings, self.round)


class Plan(Section):
    """What is decided before the pool is scored."""

    scoring: Scoring | None
    """None when the round needs no maps."""
    region_size: int
    allowance: Budget
    regions: int
    """About how many regions the allowance buys."""
    regions_per_task: int
    """How many regions of one image it takes to be worth a task's fee."""
    vertex_density: float
    """Per pixel, for pricing regions that no model has seen."""
    fusion: Fusion = "information"
    alpha: float = 0.5
    """With `fusion`, how regions are ranked."""
    questions: int = 0
    """How many to ask, in a round that buys no regions. It counts them as regions of one pixel."""

    @property
    def tasks(self) -> int:
        return math.ceil(self.regions / self.regions_per_task)

    def query(self, count: int, distinct: bool = False) -> Query:
        """The selector's query for the round's `count` best regions."""
        return Query(
            fusion=self.fusion,
            alpha=self.alpha,
            region_size=self.region_size,
            count=count,
            distinct=distinct,
        )


class Campaign(Protocol):
    """Where a round reads its labels and leaves its tasks: the ledger, or a simulation."""

    def state(self) -> CampaignState:
        """What is bought, labelled and left to spend now."""

    def mious(self) -> Sequence[float | None]:
        """The validation mIoU after each round so far."""

    def saved_plan(self) -> Plan | None:
        """This round's plan, if it has been saved."""

    def save_plan(self, plan: Plan, image_ids: Sequence[int] | None) -> None:
        """Keep the plan and the images to score, None for all, for the round to go on with."""

    def publish(self, plan: Plan, tasks: Sequence[PlannedTask]) -> bool:
        """Offer as many of the tasks as the budget allows, and return whether any was offered."""


class RegionSelector(Protocol):
    """What a strategy may ask about the scored pool's regions."""

    def find(self, query: Query) -> list[Candidate]:
        """The best free regions of the whole pool, after non-maximum suppression."""

    def embed(self, places: Sequence[Place]) -> NDArray[np.float32]:
        """A feature vector for each region, (n, D)."""


class Selector(RegionSelector, Protocol):
    """What a strategy may ask about the pool: its regions, and the cells of its index."""

    def index(self) -> Index:
        """The index, as far as it is built."""

    def uncertain(self, query: CellQuery) -> Ranked:
        """The free cells of selectable images that the scoring model would learn most from."""

    def predict(self, points: Points) -> NDArray[np.float32]:
        """The class probabilities (n, K) of the users' model; NaN for a point not in the index."""


class Compute(Selector, Protocol):
    """A round's heavy work: in this process, or on Ray Train, Ray Serve and the gRPC selector."""

    def fit(self) -> None:
        """Train the round's model on the labels so far, if there are any."""

    def score(self, plan: Plan) -> None:
        """Make the maps that the plan asks for, if it asks for any."""


def round_seed(settings: Settings, round_number: int) -> int:
    """The seed of all that is random in one round."""
    return int(np.random.SeedSequence([settings.seed, round_number]).generate_state(1)[0] >> 1)


def stop_reason(stop: StopSettings, mious: Sequence[float | None]) -> Ending | None:
    """The stopping rule that these validation scores meet, if any."""
    known = [miou for miou in mious if miou is not None]
    if known and stop.target_miou is not None and known[-1] >= stop.target_miou:
        return Ending.TARGET_REACHED
    earlier = known[: -stop.plateau_rounds] if stop.plateau_rounds else []
    if earlier and max(known[len(earlier) :]) < max(earlier) + stop.plateau_gain:
        return Ending.PLATEAU
    return None
