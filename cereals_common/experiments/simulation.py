"""One run of one strategy, round by round, through the steps that production takes."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cereals_common.data.images import encode_png
from cereals_common.errors import BadInputError
from cereals_common.experiments.oracle import Oracle, quality_of
from cereals_common.experiments.results import (
    BoughtRegion,
    MapPicture,
    RoundResult,
    ValidationScore,
    parse,
)
from cereals_common.experiments.true_cost import with_true_cost
from cereals_common.geometry.regions import Region
from cereals_common.learning.job import Trained
from cereals_common.models.build import build_model
from cereals_common.models.devices import best_device
from cereals_common.records import Patch, PlannedTask, PoolImage
from cereals_common.round import Campaign, LabelTotals, next_tasks, plan_round, stop_reason
from cereals_common.scoring.embed import embed_regions
from cereals_common.scoring.maps import score_images
from cereals_common.selection.draws import Place
from cereals_common.selection.maps import Maps
from cereals_common.selection.search import find_candidates
from cereals_common.selection.shards import Shard, read_maps, write_shard
from cereals_common.selection.sizing import WHOLE_IMAGES
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.settings.scoring import Scoring
from cereals_common.storage.store import FolderStore, Store, put_by_content

PICTURES = 3


@dataclass(frozen=True)
class RunConfig:
    """Settings to try; their `seed` is the run's."""

    settings: Settings
    true_cost: bool = False


def rounds(replay: Oracle, config: RunConfig) -> Generator[RoundResult, None, str]:
    """Each round, from the store where it was played before; returns why there are no more."""
    settings = config.settings
    key = replay.key(settings, "selection", "scoring", "budget", "price")
    player, mious = _Player(replay, config), []
    for number in count(1):
        name = f"runs/{key}{'-true-cost' * config.true_cost}/{number}.json"
        if replay.store.exists(name):
            played = parse(RoundResult, replay.store.get(name), name)
        elif isinstance(outcome := player.play(), str):
            return outcome
        else:
            replay.store.put(name, (played := outcome).model_dump_json().encode())
        player.history.append(played)
        yield played
        mious.append(played.quality.miou)
        if reason := stop_reason(settings, mious):
            break
    return str(reason)


def most_picked(picks: Sequence[BoughtRegion]) -> list[int]:
    """The images of a round that are worth a picture."""
    return [image_id for image_id, _ in Counter(p.image_id for p in picks).most_common(PICTURES)]


