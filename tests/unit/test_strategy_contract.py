"""What every strategy promises. That none reads ground truth is in `test_simulation.py`."""

from decimal import Decimal
from itertools import combinations

import pytest

from cereals_common.geometry.regions import Region
from cereals_common.round import Plan
from cereals_common.selection.strategies import STRATEGIES
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.storage.store import FolderStore
from tests.support.planning import Rounds, image

SIZES = [(96, 128), (129, 127), (50, 40), (55, 160)]
MONEY = {"currency": "USD", "fee": "0.05", "per_click": "0.002"}


@pytest.fixture(params=STRATEGIES)
def start(request, tmp_path):
    def start(images=24, selection=(), **settings):
        selection = {"strategy": request.param, "grid": (4, 4), **dict(selection)}
        pool = [image(3 * n + n % 2, SIZES[n % 4]) for n in range(1, images + 1)]
        return Rounds(Settings(selection=selection, **settings), pool, FolderStore(tmp_path))

    return start


def test_the_seed_decides_the_picks(start):
    def picks(seed):
        rounds = start(seed=seed)
        return [rounds.play() for _ in range(3)]

    assert all(picks(1))
    assert picks(1) == picks(1) != picks(2)


@pytest.mark.parametrize("budget", ["1500 clicks", "60000 pixels", "4 money"])
def test_a_round_spends_most_of_its_allowance_and_no_more(start, budget):
    price = MONEY if "money" in budget else {}
    rounds = start(48, budget={"round": budget, "total": "1e6 clicks"}, price=price)
    rounds.play()
    tasks, (allowance, card) = rounds.play(), (rounds.settings.budget.round, rounds.settings.price)

    spent = sum(card.cost(allowance.unit, task.clicks, task.pixels) for task in tasks)

    assert allowance.amount * Decimal("0.6") < spent <= allowance.amount


def test_what_is_left_of_the_total_caps_a_round(start):
    rounds = start(budget={"round": "1e6 clicks"}, selection={"seed_images": 10})
    for _ in range(2):
        tasks = rounds.play(left=Budget(Decimal(40_000), "pixels"))
        assert 0 < sum(task.pixels for task in tasks) <= 40_000


@pytest.mark.parametrize("returned", [True, False], ids=["returned", "held by vendors"])
def test_no_pixel_is_bought_twice_until_the_pool_is_exhausted(start, returned):
    rounds = start(6, budget={"round": "20000 pixels"})
    rounds.bought[rounds.pool[0].id].append(Region(5, 7, 30, 31))

    assert [] in (rounds.play(returned=returned) for _ in range(30))

    for each in rounds.pool:
        regions = rounds.bought[each.id]
        assert regions
        assert all(region.overlap(Region.whole(each.size_hw)) == region for region in regions)
        assert not any(one.overlap(other) for one, other in combinations(regions, 2))


def test_a_plan_survives_being_stored(start):
    rounds = start()
    for _ in range(2):
        rounds.play()
        assert Plan.model_validate_json(rounds.plan.model_dump_json()) == rounds.plan


def test_an_empty_pool_gives_no_tasks(start):
    assert start(0).play() == []
