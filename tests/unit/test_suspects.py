"""Comparing labels with probabilities, and the heads that give those."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cereals_common.geometry.regions import Region
from cereals_common.learning.cross_validation import CrossValidation, FrozenFeatures
from cereals_common.learning.tiles import TileReader
from cereals_common.quality.suspects import Grid, inspect
from cereals_common.records import NO_LABEL, Answer, Patch, PoolImage
from cereals_common.scoring.maps import untrained_model
from cereals_common.settings import Settings
from tests.support.models import TINY, TINY_MODEL, Pictures

IMAGE, REGION = PoolImage(7, "", "", 200, 300), Region(100, 200, 164, 264)


def painted(*squares):
    """Class 0, with squares of (class, top, left, side)."""
    labels = np.zeros(REGION.size_hw, np.uint8)
    for class_id, top, left, side in squares:
        labels[top : top + side, left : left + side] = class_id
    return labels


def findings(drawn, seen):
    """What a model that is 99% sure of `seen` finds in `drawn`."""
    [grid], [truth] = (Grid.all_of([Patch.of(IMAGE, REGION, each)]) for each in (drawn, seen))
    sure = np.where(truth.labels[..., None] == np.arange(3), 0.99, 0.005).astype(np.float32)
    return inspect([grid], [sure]).findings


@pytest.mark.parametrize(
    ("drawn", "kind", "given_id"),
    [(painted((2, 8, 16, 32)), "class", 2), (painted(), "missed", 0)],
)
def test_wrong_object_is_named_and_boxed(drawn, kind, given_id):
    [found] = findings(drawn, painted((1, 8, 16, 32)))
    assert (found.kind, found.given, found.predicted) == (kind, given_id, 1)
    assert (found.image_id, found.box) == (7, Region(108, 216, 140, 248))
    evidence = -np.log(0.005 + 0.001) * 64 ** (1 / 3) * 2
    assert found.suspicion == pytest.approx(evidence / (evidence + 25)) and found.looks_wrong


def test_one_of_two_objects_is_a_lesser_doubt_than_the_only_one():
    one, other = (1, 0, 0, 24), (1, 36, 36, 24)
    [second], [only] = (
        findings(painted(one), painted(one, other)),
        findings(painted(), painted(other)),
    )
    assert second.kind == "segment" and second.box == only.box
    assert second.suspicion < only.suspicion


def test_shifted_edge_and_unsure_pixels_are_no_error():
    seen = painted((1, 8, 16, 32))
    assert not findings(painted((1, 12, 20, 32)), seen)
    assert not findings(painted((NO_LABEL, 8, 16, 32)), seen)
    assert not findings(painted((NO_LABEL, 0, 0, 64)), seen)


def test_several_doubtful_answers_of_a_class_outweigh_one():
    def suspicion(*given_ids):
        grids = Grid.all_of((), [Answer(IMAGE, at, 0, id_) for at, id_ in enumerate(given_ids)])
        return inspect(grids, [np.float32([[[0.9, 0.05, 0.05]]])] * len(grids)).suspicion

    assert 0 == suspicion(0, 0, NO_LABEL) < suspicion(0, 0, 1) < 0.5 < suspicion(1, 1, 1)


@given(
    arrays(np.uint8, st.tuples(*[st.integers(1, 30)] * 2), elements=st.sampled_from([0, 1, 255]))
)
def test_findings_lie_in_their_region_and_name_two_classes(labels):
    region = Region.whole(labels.shape).shifted(5, 9)
    [grid] = Grid.all_of([Patch.of(IMAGE, region, labels)])
    probabilities = np.random.default_rng(0).dirichlet([0.3] * 3, grid.labels.shape)
    for each in inspect([grid], [probabilities]).findings:
        assert each.box.overlap(region) == each.box and 0 < each.suspicion < 1
        assert each.given in (0, 1) and each.given != each.predicted


def test_huge_import_has_a_bounded_grid():
    whole = Region(0, 0, 4000, 6000)
    [grid] = Grid.all_of([Patch.of(IMAGE, whole, np.zeros(whole.size_hw, np.uint8))])
    assert 2**14 < grid.labels.size < 2**16 and (grid.points_yx().max(0) > (3970, 5970)).all()


def test_no_head_learns_from_the_submission_that_it_judges():
    pictures = Pictures(12, (32, 48))
    features = FrozenFeatures(TileReader(untrained_model(TINY_MODEL), pictures.load, None), None)
    work = {image.id: Grid.all_of([pictures.patch(image)]) for image in pictures.images}
    [first] = work[1]
    renamed = work | {1: [Grid(first.image, first.region, 2 - first.labels)]}
    before, after = (
        dict(CrossValidation.fit(features, [each], 12, 3, Settings(**TINY)).predict(work))
        for each in (work, renamed)
    )
    assert np.array_equal(before[1], after[1]) and not np.array_equal(before[2], after[2])
    assert (before[1][0].argmax(-1) == first.labels).mean() > 0.9
    assert CrossValidation.fit(features, [{1: work[1]}], 1, 3, Settings()) is None
