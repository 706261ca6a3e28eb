import pytest

from cereals_common.experiments.curves import common_budgets, crossing, mean_curve, mean_miou, times
from cereals_common.experiments.results import CurvePoint
from cereals_common.tasks.effort import Effort


def curve(*points):
    return [CurvePoint(clicks=clicks, pixels=clicks / 2, miou=miou) for clicks, miou in points]


def test_the_first_crossing_is_interpolated_on_a_log_scale():
    found = crossing(curve((0.01, 0.4), (0.16, 0.8), (0.3, 0.5), (0.4, 0.9)), 0.7)

    assert (found.clicks, found.pixels) == pytest.approx((0.08, 0.04))


def test_times_are_read_off_the_effort_at_each_level():
    def point(clicks, miou):
        effort = Effort(tasks=10 * clicks, shapes=30 * clicks, clicks=100 * clicks, answers=10)
        return CurvePoint(clicks=clicks, pixels=0, miou=miou, effort=effort)

    found = times([point(0.1, 0.46), point(0.4, 0.49)], full_miou=0.5)

    # At 0.2: two tasks, six shapes of which four need a mask, twenty clicks and ten answers.
    assert found.t95.hand == pytest.approx(2 * 5 + 6 * 2 + 20 * 1.5 + 10 * 2.1)
    assert found.t95.assisted == pytest.approx(2 * 5 + 6 * 2 + 4 * 14 + 10 * 2.1)
    assert found.t99 is None


def test_a_level_is_never_crossed_outside_the_curve():
    assert crossing(curve((0.1, 0.8), (0.2, 0.9)), 0.7).clicks == 0.1
    assert crossing(curve((0.1, 0.8), (0.2, 0.9)), 0.95) is None
    assert crossing([], 0.5) is None


def test_seeds_are_averaged_at_equal_clicks_and_an_ended_run_stays_level():
    mean = mean_curve([curve((0.1, 0.2), (0.4, 0.6)), curve((0.2, 0.6), (0.8, 0.8))])

    assert [point.clicks for point in mean] == [0.2, 0.4, 0.8]
    assert [point.pixels for point in mean] == pytest.approx([0.1, 0.2, 0.4])
    assert [point.miou for point in mean] == pytest.approx([0.5, 0.65, 0.7])


def test_mean_miou_weighs_each_doubling_alike_over_the_budgets_that_all_share():
    rising = curve(*((2**step / 64, step / 10) for step in range(7)))
    budgets = common_budgets([rising, curve((1 / 16, 0), (2, 0))])

    assert budgets == (1 / 16, 1)
    assert mean_miou(rising, budgets) == pytest.approx(0.4, abs=0.01)
    assert common_budgets([curve((0.1, 0)), curve((0.2, 0))]) is None


def test_pixels_rise_in_a_straight_line_between_a_seeds_rounds():
    """Interpolating their price instead would put 27.5% of the pixels in the middle."""
    cheap_then_dear = [
        CurvePoint(clicks=0.01, pixels=0.01, miou=0),
        CurvePoint(clicks=0.99, pixels=0.099, miou=1),
    ]
    other = [
        cheap_then_dear[0],
        CurvePoint(clicks=0.5, pixels=0.0545, miou=0.5),
        cheap_then_dear[1],
    ]

    mean = mean_curve([cheap_then_dear, other])

    assert [point.pixels for point in mean] == pytest.approx([0.01, 0.0545, 0.099])
