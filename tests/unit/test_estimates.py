import numpy as np
import pytest

from cereals_common.quality.estimates import Estimate, estimate, paired_gain
from cereals_common.quality.points import disputed, majorities, point_confusions, stratified_sample
from cereals_common.records import NO_LABEL, Answer, PoolImage

IMAGES, CELLS, SHARES = 30, 400, [0.6, 0.3, 0.08, 0.02]


def image(image_id):
    return PoolImage(image_id, "", "", 20, 20)


def test_iou_by_hand_leaves_out_a_class_that_the_labels_lack():
    found = estimate({1: np.array([[3, 1, 0], [0, 2, 2], [0, 0, 0]])}, 3)

    assert (found.iou, found.interval) == ((3 / 4, 2 / 5, None), None)
    assert found.miou == pytest.approx(0.575)
    assert estimate({1: np.zeros((2, 2))}, 2) == Estimate(None, (None, None), None)


def test_answers_count_by_their_weights_and_unsure_ones_not_at_all():
    answers = [Answer(image(1), w, 0, given, w) for given, w in [(0, 3), (1, 1), (NO_LABEL, 9)]]

    assert point_confusions(answers, [0, 0, 1], 2)[1].tolist() == [[3, 0], [1, 0]]


def given_at(*points):
    """An answer of each class in each list, which is at a point of its own."""
    return [Answer(image(1), y, 0, given) for y, classes in enumerate(points) for given in classes]


def test_a_point_is_asked_again_until_two_answers_agree_unless_it_agrees_with_the_model():
    answers = given_at([0], [1], [1, 1], [1, 0], [1, 0, 2], [NO_LABEL], [1, NO_LABEL], [2])

    again = disputed(answers, [0] * len(answers), asked={(1, 7, 0): 2})

    assert [each.y for each in again] == [1, 3]


def test_a_point_counts_once_for_its_majority():
    answers = given_at([1, 0, 0], [1, 1], [NO_LABEL, 0])

    assert point_confusions(answers, [0] * 7, 2)[1].tolist() == [[2, 0], [1, 0]]
    assert [each.class_id for each in majorities(answers)] == [0, 1, 0]


def test_a_lone_contradiction_counts_as_others_like_it_turned_out():
    def lone_counts_against_the_model(others):
        asked_again = given_at(*[others] * 20)
        both = [*asked_again, Answer(image(2), 0, 0, 1)]
        return point_confusions(both, [0] * len(both), 2)[2][1, 0]

    assert lone_counts_against_the_model([1, 1]) == 1
    assert lone_counts_against_the_model([1, 0, 0]) < 0.1


def test_an_outdated_answer_does_not_contradict_a_class_that_came_later():
    answers = [Answer(image(1), y, 0, 0, maybe=(1,)) for y in range(2)]

    assert point_confusions(answers, [0, 1], 2)[1].tolist() == [[1, 0], [0, 0]]


def test_the_breakdown_names_the_worst_images_and_what_is_confused():
    by_image = {1: [[90, 10], [0, 0]], 2: [[40, 40], [0, 20]], 3: [[100, 0], [0, 0]]}

    found = estimate({id_: np.array(each) for id_, each in by_image.items()}, 2).breakdown

    assert found.worst_images == ((2, 0.4), (1, 0.1))
    assert found.confusion == ((0, 0, 230 / 300), (0, 1, 50 / 300), (1, 1, 20 / 300))
    low, high = found.iou_intervals[0]
    assert low < 230 / 280 < high and found.iou_intervals[1] is None


def test_the_interval_of_drawn_labels_allows_for_a_misnamed_shape_but_not_for_a_missed_one():
    def room_above(odd):
        usual, odd = np.array([[900, 0], [0, 900]]), np.array(odd)
        found = estimate(dict(enumerate([usual, odd] * 200)), 2, drawn=True)
        return found.interval[1] - found.miou

    assert room_above([[0, 300], [0, 0]]) > 0.2
    assert room_above([[0, 300], [0, 3000]]) < 0.05


def test_a_class_that_occurs_but_was_not_sampled_may_score_nothing():
    only_the_first = dict.fromkeys(range(9), np.array([[50, 0], [0, 0]]))

    assert estimate(only_the_first, 2).interval[0] > 0.99
    assert estimate(only_the_first, 2, occurring={0, 1}).interval[0] == pytest.approx(0.5, abs=0.01)


def test_a_gain_is_over_the_classes_that_both_models_know():
    new, old = Estimate(0.4, (0.7, 0.5, None, 0.0), None), Estimate(0.5, (0.5, 0.5, None), None)

    assert paired_gain(new, old) == pytest.approx(0.1)


def scenes(rng, images):
    """True and predicted classes, where some images are harder than others."""
    truth = rng.choice(4, (images, CELLS), p=SHARES)
    wrong = rng.random(truth.shape) < rng.uniform(0.05, 0.35, (images, 1))
    return truth, np.where(wrong, rng.choice(4, truth.shape, p=SHARES), truth)


def true_miou(truth, predicted):
    both = [((truth == c) & (predicted == c), (truth == c) | (predicted == c)) for c in range(4)]
    return np.mean([hit.sum() / union.sum() for hit, union in both])


def from_points(truth, predicted, rng, stratified=True):
    flat, count = predicted.ravel(), 400
    cells, weights = rng.choice(flat.size, count), np.ones(count)
    if stratified:
        edge = rng.random(flat.size, np.float32)
        cells, weights = stratified_sample(flat, edge, np.ones(flat.size), count, rng)
    answers = [
        Answer(image(cell // CELLS), cell, 0, truth.ravel()[cell], weight)
        for cell, weight in zip(cells, weights, strict=True)
    ]
    return estimate(point_confusions(answers, flat[cells], 4), 4)


def test_the_interval_of_stratified_points_holds_the_pools_miou():
    rng = np.random.default_rng(0)
    true = true_miou(*scenes(rng, 3000))

    found = [from_points(*scenes(rng, IMAGES), rng) for _ in range(100)]

    assert sum(low <= true <= high for low, high in (each.interval for each in found)) >= 90
    assert np.mean([each.miou for each in found]) == pytest.approx(true, abs=0.015)


def test_stratified_points_say_more_than_as_many_uniform_ones():
    rng = np.random.default_rng(0)
    pool = scenes(rng, IMAGES)

    stratified, uniform = (
        np.std([from_points(*pool, rng, how).miou for _ in range(60)]) for how in (True, False)
    )

    assert stratified < uniform
