from itertools import count
from math import log

import pytest

from cereals.sweeper.tuning import TrialResources, trial_share
from cereals_common.errors import UsageError
from cereals_common.experiments.results import CurvePoint
from cereals_common.experiments.sweep import (
    DEFAULT,
    SweepBudgets,
    SweepRequest,
    decide,
    grid,
    paired_t_test,
    scores_of,
    span,
)
from cereals_common.settings.selection import SelectionSettings

COURSE = SweepBudgets(50, False, 64, 0.0125, (0.025, 0.05, 0.1), to_beat=(0.4, 0.5, 0.6))
RIVAL = SelectionSettings(region_size=32, fusion="g2")
DUEL = SweepRequest(region_size=[32], fusion=["g2"])


def curve(*pairs):
    return [CurvePoint(clicks=clicks, pixels=0, miou=miou) for clicks, miou in pairs]


def test_the_grid_varies_alpha_only_for_g3_and_holds_the_default_once():
    field = grid(SweepRequest(), DEFAULT, 64)
    assert field[0] == DEFAULT and len(field) == 3 * (3 + 3)
    assert {each.region_size for each in field} == {"auto", 32, 128}
    assert {each.fusion for each in field if each.alpha != 0.5} == {"g3"}


def test_the_grid_keeps_a_strategy_that_ranks_regions_and_replaces_any_other():
    paper, chance = (SelectionSettings(strategy=name) for name in ("cereals", "random-images"))
    resized = SelectionSettings(strategy="cereals", region_size=32)
    assert grid(DUEL, paper, 64) == [paper, DEFAULT, resized]
    assert grid(DUEL, chance, 64) == [chance, DEFAULT, RIVAL]


def test_runs_are_compared_at_equal_clicks_whatever_their_rounds():
    small, large = (curve(*((0.01 * by**n, n * log(by)) for n in range(9))) for by in (1.4, 3))
    scores = [[*scores_of(each, 0.02, (0.05, 0.1))] for each in (small, large)]
    assert scores[0] == pytest.approx(scores[1])
    assert scores[0][0] == pytest.approx((log(2) + log(5)) / 2)


def test_a_costly_first_round_gets_little_credit_below_its_price():
    [score] = scores_of(curve((0.07, 0.14)), 0.02, [0.05])
    assert score == pytest.approx(2 * 0.03 / log(0.05 / 0.02), rel=0.01)


def test_no_round_is_played_beyond_the_budget_asked_for():
    numbers = count(1)
    next(scores_of((curve((n / 100, 0.5))[0] for n in numbers), 0.01, (0.025, 0.1)))
    assert next(numbers) == 4


def test_a_run_that_exhausts_its_pool_keeps_its_last_miou():
    assert [*scores_of(curve((0.01, 0.5)), 0.01, (0.05, 0.1))] == pytest.approx([0.5, 0.5])


def test_a_small_set_gets_a_larger_share_and_too_small_a_share_is_refused():
    assert span(0.002, None) == (0.0125, (0.025, 0.05, 0.1))
    assert span(0.05, None) == (0.05, (0.1, 0.2, 0.4))
    with pytest.raises(UsageError, match=r"--max-clicks 0\.25 or more"):
        span(0.0625, 0.1)
    with pytest.raises(UsageError, match="label more images"):
        span(0.3, None)


def test_a_trial_may_trail_by_less_as_it_goes_on():
    assert COURSE.is_behind([0.38]) and not COURSE.is_behind([0.393])
    assert COURSE.is_behind([0.393, 0.493]) and not COURSE.is_behind([0.393, 0.497])


def test_noise_is_students_bound_on_the_mean_gain():
    rematch = paired_t_test([0.01, 0.02, 0.03])
    assert (rematch.gain, rematch.noise) == pytest.approx((0.02, 2.920 * 0.01 / 3**0.5))


@pytest.mark.parametrize(
    ("gains", "best"),
    [
        ([0.03, 0.02, 0.025, 0.03], RIVAL),
        ([0.2, 0.04, -0.02, 0.02], DEFAULT),  # lucky in the search
        ([0.002, 0.002, 0.002, 0.002], DEFAULT),  # steady, but too small to trust
        ([-0.001], DEFAULT),  # no other seed is played
    ],
)
def test_a_change_is_recommended_only_beyond_noise_on_new_seeds(gains, best):
    def play(field, stopping):
        assert all(stopping == (seed == 0) for _, seed in field)
        return [[0, 0, 0.5 + seed / 10 + gains[seed] * (each == RIVAL)] for each, seed in field]

    assert decide(DUEL, DEFAULT, COURSE, play).best == best


@pytest.mark.parametrize(
    ("node", "gpu", "share"),
    [
        ({"CPU": 2, "memory": 16e9}, True, TrialResources(1, 0)),
        ({"CPU": 16, "memory": 7e9}, True, TrialResources(8, 0)),
        ({"CPU": 4, "memory": 1e9}, True, TrialResources(4, 0)),
        ({"CPU": 16, "GPU": 1, "memory": 100e9}, True, TrialResources(4, 0.25)),
        ({"CPU": 6, "GPU": 2, "memory": 100e9}, True, TrialResources(1, 0.33)),
        ({"CPU": 16, "GPU": 1, "memory": 100e9}, False, TrialResources(1, 0)),
    ],
)
def test_trials_divide_a_node(node, gpu, share):
    assert trial_share(node, gpu) == share
