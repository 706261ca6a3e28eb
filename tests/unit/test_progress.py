from types import SimpleNamespace

import pytest

from cereals_common.quality.progress import (
    Evaluation,
    comparable_mious,
    deserves_promotion,
    labels_stopped_paying,
    stopping_scores,
)
from cereals_common.round import stop_reason
from cereals_common.settings.selection import StopSettings


def model(model_id, miou, gain=None, **more):
    known = Evaluation(baseline_id=model_id - 1, gain=gain, **more)
    return SimpleNamespace(id=model_id, miou=miou, iou=(0.5, 0.5), evaluation=known)


@pytest.mark.parametrize("growth", [1, 2, 1000, 10**9])
def test_a_fall_from_92_to_2_is_never_promoted(growth):
    assert not deserves_promotion(0.02, -0.9, growth, max_drop=0.05)


def test_a_lucky_first_model_gives_way_as_the_labels_grow():
    later = zip([0.60, 0.61, 0.62, 0.63], [2, 3, 4.2, 5.9], strict=True)

    promoted = [deserves_promotion(miou, miou - 0.75, growth, 0.05) for miou, growth in later]

    assert promoted == [False, False, True, True]


def test_spoilt_labels_do_not_replace_a_model_of_nearly_as_many():
    assert not deserves_promotion(0.52, -0.1, 1.4, max_drop=0.05)
    assert deserves_promotion(0.58, -0.04, 1, max_drop=0.05)


def test_an_early_score_on_few_labels_is_no_plateau_once_it_is_measured_again():
    history = [model(1, 0.80), model(2, 0.45, gain=0.10), model(3, 0.55, gain=0.10)]

    scores = [*comparable_mious(history).values()]

    assert scores == pytest.approx([0.35, 0.45, 0.55])
    assert stop_reason(StopSettings(plateau_rounds=2), scores) is None


def test_scores_that_cannot_be_linked_to_the_last_are_left_out():
    assert comparable_mious([model(1, 0.8), model(2, 0.4), model(3, None)]) == {2: 0.4}


def test_a_drop_within_its_noise_is_promoted():
    assert deserves_promotion(0.52, -0.1, 1.4, max_drop=0.05, error=0.06)
    assert not deserves_promotion(0.52, -0.1, 1, max_drop=0.05, error=0.06)
    assert not deserves_promotion(0.2, -0.3, 1.4, max_drop=0.05, error=0.2)


@pytest.mark.parametrize(("error", "stops"), [(0, True), (0.03, False)])
def test_a_dip_within_its_noise_is_no_plateau(error, stops):
    history = [model(1, 0.6), *(model(n, 0.61 - n / 100, -0.01, gain_error=error) for n in (2, 3))]

    scores = [*stopping_scores(history).values()]

    assert bool(stop_reason(StopSettings(plateau_rounds=2), scores)) is stops
    assert scores[-1] == pytest.approx(0.58)


def test_nothing_stops_on_a_few_validation_points():
    assert stopping_scores([model(1, 0.9, points=25)]) == {}
    assert stopping_scores([model(1, 0.9, points=40)]) == {1: 0.9}


def test_a_change_of_the_classes_starts_the_comparison_afresh():
    history = [model(1, 0.8), model(2, 0.6, 0.0, class_changes=("added van",)), model(3, 0.7, 0.1)]

    assert [*comparable_mious(history)] == [2, 3]


@pytest.mark.parametrize(("gain", "stopped"), [(0, True), (0.02, False)])
def test_labels_have_stopped_paying_when_doubling_them_gains_little(gain, stopped):
    history = [
        model(n, 0.5 + n * gain, gain, clicks=round(400 * 1.4**n), interval=(0.45, 0.55))
        for n in range(1, 9)
    ]

    assert labels_stopped_paying(history) is stopped
    assert not labels_stopped_paying(history[:3])
