import numpy as np
import pytest

from cereals_common.experiments.mistakes import look_alikes, with_mistakes
from cereals_common.geometry.regions import Region
from cereals_common.records import NO_LABEL

ALIKE = np.arange(256, dtype=np.uint8)
ALIKE[:2] = 2, 3
HALVES = np.repeat(np.array([[0, 1]], np.uint8), 20, axis=1).repeat(40, axis=0)


def tries(region, count):
    rng = np.random.default_rng(0)
    return np.array([with_mistakes(HALVES, region, ALIKE, rng) for _ in range(count)])


def test_one_answer_in_twenty_names_the_look_alike():
    given = tries(Region(20, 10, 21, 11), 2000)

    assert {*given.ravel().tolist()} == {0, 2}
    assert (given == 2).mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(("x", "across"), [(19, 4 / 13), (18, 1 / 13), (17, 0)])
def test_the_eye_crosses_an_edge_from_two_pixels_away_at_most(x, across):
    assert (tries(Region(20, x, 21, x + 1), 1000) % 2).mean() == pytest.approx(across, abs=0.04)


def test_a_drawn_edge_wanders_by_two_pixels_and_a_shape_is_wrong_as_a_whole():
    given = tries(Region(0, 0, 40, 40), 300)

    moved = (given % 2 != HALVES).any((0, 1))
    assert np.flatnonzero(moved).tolist() == [18, 19, 20, 21]
    assert all(len(np.unique(each[:, :18])) == 1 for each in given)
    assert (given[:, 0, [0, -1]] > 1).mean() == pytest.approx(0.05, abs=0.025)


def test_a_class_looks_like_the_one_of_its_colours_and_unsure_like_none():
    labels = np.array([[0, 0, 1, 1, 2, 2, NO_LABEL]], np.uint8)
    greys = np.array([[0, 100, 255, 200, 100, 200, 0]], np.uint8)

    alike = look_alikes([(np.dstack([greys] * 3), labels)])

    assert alike[[0, 1, NO_LABEL]].tolist() == [2, 2, NO_LABEL]
