"""How priorities, preferred images, wishes and outdated answers bend a round."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cereals_common.geometry.regions import Region
from cereals_common.learning.index import Ranked
from cereals_common.records import Answer, PoolImage
from cereals_common.round import CampaignState, LabelTotals
from cereals_common.scoring.information import prioritised
from cereals_common.settings import Settings
from cereals_common.steering import Steering, Wish
from cereals_common.strategies import strategy_of
from cereals_common.strategies.contract import MadeUpRounds
from cereals_common.strategies.steered import Steered

POOL = [PoolImage(number, f"{number:016x}", "", 96, 128) for number in range(1, 25)]
LABELLED = LabelTotals(100, 100, 5000, True)


class Rounds(MadeUpRounds):
    def uncertain(self, query):
        points, scores = super().uncertain(query.model_copy(update={"count": 10**6}))
        rows = np.isin(points[:, 0], query.images or points[:, 0])
        return Ranked(points[rows][: query.count], scores[rows][: query.count])


def choose(name, steering, kind=Rounds, labelled=LABELLED, bought=None, clicks=200, **state):
    """The candidates of one round, in order."""
    selection = {"strategy": name, "region_size": 32}
    settings = Settings(selection=selection, budget={"round": f"{clicks} clicks"})
    rounds, steered = (
        kind(settings, POOL, bought=bought or {}),
        Steered(strategy_of(settings.selection)),
    )
    now = CampaignState(settings, 2, POOL, rounds.bought, labelled, steering=steering, **state)
    rounds.plan = steered.plan(now)
    chosen = [each for task in steered.select(now, rounds.plan, rounds) for each in task.candidates]
    for at, one in enumerate(chosen):
        others = [c.region for c in chosen[:at] if c.image_id == one.image_id]
        assert not any(map(one.region.overlap, [*others, *rounds.bought.get(one.image_id, ())]))
    return chosen


def test_uncertainty_counts_by_the_expected_priority():
    probabilities = torch.tensor([[0.5, 0.5, 0], [0.5, 0, 0.5]])
    assert prioritised(torch.ones(2), probabilities, (1, 9)).tolist() == [5, 1]
    assert prioritised(torch.ones(2), probabilities, (0.5, 1, 1, 7)).tolist() == [0.75, 0.75]


@pytest.mark.parametrize("labelled", [LabelTotals(), LABELLED])
@pytest.mark.parametrize("name", ["questions", "value-per-click", "random-regions"])
def test_three_quarters_of_a_round_go_to_preferred_images(name, labelled):
    clicks = 200 if name == "questions" else 2000
    chosen = choose(name, Steering(preferred=POOL[:12]), labelled=labelled, clicks=clicks)
    total = sum(each.clicks for each in chosen)
    assert 0.9 * clicks < total <= clicks
    assert 0.7 < sum(each.clicks for each in chosen if each.image_id <= 12) / total < 1


def test_the_rest_of_the_pool_makes_up_for_preferred_images_that_are_used_up():
    bought = {1: [Region(0, 0, 96, 128)]}
    assert len(choose("questions", Steering(preferred=POOL[:1]), bought=bought)) == 200


def test_a_wish_to_label_an_image_covers_all_of_it_that_is_not_bought():
    wish, bought = Steering(wishes=[Wish(1, "label", POOL[4])]), {5: [Region(10, 20, 42, 52)]}
    drawn = choose("value-per-click", wish, bought=bought)
    assert drawn[0].image_id == 5
    assert sum(each.region.pixels for each in drawn if each.image_id == 5) == 96 * 128 - 32 * 32
    asked = choose("questions", wish, bought=bought)
    assert [each.image_id for each in asked[:25]] == [5] * 25 and len(asked) == 225


@pytest.mark.parametrize("name", ["questions", "value-per-click"])
def test_more_like_this_begins_with_the_cell_that_is_likest(name):
    class Alike(Rounds):
        def embed(self, places):
            if places[0][1].size_hw != (13, 13):
                return super().embed(places)
            return self.index().at(np.array([[9, 48, 60]]))[0].features()[:, :16]

    chosen = choose(name, Steering(wishes=[Wish(1, "like", POOL[0], (30, 30))]), Alike)
    wished = chosen[: 25 if name == "questions" else 6]
    assert any(c.image_id == 9 and c.region.overlap(Region(48, 60, 49, 61)) for c in wished)
    assert 1 not in {each.image_id for each in wished}


def test_outdated_answers_are_asked_again_where_the_model_sees_the_later_class():
    class SeesItOnImageOne(Rounds):
        def predict(self, points):
            return np.eye(3, dtype=np.float32)[2 * (points[:, 0] == 1)]

    def asked_again(answers, out=()):
        asked = {(a.image.id, a.y, a.x): 1 + (a in out) for a in answers}
        chosen = choose("questions", Steering(), SeesItOnImageOne, answers=answers, asked=asked)
        assert len(chosen) == 200
        return [c.image_id for c in chosen if (c.image_id, c.region.top, c.region.left) in asked]

    old = [Answer(image, 1, x, 0, maybe=(2,)) for image in POOL for x in range(4)]
    searching = asked_again(old)
    assert searching.count(1) == 4 and len(searching) == 4 + 50
    examples = [replace(each, y=2, class_id=2, maybe=()) for each in old[:4]]
    examples.append(replace(examples[0], y=3))
    assert asked_again(old + examples, out=old[:1]) == [1, 1, 1]
