"""What every strategy must do, checked on made-up predictions with no model and no project."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.learning.index import (
    CellQuery,
    Index,
    IndexCells,
    Points,
    Ranked,
    best_of,
    open_index,
    outside,
    put_shard,
)
from cereals_common.models.tiles import grid_size
from cereals_common.records import Answer, Candidate, PlannedTask, PoolImage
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
from cereals_common.tasks.types import TYPES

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
    asked: Counter[tuple[int, int, int]] = field(default_factory=Counter)
    answers: list[Answer] = field(default_factory=list)

    def run(self, returned: bool = True, **state: Any) -> list[PlannedTask]:
        """Buy the next round's tasks; their labels arrive at once if `returned`."""
        self.number += 1
        strategy = strategy_of(self.settings.selection)
        state |= {"asked": self.asked, "answers": self.answers}
        now = CampaignState(
            self.settings, self.number, self.pool, self.bought, self.labelled, **state
        )
        self.plan = Plan.model_validate_json(strategy.plan(now).model_dump_json())
        tasks = strategy.select(now, self.plan, self)
        images, clicks, pixels = {image.id: image for image in self.pool}, 0.0, 0
        for task in tasks:
            if regions := TYPES[task.type].footprint(task.candidates):
                self.bought[task.image_id] += regions
                clicks, pixels = clicks + task.clicks, pixels + task.pixels
            else:
                points = [(c.image_id, c.region.top, c.region.left) for c in task.candidates]
                self.asked.update(points)
                self.answers += (Answer(images[i], y, x, 0) for i, y, x in points if returned)
        if returned and tasks:
            clicks, pixels = self.labelled.clicks + clicks, self.labelled.pixels + pixels
            self.labelled = LabelTotals(round(clicks), round(0.02 * pixels), pixels, True)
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

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory()

    def index(self) -> Index:
        """An index of random features, with a cell every 12 pixels."""
        store = FolderStore(Path(self._folder.name))
        index, shard = open_index(store, self.settings, self.pool), {}
        for image in index.missing(self.pool):
            yx = np.mgrid[: image.height : 12, : image.width : 12].reshape(2, -1).T
            noise = np.random.default_rng(image.id).random((len(yx), 17), np.float32)
            shard[image.id] = IndexCells.of(np.insert(yx, 0, image.id, 1), noise[:, 0], noise)
        put_shard(store, index.spec.prefix, "", 16, shard)
        return open_index(store, self.settings, self.pool)

    def uncertain(self, query: CellQuery) -> Ranked:
        cells = self.index().cells(image.id for image in self.pool)
        free = cells[outside(cells.points, self.bought)]
        return best_of([Ranked(free.points, free.edge)], query.count)

    def predict(self, points: Points) -> NDArray[np.float32]:
        return np.tile(np.array([1, 0, 0], np.float32), (len(points), 1))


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
        if allowance.unit == "pixels" and rounds.plan.questions:
            continue  # questions buy no pixels
        efforts = [(TYPES[t.type].expected_effort(t.candidates), t.pixels) for t in tasks]
        spent = sum(card.cost(allowance.unit, *each) for each in efforts)
        assert allowance.amount * Decimal("0.6") < spent <= allowance.amount, f"{spent} of {aim}"


def what_is_left_of_the_total_caps_a_round(name: str) -> None:
    rounds = _rounds(name, 600, budget={"round": "1e6 clicks"})
    for _ in range(2):
        tasks = rounds.run(left=Budget(Decimal(2000), "clicks"))
        clicks = sum(task.clicks for task in tasks)
        assert 0 < clicks <= 2000, f"{clicks} clicks were bought with 2,000 left"


def no_pixel_is_bought_twice_until_the_pool_is_exhausted(name: str) -> None:
    for returned in (True, False):
        rounds = _rounds(name, 6, budget={"round": "20000 pixels"})
        rounds.bought[rounds.pool[0].id].append(Region(5, 7, 30, 31))
        assert [] in (rounds.run(returned) for _ in range(30)), "the pool never ran out"
        assert {*rounds.asked.values()} <= {1}, "a point was asked again without a reason"
        for image in rounds.pool:
            regions, whole = rounds.bought[image.id], Region.whole(image.size_hw)
            asked = any(image.id == image_id for image_id, *_ in rounds.asked)
            assert regions or asked, "an image was never bought"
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
