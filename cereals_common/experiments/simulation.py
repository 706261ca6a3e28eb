"""One run of one strategy on a labelled set, with this process as the compute."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cereals_common.data.images import encode_png
from cereals_common.errors import BadInputError
from cereals_common.experiments.oracle import Oracle, validation_score
from cereals_common.experiments.results import (
    BoughtRegion,
    MapPicture,
    RoundResult,
    ValidationScore,
    parse,
)
from cereals_common.experiments.true_cost import with_true_cost
from cereals_common.geometry.regions import Region
from cereals_common.learning.index import CellQuery, Index, Points, Ranked
from cereals_common.learning.job import Trained
from cereals_common.records import Answer, Candidate, Labels, Patch, PlannedTask, PoolImage
from cereals_common.round import (
    CampaignState,
    Ending,
    LabelTotals,
    Plan,
    round_seed,
    run_round,
    stop_reason,
)
from cereals_common.scoring.embed import embed_regions
from cereals_common.scoring.indexing import predict_points, uncertain_cells
from cereals_common.scoring.maps import score_images, untrained_model
from cereals_common.scoring.shard import store_maps
from cereals_common.selection.draws import Place
from cereals_common.selection.maps import Maps
from cereals_common.selection.search import Query, find_candidates
from cereals_common.selection.shards import Shard, read_maps
from cereals_common.selection.sizing import WHOLE_IMAGES
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.steering import Steering
from cereals_common.storage.store import FolderStore, Store, put_by_content
from cereals_common.strategies import strategy_of
from cereals_common.strategies.questions import round_questions
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.pace import CENTRAL

_PICTURES = 3
_NEAR_MARK = 1.15
"""A run that is within this factor of a mark aims at the one after it."""
_FIRST_DRAWN_MINUTES = 13
"""A shorter first round would buy a region or two, as no project's does."""


@dataclass(frozen=True)
class RunConfig:
    """Settings to try; their `seed` is the run's."""

    settings: Settings
    true_cost: bool = False
    errors: bool = False
    """Whether the annotators err."""
    one_schedule: bool = False
    """Whether rounds aim at the same seconds for every strategy, where `budget.round` is unset."""
    priorities: tuple[float, ...] = ()
    """By class id, if any is set."""
    untrained_minutes: float = 0
    """For a strategy that reads no model: until this time by hand, none is fitted and mIoU is 0."""


def rounds(oracle: Oracle, config: RunConfig) -> Generator[RoundResult, None, Ending]:
    """Simulate round after round, reusing stored ones, and return why there are no more."""
    settings, campaign = config.settings, SimulatedCampaign(oracle, config)
    key = oracle.key(settings, "selection", "scoring", "budget", "price")
    key += "".join(f"-{name}" for name, value in vars(config).items() if value is True)
    key += "".join(f"-{priority:g}" for priority in config.priorities)
    key += f"-untrained-{config.untrained_minutes:g}" if config.untrained_minutes else ""
    for number in count(1):
        if ending := stop_reason(settings.stop, campaign.mious()):
            break
        name = f"runs/{key}/{number}.json"
        if oracle.store.exists(name):
            campaign.history.append(parse(RoundResult, oracle.store.get(name), name))
        elif ending := _simulate_round(campaign, config.true_cost):
            break
        else:
            oracle.store.put(name, campaign.history[-1].model_dump_json().encode())
        yield campaign.history[-1]
    assert ending
    return ending


def scheduled_round(so_far: Effort, first_minutes: float = 0) -> Budget:
    """The clicks that take a run to the next mark of the schedule that all strategies share.

    Its marks are the times at which rounds of questions end, from `first_minutes` on. Clicks
    are reckoned at the run's own seconds by hand so far.
    """
    seconds, mark = CENTRAL.by_hand(so_far), 0
    while CENTRAL.answer * mark <= max(_NEAR_MARK * seconds, 60 * first_minutes):
        mark += round_questions(mark)
    each = seconds / so_far.all_clicks if seconds else CENTRAL.answer
    return Budget(Decimal(round((CENTRAL.answer * mark - seconds) / each)), "clicks")


def most_picked(picks: Sequence[BoughtRegion]) -> list[int]:
    """The ids of the few images from which a round bought the most regions."""
    return [image_id for image_id, _ in Counter(p.image_id for p in picks).most_common(_PICTURES)]


