"""The strategies that ask questions, on a made-up index."""

from collections import Counter
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np
import pytest

from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.records import NO_LABEL, Answer, PoolImage
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.strategies.contract import MadeUpRounds
from cereals_common.tasks.pace import CENTRAL

POOL = [PoolImage(n, f"{n:016x}", "", 240, 240) for n in range(1, 41)]


@dataclass
class Rounds(MadeUpRounds):
    """Its model says class 0 everywhere, as do the annotators, unless a test changes an answer."""

    pool: list = field(default_factory=lambda: POOL)

    def ask(self, **options):
        tasks = self.run(**options)
        return [(c.image_id, c.region.top, c.region.left) for t in tasks for c in t.candidates]


def rounds(strategy="questions", **settings):
    return Rounds(Settings(selection={"strategy": strategy}, **settings))


def test_rounds_double_and_then_grow_by_two_fifths_in_sheets():
    played = rounds()

    assert {(task.type, len(task.candidates)) for task in played.run()} == {("questions", 10)}
    assert [len(played.ask()) for _ in range(5)] == [50, 100, 200, 200, 240]


def test_a_given_size_is_kept_while_sheets_are_out_and_no_point_repeats():
    played = rounds()

    asked = [played.ask(returned=False, most_questions=130) for _ in range(3)]

    assert [*map(len, asked)] == [130] * 3
    assert len({point for each in asked for point in each}) == 390


def test_an_unlikely_answer_is_asked_again_until_two_agree_but_an_unsure_one_is_not():
    played = rounds()
    first = played.ask()
    for at, class_id in enumerate([1, 1, NO_LABEL]):
        played.answers[at] = replace(played.answers[at], class_id=class_id)

    assert {*played.ask(returned=False, most_questions=100)} & {*first} == {*first[:2]}
    assert not {*played.ask(returned=False, most_questions=100)} & {*first}

    for (image_id, y, x), class_id in zip(first, [1, 0], strict=False):
        played.answers.append(Answer(POOL[image_id - 1], y, x, class_id))
    assert {*played.ask(most_questions=100)} & {*first} == {first[1]}
    assert not {*played.ask(most_questions=100)} & {*first}


def test_only_selectable_images_outside_bought_regions_are_asked_about():
    played = rounds()
    played.index()
    played.pool, played.bought[1] = POOL[:2], [Region(0, 0, 240, 120)]

    asked = np.array(played.ask() + played.ask())

    assert {*asked[:, 0].tolist()} == {1, 2}
    assert asked[asked[:, 0] == 1, 2].min() >= 120


@pytest.mark.parametrize("strategy", ["questions", "value-per-second"])
def test_another_architecture_is_refused_with_the_remedy(strategy):
    with pytest.raises(UsageError, match=r"architecture is fcn8s\. Set it to frozen"):
        rounds(strategy, model={"architecture": "fcn8s"}).run()


def test_value_per_second_turns_to_regions_for_good_and_sooner_where_answering_is_slow():
    def types(pace):
        played = rounds("value-per-second")
        return [played.run(pace=pace)[0].type for _ in range(13)]

    usual, slow = types(CENTRAL), types(replace(CENTRAL, answer=12))

    assert usual == sorted(usual) and slow == sorted(slow)
    assert 0 < Counter(slow)["questions"] < Counter(usual)["questions"] < 13


def test_value_per_second_asks_for_longer_where_second_answers_differ_from_the_first():
    def rounds_of_questions(second_class):
        played = rounds("value-per-second")
        played.run()
        played.answers += [replace(each, class_id=second_class) for each in played.answers[:20]]
        played.answers.append(replace(played.answers[30], class_id=NO_LABEL))
        played.answers.append(replace(played.answers[40], x=0, y=0, class_id=1))
        return [played.run()[0].type for _ in range(12)].count("questions")

    assert rounds_of_questions(second_class=0) + 2 < rounds_of_questions(second_class=1) < 12


@pytest.mark.parametrize("strategy", ["questions", "value-per-click", "random-regions"])
def test_a_large_total_is_spent_within_ten_rounds(strategy):
    played, left = rounds(strategy), 12_000.0
    played.pool = POOL * (strategy == "questions") or [
        replace(i, height=600, width=600) for i in POOL
    ]

    for _ in range(10):
        tasks = played.run(left=Budget(Decimal(max(1, left)), "clicks"))
        left -= sum(task.clicks for task in tasks)

    assert -50 < left < 1200