@dataclass
class _Player:
    """Plays the round after `history`, first catching up with any that it did not play itself."""

    replay: Oracle
    config: RunConfig
    history: list[RoundResult] = field(default_factory=list)
    patches: list[Patch] = field(default_factory=list)
    trained: Trained | None = None

    def play(self) -> RoundResult | str:
        replay, settings, number = self.replay, self.config.settings, len(self.history) + 1
        if missed := [pick for past in self.history for pick in past.picks][len(self.patches) :]:
            self._learn([replay.label(replay.images[p.image_id], p.region) for p in missed], number)
        campaign = self._campaign()
        plan = plan_round(settings, campaign)
        with tempfile.TemporaryDirectory() as scratch:
            maps = FolderStore(Path(scratch))
            shards = [self._score(maps, plan.scoring)] if plan.scoring else []
            tasks = next_tasks(
                settings,
                campaign,
                plan,
                lambda query: find_candidates(maps, shards, query, campaign.bought).candidates,
                self._embed,
            )
            picks, patches, spent = self._buy(tasks)
            if not picks:
                return "budget spent" if tasks else "pool exhausted"
            pictures = [self._picture(maps, s, i) for s in shards for i in most_picked(picks)]
        self._learn(patches, number + 1)
        nothing = ValidationScore(miou=0, iou=(None,) * len(replay.dataset.classes))
        return RoundResult(
            number=number,
            region_size=plan.region_size if plan.region_size < WHOLE_IMAGES else None,
            scored=bool(shards),
            picks=tuple(picks),
            spent=float(spent),
            clicks=sum(patch.clicks for patch in self.patches) / replay.totals.clicks,
            pixels=sum(patch.region.pixels for patch in self.patches) / replay.totals.pixels,
            quality=quality_of(self.trained) if self.trained else nothing,
            maps=tuple(pictures),
        )

    @property
    def _spent(self) -> Decimal:
        return Decimal(str(self.history[-1].spent if self.history else 0))

    def _campaign(self) -> Campaign:
        budget, bought = self.config.settings.budget, defaultdict(list)
        for patch in self.patches:
            bought[patch.image.id].append(patch.region)
        left = budget.total and Budget(budget.total.amount - self._spent, budget.total.unit)
        pool, number = self.replay.dataset.train, len(self.history) + 1
        latest = next((past.picks for past in self.history[::-1] if past.scored), ())
        return Campaign(
            number,
            pool,
            dict(bought),
            LabelTotals.of(self.patches),
            budget.round,
            left,
            [(pick.predicted_clicks, pick.clicks) for pick in latest],
        )

    def _learn(self, patches: Sequence[Patch], round_number: int) -> None:
        self.patches += patches
        if LabelTotals.of(self.patches):
            self.trained = self.replay.train(self.config.settings, self.patches, round_number)

    def _score(self, store: Store, request: Scoring) -> Shard:
        assert self.trained
        replay, model, pool = self.replay, self.trained.scoring_model, self.replay.dataset.train
        settings = self.config.settings.scoring

        def scored() -> Iterator[tuple[PoolImage, Maps]]:
            found = score_images(model, pool, replay.dataset.load, request, settings, replay.cache)
            for done, (image, maps) in enumerate(found):
                replay.progress("scoring", done, len(pool))
                if isinstance(maps, BadInputError):
                    raise maps
                if self.config.true_cost:
                    whole = replay.label(image, Region.whole(image.size_hw))
                    maps = with_true_cost(maps, whole, request.region_size)
                yield image, maps

        return write_shard(store, "maps/", scored(), request.region_size)

    def _embed(self, places: list[Place]) -> NDArray[np.float32]:
        settings, dataset = self.config.settings, self.replay.dataset
        self.replay.progress("comparing regions", 0, 0)
        if self.trained:
            model = self.trained.scoring_model
        else:
            model = build_model(settings.model, ["a", "b"]).to(best_device())
        return embed_regions(model, places, dataset.load, settings.scoring, self.replay.cache)

    def _buy(self, tasks: Sequence[PlannedTask]) -> tuple[list[BoughtRegion], list[Patch], Decimal]:
        """Label tasks in order, for as long as the total pays their real price."""
        settings, spent = self.config.settings, self._spent
        total, picks, patches = settings.budget.total, list[BoughtRegion](), list[Patch]()
        for task in tasks:
            image = self.replay.images[task.image_id]
            drawn = [self.replay.label(image, wanted.region) for wanted in task.candidates]
            clicks = sum(patch.clicks for patch in drawn)
            cost = settings.price.cost(total.unit if total else "clicks", clicks, task.pixels)
            if total and spent + cost > total.amount:
                break
            spent += cost
            patches += drawn
            picks += (
                BoughtRegion(
                    image_id=image.id, region=c.region, predicted_clicks=c.clicks, clicks=p.clicks
                )
                for c, p in zip(task.candidates, drawn, strict=True)
            )
        return picks, patches, spent

    def _picture(self, store: Store, shard: Shard, image_id: int) -> MapPicture:
        def keep(values: NDArray[np.float32]) -> str:
            grey = np.rint(255 * values / (values.max() or 1)).astype(np.uint8)
            return put_by_content(self.replay.store, "pictures/", encode_png(grey), ".png")

        maps = read_maps(store, shard, image_id)
        return MapPicture(
            image_id=image_id, information=keep(maps.information), clicks=keep(maps.clicks)
        )