@dataclass
class SimulatedCampaign:
    """A campaign whose vendors answer at once, from the set's labels."""

    oracle: Oracle
    config: RunConfig
    history: list[RoundResult] = field(default_factory=list)
    to_score: Sequence[int] | None = None
    """The images that get maps in this round; None for all."""
    _patches: list[Patch] = field(default_factory=list)
    _trained: tuple[int, Trained] | None = None

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @cached_property
    def index(self) -> Index:
        return self.oracle.index(self.settings)

    def patches(self) -> list[Patch]:
        """The labels of all the regions bought, also in rounds that came from the store."""
        picks = [(past.number, pick) for past in self.history for pick in past.picks]
        for number, pick in picks[len(self._patches) :]:
            task = PlannedTask(pick.image_id, (Candidate(pick.image_id, pick.region, 0, 0, 0),))
            self._patches += self._work(task, number).patches
        return self._patches

    def answers(self) -> list[Answer]:
        """All the answers so far."""
        given = (answer for past in self.history for answer in past.answers)
        return [Answer(self.oracle.images[i], y, x, class_id) for i, y, x, class_id in given]

    def trained(self) -> Trained | None:
        """The model of the labels so far, fitted once for each round; None without labels."""
        number = len(self.history) + 1
        if not (self._trained and self._trained[0] == number):
            patches, answers = self.patches(), self.answers()
            too_soon = CENTRAL.by_hand(self._effort) < 60 * self.config.untrained_minutes
            if too_soon or not LabelTotals.of(patches, answers):
                return None
            indexed = strategy_of(self.settings.selection).needs_index(self.settings)
            index = self.index if indexed else None
            self._trained = (
                number,
                self.oracle.train(
                    self.settings, patches, number, answers, index, self.config.priorities
                ),
            )
        return self._trained[1]

    def state(self) -> CampaignState:
        settings, answers, bought = self.settings, self.answers(), defaultdict(list)
        if self.config.one_schedule and not settings.budget.round:
            first = 0 if strategy_of(settings.selection).asks_questions else _FIRST_DRAWN_MINUTES
            allowance = scheduled_round(self._effort, first)
            aim = settings.budget.model_copy(update={"round": allowance})
            settings = settings.model_copy(update={"budget": aim})
        for patch in self.patches():
            bought[patch.image.id].append(patch.region)
        latest = next((past.picks for past in self.history[::-1] if past.scored), ())
        total = settings.budget.total
        return CampaignState(
            settings,
            len(self.history) + 1,
            self.oracle.dataset.train,
            dict(bought),
            LabelTotals.of(self.patches(), answers),
            total and total.less(self._spent),
            [(pick.predicted_clicks, pick.clicks) for pick in latest],
            answers=answers,
            asked=Counter((answer.image.id, answer.y, answer.x) for answer in answers),
            steering=Steering(self.config.priorities),
        )

    def mious(self) -> list[float]:
        return [past.quality.miou for past in self.history]

    def saved_plan(self) -> None:
        return None

    def save_plan(self, plan: Plan, image_ids: Sequence[int] | None) -> None:
        """Keep nothing in the store: an interrupted simulation repeats its whole round."""
        self.to_score = image_ids

    def publish(self, plan: Plan, tasks: Sequence[PlannedTask]) -> bool:
        """Label tasks in order while the total pays their real price, and record the round."""
        totals, total, number = (
            self.oracle.totals,
            self.settings.budget.total,
            len(self.history) + 1,
        )
        spent, effort, patches = self._spent, self._effort, self.patches()
        picks, answers = list[BoughtRegion](), list[Answer]()
        for task in tasks:
            labels = self._work(task, number)
            pixels = sum(patch.region.pixels for patch in labels.patches)
            cost = self.settings.price.cost(
                total.unit if total else "clicks",
                labels.effort,
                pixels,
            )
            if total and spent + cost > total.amount:
                break
            spent, effort = spent + cost, effort + labels.effort
            patches += labels.patches
            picks += map(_bought, task.candidates, labels.patches)
            answers += labels.answers
        if not (picks or answers):
            return False
        result = RoundResult(
            number=number,
            region_size=plan.region_size if picks and plan.region_size < WHOLE_IMAGES else None,
            scored=bool(plan.scoring),
            picks=tuple(picks),
            answers=tuple((each.image.id, each.y, each.x, each.class_id) for each in answers),
            spent=float(spent),
            effort=effort,
            clicks=effort.all_clicks / totals.clicks,
            pixels=sum(patch.region.pixels for patch in patches) / totals.pixels,
            quality=ValidationScore(miou=0, iou=(None,) * len(self.oracle.dataset.classes)),
            maps=(),
        )
        self.history.append(result)
        return True

    def _work(self, task: PlannedTask, number: int) -> Labels:
        seed = round_seed(self.settings, number) if self.config.errors else None
        return self.oracle.work(task, seed)

    @property
    def _spent(self) -> Decimal:
        return Decimal(str(self.history[-1].spent if self.history else 0))

    @property
    def _effort(self) -> Effort:
        return self.history[-1].effort if self.history else Effort()


