from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon
from cereals_common.geometry.tracing import brushes
from cereals_common.records import PoolImage
from cereals_common.settings import Settings
from tests.support.drawing import box, label_arrays, polygon, rings, trace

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
    patch = make_patch(IMAGE, REGION, [BACKDROP, polygon(1, box(24, 24, 60, 60))])
    assert patch.clicks == 1 + 2 + 4
    assert patch.vertices_xy.tolist() == [[24.5, 24.5]]


def test_following_the_border_costs_the_same_as_overshooting_it():
    overshooting = [BACKDROP, polygon(1, box(24, 0, 60, 60))]
    following = [polygon(0, box(16, 16, 24, 32)), polygon(1, box(24, 16, 32, 32))]
    by_hand = [polygon(0, box(15.8, 16.3, 24, 31.7)), polygon(1, box(24, 16.2, 31.9, 32.1))]
    assert clicks(overshooting) == clicks(following) == clicks(by_hand) == 2 + 4


def test_whole_image_pays_for_no_border():
    assert clicks([TRIANGLE], WHOLE) == clicks([BACKDROP, TRIANGLE], WHOLE) == 3
    assert clicks([TRIANGLE], WHOLE, fill=0) == 3
    assert clicks([polygon(1, box(9, 9, 30, 40))], WHOLE) == 4


@pytest.mark.parametrize(
    "prelabel", [[BACKDROP, TRIANGLE], painted((0, 0, 64, 64), (20, 20, 26, 26))]
)
def test_unchanged_prelabel_is_free_and_teaches_no_cost(prelabel):
    patch = make_patch(IMAGE, REGION, prelabel, prelabel=prelabel)
    assert (patch.clicks, patch.vertices_xy) == (0, None)
    assert clicks(trace(patch.labels, 16, 16), prelabel=prelabel) == 0


def test_corrected_prelabel_costs_only_the_corrections_and_teaches_no_cost():
    base, square = painted((0, 0, 64, 64)), polygon(1, box(20, 20, 26, 26))
    for corrected in (painted((0, 0, 64, 64), (20, 20, 26, 26)), [*base, square]):
        patch = make_patch(IMAGE, REGION, corrected, prelabel=base)
        assert (patch.clicks, patch.vertices_xy) == (4, None)


def test_moving_a_prelabels_edge_by_a_pixel_earns_one_click():
    given = [BACKDROP, polygon(1, box(10, 10, 50, 50))]
    shaken = [BACKDROP, *jittered(given[1:], np.random.default_rng(0), 0.8)]
    assert clicks(shaken, WHOLE, prelabel=given) == 1


def test_shapes_are_the_pieces_of_sixteen_pixels_that_differ_from_any_prelabel():
    labels = np.zeros((64, 64), np.uint8)
    labels[2:6, 2:6], labels[10:13, 10:15], labels[20:30, 20:30], labels[50, 9:25] = 1, 1, 255, 2
    drawn = brushes(labels)
    assert make_patch(IMAGE, WHOLE, drawn).shapes == 3
    labels[30:36, 2:8], labels[2:6, 6] = 2, 1
    assert make_patch(IMAGE, WHOLE, brushes(labels), prelabel=drawn).shapes == 1


def test_mask_costs_the_traced_vertices_of_its_own_crop():
    assert clicks(painted((0, 0, 64, 64))) == 4
    assert clicks(painted((0, 0, 24, 64), (24, 0, 64, 64))) == 4 + 4


def test_brush_work_teaches_the_cost_model_its_outline():
    patch = make_patch(IMAGE, REGION, painted((0, 0, 64, 64), (20, 20, 26, 26)))
    assert patch.clicks == 4 + 4
    assert sorted(map(tuple, patch.vertices_xy)) == sorted(box(20.5, 20.5, 25.5, 25.5))


def test_speck_is_free_and_slivers_add_a_fifth_at_most():
    square = (18, 18, 26, 26)
    assert clicks(painted(square, (28, 28, 30, 30))) == 4
    assert clicks(painted(square, (30, 30, 50, 50))) == 4 + 1
    assert clicks(painted(square, (31, 20, 50, 30))) == 4 + 3  # a line, which traces to 2 points
    assert clicks(painted(square, (0, 0, 2, 2)), Region(0, 0, 32, 32)) == 4  # nothing cuts it


def test_brush_among_polygons_adds_its_inner_vertices():
    assert clicks([BACKDROP, TRIANGLE, *painted((0, 0, 0, 0), (17, 26, 21, 31))]) == 3 + 4 + 4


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


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    generate_scenes(folder := tmp_path_factory.mktemp("streets"), 48, seed=7)
    return open_dataset(folder, Settings())


