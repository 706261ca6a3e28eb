import tempfile
from itertools import combinations, pairwise
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.selection.fusion import Query
from cereals_common.selection.search import find_candidates
from cereals_common.selection.shards import write_shard
from cereals_common.settings.selection import Fusion
from cereals_common.storage.store import FolderStore
from tests.support.selection import brute_force, random_scored, scored

FUSIONS = get_args(Fusion)


@pytest.fixture
def search(tmp_path):
    def run(pool, region_size, count, fusion="value-per-click", bought=None, **options):
        store = FolderStore(tmp_path)
        query = Query(fusion=fusion, region_size=region_size, count=count, **options)
        shards = [write_shard(store, "maps/", pool, region_size)]
        return find_candidates(store, shards, query, bought or {})

    return run


def places(found):
    return [(each.image_id, each.region) for each in found.candidates]


@st.composite
def images_with_bought_regions(draw):
    """Coarse and repeated maps make ties, within an image and between images."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    pool, bought = [], {}
    for image_id in draw(st.lists(st.integers(1, 50), min_size=1, max_size=8, unique=True)):
        kind = rng.choice(["fine", "fine", "coarse", "constant", "zero", "copy"])
        if kind == "copy" and pool:
            image, maps = pool[-1]
        else:
            size_hw, cell = rng.integers(1, 48, 2).tolist(), int(rng.choice([3, 4, 8]))
            image, maps = random_scored(rng, image_id, size_hw, cell)
        change = {"coarse": np.round, "constant": np.ones_like, "zero": np.zeros_like}
        values = map(change.get(kind, np.asarray), (maps.information, maps.clicks))
        pool.append(scored(image_id, *values, maps.cell, image.size_hw))
        for _ in range(rng.integers(4)):
            top, left = rng.integers(image.size_hw).tolist()
            bottom, right = rng.integers((top, left), image.size_hw).tolist()
            bought.setdefault(image_id, []).append(Region(top, left, bottom + 1, right + 1))
    return pool, bought


@pytest.mark.parametrize("fusion", FUSIONS)
@settings(max_examples=80)
@given(
    case=images_with_bought_regions(),
    region_size=st.integers(1, 24) | st.sampled_from([8, 16, 40, 1 << 20]),
    count=st.integers(0, 40) | st.just(10_000),
    alpha=st.floats(0, 1),
    only=st.sampled_from([0, 0, 0, 2]),
    cuts=st.lists(st.integers(0, 8), max_size=4),
)
def test_search_equals_brute_force(fusion, case, region_size, count, alpha, only, cuts):
    pool, bought = case
    images = tuple(image.id for image, _ in pool[:only])
    query = Query(fusion=fusion, region_size=region_size, count=count, alpha=alpha, images=images)
    edges = [0, *sorted(cuts), None]
    with tempfile.TemporaryDirectory() as folder:
        store = FolderStore(Path(folder))
        parts = [pool[begin:end] for begin, end in pairwise(edges)]
        shards = [write_shard(store, "maps/", part, region_size) for part in parts]
        found = find_candidates(store, shards, query, bought)
    assert found.candidates == brute_force(pool, query, bought)


@pytest.mark.parametrize("fusion", FUSIONS)
def test_few_maps_are_opened_and_the_result_is_exact(search, fusion):
    rng = np.random.default_rng(0)
    pool = [random_scored(rng, image_id, (32, 40)) for image_id in range(300)]
    found = search(pool, 16, 40, fusion)
    assert found.candidates == brute_force(pool, Query(fusion=fusion, region_size=16, count=40), {})
    assert found.opened <= 1.5 * len({each.image_id for each in found.candidates})


def test_value_per_click_opens_only_an_image_whose_best_region_is_bought(search):
    pool = [scored(n, [[n / 10, 1 + n, 0.01]]) for n in range(1, 6)]
    assert search(pool, 4, 5).opened == 0
    found = search(pool, 4, 4, bought={5: [Region(1, 5, 2, 6)]})
    assert ([each.image_id for each in found.candidates], found.opened) == ([4, 3, 2, 1], 1)


def test_an_image_that_gives_every_pick_is_followed_past_its_first_batch(search):
    rng = np.random.default_rng(0)
    pool = [scored(1, 5 + rng.random((12, 12))), *(scored(n, [[0.1]]) for n in range(2, 200))]
    query = Query(fusion="information", region_size=4, count=100)
    assert search(pool, 4, 100, "information").candidates == brute_force(pool, query, {})


def test_sums_by_hand_for_a_size_that_cuts_cells(search):
    # Pixels 2 to 8 of each side: a quarter of the first cell, halves of the next two, all the last.
    [best] = search([scored(1, [[0, 1], [1, 1]], [[8, 4], [4, 1]])], 6, 5).candidates
    assert best.region == Region(2, 2, 8, 8)
    assert (best.information, best.clicks) == (8 + 8 + 16, 2 + 2 + 2 + 1 + 4)
    assert best.score == 32 / 11


@pytest.mark.parametrize("cell", [4, 8])
@pytest.mark.parametrize(("height", "width"), [(275, 800), (129, 127), (50, 40)])
def test_a_corner_can_be_picked(search, height, width, cell):
    information = np.zeros((-(-height // cell), -(-width // cell)))
    information[-1, -1] = 1
    found = search([scored(1, information, None, cell, (height, width))], 32, 1)
    assert places(found) == [(1, Region(height - 32, width - 32, height, width))]


def test_a_small_image_is_one_region_and_pays_no_border(search):
    image = scored(1, np.ones((13, 10)), size_hw=(50, 40))
    [only] = search([image], 64, 10).candidates
    assert (only.region, only.information, only.clicks) == (Region(0, 0, 50, 40), 2000, 130)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cost", [0, 0.3])
@pytest.mark.parametrize("fusion", FUSIONS)
def test_a_constant_cost_map_ranks_by_information(search, fusion, cost):
    pool = [scored(n, np.full((2, 2), n / 4), np.full((2, 2), cost)) for n in (1, 3, 2)]
    found = search(pool, 8, 3, fusion)
    assert [each.image_id for each in found.candidates] == [3, 2, 1]
    assert np.isfinite([each.score for each in found.candidates]).all()


def test_three_free_regions_when_ten_are_wanted(search):
    found = search([scored(1, np.ones((4, 4)))], 8, 10, bought={1: [Region(0, 0, 8, 8)]})
    assert [region for _, region in places(found)] == [
        Region(0, 8, 8, 16),
        Region(8, 0, 16, 8),
        Region(8, 8, 16, 16),
    ]


def test_an_empty_pool_gives_nothing(tmp_path):
    query = Query(fusion="g2", region_size=8, count=5, distinct=True)
    assert find_candidates(FolderStore(tmp_path), [], query, {1: []}).candidates == []


def copies_of_a_hard_frame(rng, count=20):
    hard = 1 + rng.random((8, 8))
    noisy = (hard * rng.normal(1, 0.08, hard.shape) for _ in range(count))
    return [
        scored(n + 1, each, perceptual_hash=0x5A5A5A5A ^ (1 << n)) for n, each in enumerate(noisy)
    ]


def test_the_same_spot_of_twenty_noisy_copies_is_returned_once(search):
    rng = np.random.default_rng(0)
    pool = [*copies_of_a_hard_frame(rng), scored(99, rng.random((24, 24)), perceptual_hash=-1)]
    assert all(image_id != 99 for image_id, _ in places(search(pool, 16, 10)))
    picked = places(search(pool, 16, 10, distinct=True))
    on_copies = [region for image_id, region in picked if image_id != 99]
    assert len(picked) == 10
    assert on_copies
    assert not any(one.overlap(other) for one, other in combinations(on_copies, 2))


def test_a_spot_bought_on_one_copy_is_not_returned_on_another(search):
    pool, spot = copies_of_a_hard_frame(np.random.default_rng(0)), Region(0, 0, 32, 16)
    bought = {7: [spot], 1000: [Region(0, 0, 32, 32)]}
    picked = places(search(pool, 16, 10, bought=bought, distinct=True))
    assert picked
    assert not any(region.overlap(spot) for _, region in picked)


@pytest.mark.parametrize("region_size", [32, 1 << 20])
def test_a_fixed_camera_whose_content_differs_is_not_starved(search, region_size):
    rng = np.random.default_rng(0)
    scene, pool = 0.5 * rng.random((64, 64)), []
    for image_id in range(1, 101):
        information = scene.copy()
        information[8:16, 8:16] = 2 * rng.random((8, 8))  # something else passes in each frame
        pool.append(scored(image_id, information, perceptual_hash=0x5A5A5A5A))
    picked = places(search(pool, region_size, 100, distinct=True))
    assert {image_id for image_id, _ in picked} == set(range(1, 101))


def test_frames_of_unknown_look_are_not_taken_for_copies(search):
    pool = [scored(image_id, np.ones((2, 2))) for image_id in (1, 2)]
    assert len(search(pool, 8, 5, distinct=True).candidates) == 2


def test_an_image_scored_twice_is_refused(search):
    with pytest.raises(UsageError, match="image 4 is in the shards twice"):
        search([scored(4, [[1]]), scored(4, [[0]])], 4, 1)


@pytest.mark.parametrize(
    "wrong", [{"fusion": "g4"}, {"region_size": 0}, {"count": -1}, {"alpha": float("nan")}]
)
def test_a_wrong_query_names_its_field(wrong):
    with pytest.raises(UsageError, match=f"{next(iter(wrong))} is "):
        Query(**{"fusion": "g3", "region_size": 8, "count": 1} | wrong)
