import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cereals_common.data.dataset import open_dataset
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.records import PoolImage
from cereals_common.settings import Settings
from tests.support.drawing import box, label_arrays, polygon, trace

IMAGE = PoolImage(1, "", "", 64, 64)
WHOLE = Region(0, 0, 64, 64)
REGION = Region(16, 16, 32, 32)
BACKDROP = polygon(0, box(-1, -1, 65, 65))
TRIANGLE = polygon(1, [(20, 20), (28, 20), (24, 28)])


def clicks(shapes, region=REGION, **options):
    return make_patch(IMAGE, region, shapes, **options).clicks


def painted(*boxes):
    labels = np.full((64, 64), 255, np.uint8)
    for class_id, (left, top, right, bottom) in enumerate(boxes):
        labels[top:bottom, left:right] = class_id
    return brushes(labels)


def test_overshooting_polygon_labels_its_region_for_four_clicks():
    patch = make_patch(IMAGE, REGION, [polygon(2, box(3, 3, 50, 50))])
    assert patch.labels.shape == (16, 16) and (patch.labels == 2).all()
    assert (patch.clicks, len(patch.vertices_xy)) == (4, 0)


def test_clipped_polygon_costs_inner_vertices_border_changes_and_corners():
    wedge = polygon(1, [(24, 24), (60, 18), (60, 30)])
    patch = make_patch(IMAGE, REGION, [BACKDROP, wedge])
    assert patch.clicks == 1 + 2 + 4
    assert patch.vertices_xy.tolist() == [[24, 24]]


def test_following_the_border_costs_the_same_as_overshooting_it():
    overshooting = [BACKDROP, polygon(1, box(24, 0, 60, 60))]
    following = [polygon(0, box(16, 16, 24, 32)), polygon(1, box(24, 16, 32, 32))]
    by_hand = [polygon(0, box(15.8, 16.3, 24, 31.7)), polygon(1, box(24, 16.2, 31.9, 32.1))]
    assert clicks(overshooting) == clicks(following) == clicks(by_hand) == 2 + 4


def test_whole_image_pays_for_no_border():
    assert clicks([TRIANGLE], WHOLE) == clicks([BACKDROP, TRIANGLE], WHOLE) == 3
    assert clicks([TRIANGLE], WHOLE, fill=0) == 3
    assert clicks([polygon(1, box(0, 0, 30, 64))], WHOLE) == 4


def test_collinear_and_repeated_points_are_free():
    padded = [(20, 20), (20, 20), (22, 20), (25.3, 20), (28, 20), (26, 24), (24, 28), (20, 20)]
    assert clicks([BACKDROP, polygon(1, padded)]) == clicks([BACKDROP, TRIANGLE]) == 3 + 4


def test_gentle_curve_is_not_taken_for_a_line():
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    circle = polygon(1, 32 + 30 * np.column_stack([np.cos(angles), np.sin(angles)]))
    assert clicks([circle], WHOLE) == 300


@pytest.mark.parametrize(
    "prelabel", [[BACKDROP, TRIANGLE], painted((0, 0, 64, 64), (20, 20, 26, 26))]
)
def test_unchanged_prelabel_is_free_and_teaches_no_cost(prelabel):
    patch = make_patch(IMAGE, REGION, prelabel, prelabel=prelabel)
    assert (patch.clicks, patch.vertices_xy) == (0, None)
    assert clicks(trace(patch.labels, 16, 16), prelabel=prelabel) == 0


def test_corrected_prelabel_costs_only_the_corrections():
    moved = polygon(1, [(20, 20), (28, 20), (22, 30)])
    assert clicks([BACKDROP, moved], prelabel=[BACKDROP, TRIANGLE]) == 1
    base = painted((0, 0, 64, 64))
    assert clicks(painted((0, 0, 64, 64), (20, 20, 26, 26)), prelabel=base) == 4


def test_mask_costs_the_traced_vertices_of_its_own_crop():
    assert clicks(painted((0, 0, 64, 64))) == 4
    assert clicks(painted((0, 0, 24, 64), (24, 0, 64, 64))) == 4 + 4


def test_brush_work_teaches_the_cost_model_its_outline():
    patch = make_patch(IMAGE, REGION, painted((0, 0, 64, 64), (20, 20, 26, 26)))
    assert patch.clicks == 4 + 4
    assert sorted(map(tuple, patch.vertices_xy)) == sorted(box(20.5, 20.5, 25.5, 25.5))


def test_speck_is_free_but_a_sliver_costs_three():
    square = (18, 18, 26, 26)
    assert clicks(painted(square, (28, 28, 30, 30))) == 4
    assert clicks(painted(square, (30, 30, 50, 50))) == 4 + 3
    assert clicks(painted(square, (31, 20, 50, 30))) == 4 + 3  # a line, which traces to 2 points
    assert clicks(painted(square, (0, 0, 2, 2)), Region(0, 0, 32, 32)) == 4  # nothing cuts it


def test_brush_among_polygons_adds_its_inner_vertices():
    assert clicks([BACKDROP, TRIANGLE, *painted((18, 26, 23, 31))]) == 3 + 4 + 4


@given(label_arrays, st.sampled_from([trace, brushes]))
def test_region_costs_at_least_its_corners_wherever_it_lies(labels, outline):
    def cost(top, left):
        return clicks(outline(labels, top, left), Region.whole(labels.shape).shifted(top, left))

    assert cost(3, 5) == cost(40, 17) >= 4


def test_camvid_costs_what_an_independent_count_found(shared):
    camvid = open_dataset(shared / "data/camvid", Settings())
    whole = Region(0, 0, 360, 480)
    total = sum(
        make_patch(image, whole, camvid.answer(image, whole)).clicks for image in camvid.train
    )
    assert camvid.simulated_clicks and round(total / len(camvid.train)) == 1219
