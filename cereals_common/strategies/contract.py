"""What every strategy must do, checked on made-up predictions with no model and no project."""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.models.tiles import grid_size
from cereals_common.records import Candidate, PlannedTask, PoolImage
from cereals_common.round import CampaignState, LabelTotals, Plan
from cereals_common.scoring.information import find_measure
from cereals_common.selection.draws import Place
from cereals_common.selection.maps import Maps
from cereals_common.selection.search import Query, find_candidates
from cereals_common.selection.shards import write_shard
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.storage.store import FolderStore
from cereals_common.strategies import strategy_of

_CELL = 8
_SIZES = [(96, 128), (129, 127), (50, 40), (55, 160)]


def check_strategy(name: str) -> None:
    """Raise `AssertionError` unless the named strategy passes every check of the contract."""
    for check in CHECKS:
        check(name)


@dataclass
class MadeUpRounds:
    """Runs the real strategy and search, round after round, on random predictions."""

    settings: Settings
    pool: Sequence[PoolImage]
    number: int = 0
    labelled: LabelTotals = field(default_factory=LabelTotals)
    bought: dict[int, list[Region]] = field(default_factory=lambda: defaultdict(list))

    def run(self, returned: bool = True, **state: Any) -> list[PlannedTask]:
        """Buy the next round's tasks; their labels arrive at once if `returned`."""
        self.number += 1
        strategy = strategy_of(self.settings.selection)
        now = CampaignState(
            self.settings, self.number, self.pool, self.bought, self.labelled, **state
        )
        self.plan = Plan.model_validate_json(strategy.plan(now).model_dump_json())
        tasks = strategy.select(now, self.plan, self)
        for task in tasks:
            self.bought[task.image_id] += [candidate.region for candidate in task.candidates]
        if returned and tasks:
            pixels = self.labelled.pixels + sum(task.pixels for task in tasks)
            clicks = self.labelled.clicks + round(sum(task.clicks for task in tasks))
            self.labelled = LabelTotals(clicks, round(0.02 * pixels), pixels, True)
        return tasks

    def maps(self, image: PoolImage) -> Maps:
        """The round's measure of random probabilities, and random clicks."""
        assert self.plan.scoring
        rng, grid_hw = np.random.default_rng(image.id), grid_size(image.size_hw, _CELL)
        probabilities = torch.from_numpy(rng.normal(0, 2, (1, 3, *grid_hw))).float().softmax(1)
        measure = find_measure(self.plan.scoring.measure)
        information = measure(probabilities, torch.full((3,), 1 / 3))[0].numpy()
        return Maps(information, 2 * rng.random(grid_hw, np.float32), _CELL)

    def find(self, query: Query) -> list[Candidate]:
        with tempfile.TemporaryDirectory() as folder:
            store, scored = FolderStore(Path(folder)), ((i, self.maps(i)) for i in self.pool)
            shard = write_shard(store, "", scored, query.region_size)
            return find_candidates(store, [shard], query, self.bought).candidates

    def embed(self, places: Sequence[Place]) -> NDArray[np.float32]:
        seeds = ([image.id, region.top, region.left] for image, region in places)
        return np.array([np.random.default_rng(seed).normal(size=16) for seed in seeds], np.float32)


def _rounds(name: str, images: int = 24, **settings: Any) -> MadeUpRounds:
    pool = [PoolImage(3 * n + n % 2, f"{n:016x}", "", *_SIZES[n % 4]) for n in range(1, images + 1)]
    selection = {"strategy": name, "grid": (4, 4)}
    return MadeUpRounds(Settings.model_validate({"selection": selection, **settings}), pool)


def the_seed_decides_the_picks(name: str) -> None:
    def picks(seed: int) -> list[list[PlannedTask]]:
        rounds = _rounds(name, seed=seed)
        return [rounds.run() for _ in range(3)]

    assert all(picks(1)), "a round bought nothing"
    assert picks(1) == picks(1) != picks(2), "picks must follow from the seed"


def a_round_spends_most_of_its_allowance_and_no_more(name: str) -> None:
    money = {"currency": "USD", "fee": "0.05", "per_click": "0.002"}
    for aim, price in (("1500 clicks", {}), ("60000 pixels", {}), ("4 money", money)):
        rounds = _rounds(name, 48, budget={"round": aim, "total": "1e6 clicks"}, price=price)
        tasks = [rounds.run() for _ in range(2)][-1]
        allowance, card = rounds.plan.allowance, rounds.settings.price
        spent = sum(card.cost(allowance.unit, task.clicks, task.pixels) for task in tasks)
        assert allowance.amount * Decimal("0.6") < spent <= allowance.amount, f"{spent} of {aim}"


def what_is_left_of_the_total_caps_a_round(name: str) -> None:
    rounds = _rounds(name, 600, budget={"round": "1e6 clicks"})
    for _ in range(2):
        pixels = sum(task.pixels for task in rounds.run(left=Budget(Decimal(40_000), "pixels")))
        assert 0 < pixels <= 40_000, f"{pixels} pixels were bought with 40,000 left"


def no_pixel_is_bought_twice_until_the_pool_is_exhausted(name: str) -> None:
    for returned in (True, False):
        rounds = _rounds(name, 6, budget={"round": "20000 pixels"})
        rounds.bought[rounds.pool[0].id].append(Region(5, 7, 30, 31))
        assert [] in (rounds.run(returned) for _ in range(30)), "the pool never ran out"
        for image in rounds.pool:
            regions, whole = rounds.bought[image.id], Region.whole(image.size_hw)
            assert regions, "an image was never bought"
            assert all(each.overlap(whole) == each for each in regions), "a region left its image"
            assert not any(a.overlap(b) for a, b in combinations(regions, 2)), "regions overlap"


def an_empty_pool_gives_no_tasks(name: str) -> None:
    assert _rounds(name, 0).run() == [], "tasks came from an empty pool"


CHECKS = (
    the_seed_decides_the_picks,
    a_round_spends_most_of_its_allowance_and_no_more,
    what_is_left_of_the_total_caps_a_round,
    no_pixel_is_bought_twice_until_the_pool_is_exhausted,
    an_empty_pool_gives_no_tasks,
)
