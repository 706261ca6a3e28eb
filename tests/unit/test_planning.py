from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.records import NO_LABEL, Candidate, Patch, PlannedTask
from cereals_common.round import CampaignState, LabelTotals, stop_reason
from cereals_common.selection.diversity import diverse_order
from cereals_common.selection.draws import block_grid, blocks, by_id
from cereals_common.selection.maps import Maps
from cereals_common.selection.sizing import WHOLE_IMAGES
from cereals_common.selection.spending import Limit, affordable
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget, RateCard
from cereals_common.strategies import strategy_of
from cereals_common.strategies.contract import MadeUpRounds
from tests.support.planning import image, index_of, next_tasks, random_embeddings, random_maps


class LazyPool(Sequence):
    """Ids with a gap after every 997, and a count of the images fetched."""

    def __init__(self, length, size_hw=(1024, 2048)):
        self.length, self.size_hw, self.fetched = length, size_hw, 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        assert 0 <= index < self.length
        self.fetched += 1
        return image(1 + index + 5 * (index // 997), self.size_hw)


def rounds(pool, **settings):
    return MadeUpRounds(Settings(**settings), pool)


def plan(pool, labelled, **settings):
    state = CampaignState(Settings(**settings), 2, pool, {}, labelled)
    return strategy_of(state.settings.selection).plan(state)


def whole_images(count, clicks_each, pixels_each=360 * 480):
    return LabelTotals(count * clicks_each, count * clicks_each, count * pixels_each, True)


@pytest.mark.parametrize(
    ("images", "so_far", "clicks"),
    [(50, 0, 354), (10**6, 0, 50_000), (50, 10_000, 4000), (10**6, 10**8, 100_000)],
)
def test_rounds_grow_with_the_pool_and_the_labels_up_to_a_limit(images, so_far, clicks):
    settings = Settings(selection={"strategy": "random-regions"})
    campaign = CampaignState(
        settings, 2, LazyPool(images), {}, LabelTotals(so_far, so_far, 1000 * so_far, so_far > 0)
    )

    tasks = next_tasks(campaign)

    assert sum(task.clicks for task in tasks) == pytest.approx(clicks, rel=0.05)


def test_a_few_huge_images_make_as_large_a_round_as_the_frames_that_they_hold():
    settings = Settings(selection={"strategy": "random-regions"})

    def clicks(pool):
        tasks = next_tasks(CampaignState(settings, 1, pool, {}, LabelTotals()))
        return sum(task.clicks for task in tasks)

    assert clicks(LazyPool(5, (8192, 8192))) == pytest.approx(clicks(LazyPool(160)), rel=0.05)


def test_regions_far_apart_on_a_huge_image_are_not_one_task():
    corners = (0, 0), (9000, 100), (3000, 3000)
    regions = [Region(0, 0, 8, 8).shifted(*corner) for corner in corners]
    offers = [PlannedTask(1, (Candidate(1, region, 0, 0, 40),)) for region in regions]

    tasks = affordable(offers, [], RateCard(fee=30))

    assert [[each.region for each in task.candidates] for task in tasks] == [
        regions[::2],
        regions[1:2],
    ]


def test_neither_corrected_prelabels_nor_one_scribble_moves_the_region_size():
    pool, region = LazyPool(100, (360, 480)), Region(0, 0, 48, 48)

    def patch(clicks, from_scratch=True):
        vertices = np.zeros((clicks, 2), np.float32) if from_scratch else None
        return Patch.of(pool[0], region, np.zeros((48, 48), np.uint8), clicks, vertices)

    def side(*others):
        return plan(pool, LabelTotals.of(iter([*[patch(16)] * 20, *others]))).region_size

    assert side() == side(*[patch(1, from_scratch=False)] * 100) == side(patch(2000)) == 48


def test_regions_grow_as_objects_get_simpler_up_to_whole_images():
    pool = LazyPool(100, (360, 480))
    sizes = [plan(pool, whole_images(5, clicks)).region_size for clicks in (3000, 1000, 100, 20)]

    assert sizes == sorted(set(sizes))
    assert sizes[0] <= 32
    assert sizes[-1] == WHOLE_IMAGES


def test_regions_shrink_when_no_whole_image_is_free():
    made_up = rounds([image(n) for n in range(1, 9)])
    made_up.labelled = whole_images(1, 10, 96 * 128)
    for each in made_up.pool:
        made_up.bought[each.id].append(Region(0, 0, 16, 16))

    assert made_up.run()
    assert made_up.plan.region_size <= 64


def test_the_paper_starts_from_50_of_2975_images_and_then_buys_as_many_pixels():
    settings, pool = Settings(selection={"strategy": "cereals"}), LazyPool(2975)
    campaign = CampaignState(settings, 1, pool, {}, LabelTotals())

    seed = next_tasks(campaign)
    second = plan(pool, whole_images(50, 1600, 2**21), selection={"strategy": "cereals"})

    assert [task.pixels for task in seed] == [2**21] * 50
    assert (second.scoring.measure, second.region_size, second.regions) == ("entropy", 128, 6400)


def test_three_free_regions_give_three_tasks_and_then_none():
    made_up = rounds(
        [image(1, (32, 96))], selection={"region_size": 32}, budget={"round": "1e6 pixels"}
    )

    assert [len(made_up.run()), len(made_up.run())] == [3, 0]


def test_vote_entropy_without_dropout_is_refused_before_anything_is_bought():
    with pytest.raises(UsageError, match="dropout"):
        plan(
            [image(1)], LabelTotals(), selection={"strategy": "vote-entropy"}, model={"dropout": 0}
        )


def test_labels_that_are_all_unsure_ask_for_no_maps():
    unsure = Patch.of(image(1), Region(0, 0, 8, 8), np.full((8, 8), NO_LABEL, np.uint8), 4)

    assert plan([image(1)], LabelTotals.of([unsure])).scoring is None


@pytest.mark.parametrize("strategy", ["value-per-click", "random-regions"])
def test_a_fee_makes_regions_of_few_images_travel_together(strategy):
    def play(fee):
        made_up = rounds(
            [image(n, (256, 256)) for n in range(1, 101)],
            selection={"strategy": strategy, "region_size": 24},
            budget={"round": "5000 clicks"},
            price={"fee": fee},
        )
        return made_up.run(), made_up.run()

    for free, charged in zip(play(0), play(500), strict=True):
        assert len(charged) <= 7 < 50 < len({task.image_id for task in free})
        assert sum(task.clicks for task in charged) > 1500
        assert sum(500 + task.clicks for task in charged) <= 5000


def second_round(predicted_and_real, left=None, **settings):
    made_up = rounds([image(n, (256, 256)) for n in range(1, 41)], **settings)
    made_up.run()
    return made_up.run(left=left, predicted_and_real=predicted_and_real)


# With 50 clicks added to each side these are 32 to 1, and 32 ** 0.8 is 16.
OVERPRICED, UNDERPRICED = [(2000, 20), (1150, 30)], [(50, 3150)]


@pytest.mark.parametrize("strategy", ["value-per-click", "cereals"])
@pytest.mark.parametrize(
    ("last", "clicks", "predicted"), [(OVERPRICED, 100, 1600), (UNDERPRICED, 16_000, 1000)]
)
def test_a_round_budget_allows_for_the_last_models_error(strategy, last, clicks, predicted):
    selection, budget = {"strategy": strategy, "region_size": 24}, {"round": f"{clicks} clicks"}

    tasks = second_round(last, selection=selection, budget=budget)

    assert 0.95 * predicted < sum(task.clicks for task in tasks) <= predicted


@pytest.mark.parametrize("budget", [{}, {"round": "5000 clicks"}])
def test_a_models_error_is_allowed_for_in_the_total_but_moves_no_automatic_round(budget):
    left = Budget(Decimal(200), "clicks") if budget else None

    corrected, plain = (second_round(seen, left, budget=budget) for seen in (OVERPRICED, ()))

    assert plain
    assert len(corrected) > len(plain) if budget else corrected == plain


def test_a_models_error_does_not_scale_the_fee():
    offers = [PlannedTask(n, (Candidate(n, Region(0, 0, 8, 8), 0, 0, 40),)) for n in range(9)]
    halved = Limit(Budget(Decimal(150), "clicks"), click_scale=0.5)

    assert affordable(offers, [halved], RateCard(fee=30)) == offers[:3]


def test_twenty_copies_of_a_hard_frame_are_not_all_bought():
    def maps(of):
        hard = random_maps(image(1))
        return Maps(9 * hard.information, hard.clicks, 8) if of.id <= 20 else random_maps(of)

    hashes = np.random.default_rng(0).integers(2**62, size=41).tolist()
    pool = [image(n, perceptual_hash=hashes[0 if n <= 20 else n]) for n in range(1, 41)]
    made_up = rounds(pool, selection={"region_size": 32}, budget={"round": "30720 pixels"})
    made_up.maps, made_up.labelled = maps, whole_images(1, 200, 96 * 128)

    spots = [task.candidates[0].region for task in made_up.run() if task.image_id <= 20]

    assert 0 < len(spots) == len(set(spots)) <= 12


def embedding_by_id(kind_of):
    def embed(places):
        kinds = [kind_of(of.id) for of, _ in places]
        return 5 * np.eye(16, dtype=np.float32)[kinds] + 0.1 * random_embeddings(places)

    return embed


@pytest.mark.parametrize("architecture", ["frozen", "fcn8s"])
@pytest.mark.parametrize("seed", range(3))
def test_the_cold_start_buys_one_of_each_kind_however_uneven_they_are(seed, architecture, tmp_path):
    def kind_of(image_id):
        return image_id // 3 if image_id < 9 else 3

    pool = [image(n, (32, 32)) for n in range(24)]
    sizes = {"selection": {"region_size": 32}, "budget": {"round": "4096 pixels"}}
    made_up = rounds(pool, seed=seed, model={"architecture": architecture}, **sizes)
    embed = embedding_by_id(kind_of)
    if architecture == "frozen":
        made_up.index = lambda: index_of(tmp_path, made_up.settings, pool, embed)
    else:
        made_up.embed = embed

    assert sorted(kind_of(task.image_id) for task in made_up.run()) == [0, 1, 2, 3]


def test_each_pick_halves_the_score_of_its_duplicates_and_leaves_others_alone():
    embeddings = np.array([[1, 0], [2, 0], [0, 1], [-1, 0], [0, 0]], np.float32)

    assert [*diverse_order([10, 9, 5, 4, 0], embeddings)] == [0, 2, 1, 3, 4]


def test_what_vendors_still_hold_steers_the_next_round_away():
    def picked_kind(held_id):
        pool = [image(n, (32, 32)) for n in range(4)]
        made_up = rounds(pool, selection={"region_size": 32}, budget={"round": "1024 pixels"})
        made_up.maps, made_up.embed = (
            lambda of: random_maps(pool[0]),
            embedding_by_id(lambda n: n % 2),
        )
        made_up.labelled = whole_images(1, 50, 1024)
        made_up.bought |= {held_id: [Region(0, 0, 32, 32)], 99: [Region(0, 0, 8, 8)]}
        return [task.image_id % 2 for task in made_up.run()]

    assert (picked_kind(0), picked_kind(1)) == ([1], [0])


@given(st.sets(st.integers(0, 60), min_size=1), st.sets(st.integers(0, 70)))
def test_images_are_found_by_id_across_any_gaps(ids, wanted):
    found = by_id([image(n) for n in sorted(ids)], wanted)

    assert found == {n: image(n) for n in ids & wanted}


def test_a_round_of_a_million_images_fetches_few_of_them():
    settings, pool, embedded = Settings(budget={"round": "50000 clicks"}), LazyPool(10**6), []

    def find(query):
        ids = [pool[int(index)].id for index in np.linspace(0, 10**6 - 1, query.count)]
        pool.fetched -= len(ids)
        return [Candidate(each, Region(0, 0, 128, 128), 1 / each, 1, 30) for each in ids]

    def embed(places):
        embedded.extend(of.id for of, _ in places)
        return np.random.default_rng(0).normal(size=(len(places), 16)).astype(np.float32)

    campaign = CampaignState(settings, 2, pool, {}, whole_images(10, 1600, 2**21))
    tasks = next_tasks(campaign, find, embed)

    assert len(tasks) == 50_000 // 30
    assert {task.image_id for task in tasks} <= set(embedded)
    assert 6400 <= len(embedded) < pool.fetched < 2 * len(embedded)


@pytest.mark.parametrize(
    ("stop", "mious", "reason"),
    [
        ({}, [0.5] * 9, None),
        ({"target_miou": 0.6}, [0.5, 0.59], None),
        ({"target_miou": 0.6}, [0.5, 0.6, None], "target"),
        ({"plateau_rounds": 2}, [0.5, 0.5], None),
        ({"plateau_rounds": 2}, [0.5, 0.4, 0.51], None),
        ({"plateau_rounds": 2}, [0.5, 0.504, None, 0.49], "plateau"),
    ],
)
def test_stopping_rules(stop, mious, reason):
    said = stop_reason(Settings(stop=stop).stop, mious)

    assert said.startswith(reason) if reason else said is None


sides, counts = st.integers(1, 300), st.integers(1, 13)


@given(st.tuples(sides, sides), st.tuples(counts, counts))
def test_blocks_cover_any_image_exactly(size_hw, grid):
    covered = np.zeros(size_hw, int)
    for block in (block for row in block_grid(size_hw, grid) for block in row):
        assert block.pixels > 0
        covered[block.slices] += 1

    assert (covered == 1).all()


def chosen(grid, share, seed, checkerboard=True):
    picked = blocks(grid, grid, share, np.random.default_rng(seed), checkerboard=checkerboard)
    return {(block.top, block.left) for block in picked}


@given(st.tuples(counts, counts), st.floats(0.001, 1), st.booleans())
def test_any_share_of_any_grid_is_met_to_the_block(grid, share, checkerboard):
    assert len(chosen(grid, share, 0, checkerboard)) == max(1, round(share * grid[0] * grid[1]))


@given(st.tuples(counts, counts), st.integers(0, 99))
def test_half_a_checkerboard_is_one_colour(grid, seed):
    assert len({(row + column) % 2 for row, column in chosen(grid, 0.5, seed)}) == 1


@pytest.mark.parametrize("seed", range(5))
def test_a_thin_checkerboard_is_spread_evenly(seed):
    picked = np.array([*chosen((10, 10), 0.12, seed)])
    gaps = np.linalg.norm(picked[:, None] - picked, axis=2)

    assert np.sort(gaps)[:, 1].min() >= 2