@dataclass
class LocalCompute:
    """Fits, scores and searches one simulated round in this process."""

    campaign: SimulatedCampaign
    maps: Store
    true_cost: bool
    shards: list[Shard] = field(default_factory=list)

    def fit(self) -> None:
        self.campaign.trained()

    def score(self, plan: Plan) -> None:
        oracle, trained, request = self.campaign.oracle, self.campaign.trained(), plan.scoring
        if not (request and trained):
            return
        pool, load, settings = oracle.dataset.train, oracle.dataset.load, self.campaign.settings
        if (ids := self.campaign.to_score) is not None:
            pool = [oracle.images[image_id] for image_id in ids]
        found = score_images(
            trained.scoring_model, pool, load, request, settings.scoring, oracle.cache
        )

        def scored() -> Iterator[tuple[PoolImage, Maps]]:
            for done, (image, maps) in enumerate(found):
                oracle.progress("scoring", done, len(pool))
                if isinstance(maps, BadInputError):
                    raise maps
                if self.true_cost:
                    whole = oracle.label(image, Region.whole(image.size_hw))
                    maps = with_true_cost(maps, whole, plan.region_size)
                yield image, maps

        self.shards = [store_maps(self.maps, "", scored(), plan.region_size).shard]

    def find(self, query: Query) -> list[Candidate]:
        bought = self.campaign.state().bought
        return find_candidates(self.maps, self.shards, query, bought).candidates

    def embed(self, places: Sequence[Place]) -> NDArray[np.float32]:
        oracle, settings = self.campaign.oracle, self.campaign.settings
        oracle.progress("comparing regions", 0, 0)
        trained = self.campaign.trained()
        model = trained.scoring_model if trained else untrained_model(settings.model)
        return embed_regions(model, places, oracle.dataset.load, settings.scoring, oracle.cache)

    def index(self) -> Index:
        return self.campaign.index

    def uncertain(self, query: CellQuery) -> Ranked:
        trained, index, bought = self.campaign.trained(), self.index(), self.campaign.state().bought
        assert trained
        return uncertain_cells(trained.scoring_model, index, index.spec.keys, query, bought)

    def predict(self, points: Points) -> NDArray[np.float32]:
        trained = self.campaign.trained()
        assert trained
        return predict_points(trained.model, self.index(), points)


def _simulate_round(campaign: SimulatedCampaign, true_cost: bool) -> Ending | None:
    """Run a round, and add its maps and the mIoU that its labels give to its record."""
    with tempfile.TemporaryDirectory() as scratch:
        compute = LocalCompute(campaign, FolderStore(Path(scratch)), true_cost)
        if ending := run_round(strategy_of(campaign.settings.selection), campaign, compute):
            return ending
        result = campaign.history[-1]
        pictures = tuple(
            _map_picture(campaign.oracle.store, image_id, read_maps(compute.maps, shard, image_id))
            for shard in compute.shards
            for image_id in most_picked(result.picks)
        )
    quality = validation_score(trained) if (trained := campaign.trained()) else result.quality
    campaign.history[-1] = result.model_copy(update={"quality": quality, "maps": pictures})
    return None


def _bought(wanted: Candidate, drawn: Patch) -> BoughtRegion:
    place = {"image_id": wanted.image_id, "region": wanted.region}
    return BoughtRegion(**place, predicted_clicks=wanted.clicks, clicks=drawn.clicks)


def _map_picture(store: Store, image_id: int, maps: Maps) -> MapPicture:
    def keep(values: NDArray[np.float32]) -> str:
        grey = np.rint(255 * values / (values.max() or 1)).astype(np.uint8)
        return put_by_content(store, "pictures/", encode_png(grey), ".png")

    information, clicks = keep(maps.information), keep(maps.clicks)
    return MapPicture(image_id=image_id, information=information, clicks=clicks)