def windows(dataset, side, images=16, each=8):
    """Seeded (image, region, true shapes); a side of 0 gives whole images."""
    random = np.random.default_rng(side)
    for image in dataset.train[:: len(dataset.train) // images]:
        for _ in range(each if side else 1):
            corner = random.integers(np.subtract(image.size_hw, side)).tolist()
            region = (
                Region(0, 0, side, side).shifted(*corner) if side else Region.whole(image.size_hw)
            )
            yield image, region, dataset.answer(image, region)


def jittered(shapes, random, by):
    """With a vertex every 3 pixels, each moved by up to `by`."""

    def ring(points):
        edges = zip(points, np.roll(points, -1, axis=0), strict=True)
        dense = [np.linspace(a, b, int(np.hypot(*(b - a)) / 3) + 1, False) for a, b in edges]
        return (dense := np.concatenate(dense)) + random.uniform(-by, by, dense.shape)

    return [polygon(s.class_id, *map(ring, s.rings)) for s in shapes if isinstance(s, Polygon)]


def speckled(shapes, region, random, share, classes=(0, 1, 2, 255)):
    noise = random.choice(np.uint8(classes), region.size_hw)
    hit = random.random(region.size_hw) < share
    return [*shapes, *(Brush(each, region, hit & (noise == each)) for each in classes)]


def scribble(region, random):
    return polygon(1, random.random((500, 2)) * region.size_hw[::-1] + (region.left, region.top))


PADDINGS = {
    "dense": lambda shapes, region, random: jittered(shapes, random, 0.01),
    "jittered": lambda shapes, region, random: jittered(shapes, random, 0.3),
    "hidden": lambda shapes, region, random: [scribble(region, random), *shapes, *shapes],
    "1% speckled": partial(speckled, share=0.01),
    "5% speckled": partial(speckled, share=0.05),
    "20% speckled": partial(speckled, share=0.2),
    "70% speckled in two classes": partial(speckled, share=0.7, classes=(0, 1)),
}


def earnings(patches):
    each = [(p.clicks, len(p.vertices_xy), p.shapes) for p in patches]
    return np.sum(each, axis=0)


@pytest.mark.parametrize("side", [48, 0])
@pytest.mark.parametrize("padding", PADDINGS)
def test_padding_adds_under_a_quarter_to_clicks_vertices_and_shapes(streets, padding, side):
    random, plain, padded = np.random.default_rng(0), [], []
    for image, region, shapes in windows(streets, side, each=4):
        plain.append(make_patch(image, region, shapes))
        padded.append(make_patch(image, region, PADDINGS[padding](shapes, region, random)))
    assert (earnings(padded) <= 1.25 * earnings(plain)).all()


@pytest.mark.parametrize("share", [0.01, 0.05, 0.2])
def test_speckle_adds_under_a_quarter_to_a_mask(streets, share):
    random, plain, padded = np.random.default_rng(0), [], []
    for image, region, shapes in windows(streets, 64, each=4):
        masks = brushes(rasterise(shapes, region), region.top, region.left)
        plain.append(make_patch(image, region, masks))
        padded.append(make_patch(image, region, speckled(masks, region, random, share)))
    assert (earnings(padded) <= 1.25 * earnings(plain)).all()


@given(st.lists(st.builds(polygon, st.integers(0, 2), rings), min_size=1, max_size=4))
def test_polygons_that_give_the_same_labels_earn_the_same(shapes):
    drawn = make_patch(IMAGE, region := Region(0, 0, 14, 14), [BACKDROP, *shapes])
    traced = make_patch(IMAGE, region, [*shapes, *trace(drawn.labels)])
    assert drawn.clicks == traced.clicks and np.array_equal(drawn.vertices_xy, traced.vertices_xy)


# Release 0.1.0's counts, which for polygons were of the vertices that were sent.
@pytest.mark.parametrize(("side", "before"), [(32, 3840), (96, 23264), (0, 8040)])
def test_honest_polygons_earn_about_their_own_vertices(streets, side, before):
    total = sum(make_patch(*each).clicks for each in windows(streets, side, images=48))
    assert total == pytest.approx(before, rel=0.1)


@pytest.mark.parametrize(("name", "before"), [("camvid", 18971), ("dubai", 34738), ("roads", 9047)])
def test_honest_masks_earn_about_their_traced_vertices(shared, name, before):
    dataset = open_dataset(shared / "data" / name, Settings())
    total = sum(make_patch(*each).clicks for each in windows(dataset, 64, images=50))
    assert total == pytest.approx(before, rel=0.1)
