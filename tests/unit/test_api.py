import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from cereals_common.api import Prediction, Region, Strategy, select_regions
from cereals_common.errors import BadInputError, UsageError

STRATEGIES = ["value-per-click", "cereals", "entropy"]
SQUARE = Region(16, 16, 32, 32)


def doubtful_in(*regions, size_hw=(48, 64), doubt=0.4):
    second = np.zeros(size_hw)
    for region in regions:
        second[region.slices] = doubt
    return np.stack([1 - second, second])


def places(picks):
    return [(pick.image, pick.region) for pick in picks]


def test_the_examples_in_the_docs_run_without_ray_or_a_server():
    page = (Path(__file__).parents[2] / "docs/python-api.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    check = "import sys; assert not {'ray', 'grpc', 'sqlalchemy', 'minio'} & set(sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", "\n".join([*examples, check])])
    assert output.count(b"Region(") == 10


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_doubtful_region_is_picked(strategy):
    spot = Region(8, 20, 32, 44)
    pool = {"sure": doubtful_in(), "unsure": doubtful_in(spot)}
    [pick] = select_regions(pool, pool.get, 1, region_size=16, strategy=strategy)
    assert (pick.image, spot.overlap(pick.region)) == ("unsure", pick.region)


def test_a_thin_line_of_uncertainty_counts_only_for_strategies_that_keep_it():
    pool = {"edge": doubtful_in(Region(0, 8, 48, 16)), "area": doubtful_in(SQUARE, doubt=0.02)}
    default, plain = (
        select_regions(pool, pool.get, 1, region_size=16, strategy=name)[0].image
        for name in ("value-per-click", "entropy")
    )
    assert (default, plain) == ("area", "edge")


def test_a_users_own_measure_and_reranking_choose_the_picks():
    pool = {"unsure": doubtful_in(SQUARE), "sure": doubtful_in(SQUARE, doubt=1)}
    surest = Strategy(
        measure=lambda probabilities, prior: probabilities[:, 1], fusion="information"
    )
    backwards = replace(surest, rerank=lambda shortlist: shortlist.candidates[::-1])

    first, last = (
        select_regions(pool, pool.get, 1, region_size=16, strategy=each)
        for each in (surest, backwards)
    )

    assert places(first) == [("sure", SQUARE)]
    assert last[0].information == 0


def test_entropy_and_clicks_by_hand():
    pool = {1: doubtful_in(Region(16, 16, 32, 32), doubt=0.5)}
    [pick] = select_regions(pool, pool.get, 1, region_size=16, strategy="entropy")
    assert (pick.information, pick.clicks) == (pytest.approx(256 * np.log(2)), 4)


def test_of_two_equally_doubtful_regions_the_cheaper_is_first():
    spot = Region(16, 16, 32, 32)
    plain, intricate = doubtful_in(spot), doubtful_in(spot)
    intricate[:, 20:28, 20:28] = np.array([0.4, 0.6])[:, None, None]
    pool = {"intricate": intricate, "plain": plain}
    first, second = select_regions(pool, pool.get, 2, region_size=16)
    assert (first.image, second.image) == ("plain", "intricate")
    assert second.clicks > first.clicks + 4


def test_features_keep_picks_from_being_alike():
    def predict(name, with_features=True):
        features = np.ones((2, 3, 4)) * np.array([name != "c", name == "c"])[:, None, None]
        probabilities = doubtful_in(Region(0, 0, 16, 16), doubt=0.3 if name == "c" else 0.4)
        return Prediction(probabilities, features=features if with_features else None)

    plain = select_regions("abc", lambda name: predict(name, False), 2, region_size=16)
    assert [pick.image for pick in plain] == ["a", "b"]
    assert [pick.image for pick in select_regions("abc", predict, 2, region_size=16)] == ["a", "c"]


def test_regions_are_in_the_pixels_of_the_image_not_of_the_probabilities():
    coarse = torch.tensor(doubtful_in(Region(2, 4, 4, 6), size_hw=(6, 8))).bfloat16()
    picks = select_regions([0], lambda _: Prediction(coarse, (48, 64)), 1, region_size=16)
    assert places(picks) == [(0, Region(16, 32, 32, 48))]


def test_only_what_is_free_comes_back_from_many_shards():
    bought = {name: [Region(0, 0, 1, 1)] for name in range(3, 299)}
    flipped = doubtful_in(size_hw=(8, 8))[:, ::-1]
    picks = select_regions([*range(300), 0], lambda _: flipped, 10, bought=bought)
    assert places(picks) == [(name, Region(0, 0, 8, 8)) for name in (0, 1, 2, 299)]
    assert select_regions([], None, 10) == []


def test_unsized_regions_are_small_where_predictions_are_detailed():
    squares = np.kron(np.random.default_rng(0).integers(4, size=(32, 32)), np.ones((8, 8), int))
    [pick] = select_regions([0], lambda _: np.eye(4)[squares].transpose(2, 0, 1), 1)
    assert max(pick.region.size_hw) <= 48


@pytest.mark.parametrize(
    ("prediction", "cause"),
    [
        (3 * doubtful_in() - 0.5, "softmax"),
        (doubtful_in().transpose(1, 2, 0), "classes first"),
        (doubtful_in()[:1], "stack 1 - p and p"),
        (doubtful_in()[0], r"are \(48, 64\)"),
        (np.stack([doubtful_in()] * 2), r"are \(2, 2, 48, 64\)"),
        (doubtful_in() * np.nan, "NaN"),
        (Prediction(doubtful_in(), size_hw=(48, 64, 3)), "a height and a width"),
    ],
)
def test_a_bad_prediction_is_refused_naming_the_image_and_the_cause(prediction, cause):
    with pytest.raises(BadInputError, match=f"image 'x.png': .*{cause}"):
        select_regions(["x.png"], lambda _: prediction, 1)


def test_images_with_different_numbers_of_classes_are_refused():
    with pytest.raises(BadInputError, match="classes on their first axis"):
        select_regions([2, 3], lambda classes: np.full((classes, 8, 8), 1 / classes), 1)


@pytest.mark.parametrize(
    "wrong",
    [
        {"strategy": "random"},
        {"region_size": 0},
        {"count": -1},
        {"region_size": 16.0},
        {"bought": {0: [(0, 0, 8, 8)]}},
        {"bought": {0: Region(0, 0, 8, 8)}},
    ],
)
def test_a_wrong_argument_is_refused_before_any_prediction(wrong):
    with pytest.raises(UsageError, match=f"{next(iter(wrong))} is "):
        select_regions([0], None, **{"count": 1} | wrong)
