import numpy as np
import pytest

from cereals_common.quality.forecast import ScoredModel, forecast, stopped_paying

CLICKS = 200 * 1.4 ** np.arange(8)


def law(clicks, gap, exponent=0.5):
    return 0.8 - gap * (clicks / 200) ** -exponent


def curve(mious, clicks=CLICKS, error=0.014):
    return [ScoredModel(*each, error) for each in zip(clicks, mious, strict=True)]


def test_an_exact_power_law_is_carried_on():
    gain = forecast(curve(law(CLICKS, 0.4), error=0), 2)

    true = law(2 * CLICKS[-1], 0.4) - law(CLICKS[-1], 0.4)
    assert gain.low < true < gain.high and gain.likely == pytest.approx(true, abs=0.005)


def test_the_range_holds_the_gain_of_noisy_curves_and_beats_no_change():
    rng, held, errors = np.random.default_rng(0), [], []
    for _ in range(60):
        shape = rng.uniform(0.05, 0.5), rng.uniform(0.3, 0.8)
        true = law(np.r_[CLICKS, 2 * CLICKS[-1]], *shape) + rng.normal(0, 0.007, 9)
        gain = forecast(curve(true[:-1] + rng.normal(0, 0.01, 8)), 2)
        held.append(gain.low <= true[-1] - true[-2] <= gain.high)
        errors.append(np.abs(true[-1] - true[-2] - np.array([gain.likely, 0])))

    ours, no_change = np.mean(errors, axis=0)
    assert np.mean(held) >= 0.8 and ours < no_change


@pytest.mark.parametrize(
    "clicks", [[], [0, 0, 0, 0], [100, 200, 400], [*range(1000, 2000, 10)], [100, 101, 400, 401]]
)
def test_a_short_curve_is_too_little_to_go_on(clicks):
    assert forecast(curve([0.5] * len(clicks), clicks), 2) is None


def test_a_flat_curve_has_not_stopped_paying_while_a_class_is_barely_learnt():
    def doubling(*ious):
        flat = curve([0.5] * 8, error=0.003)
        return forecast([*flat[:-1], flat[-1]._replace(iou=ious)], 2)

    assert stopped_paying(doubling(0.5, 0.5, None, 0.5))
    assert not stopped_paying(doubling(0.9, 0.9, 0.1, 0.1))


def test_no_forecast_passes_a_perfect_score():
    assert forecast(curve(np.linspace(0.6, 0.99, 8)), 4).high == pytest.approx(0.01)
