"""These run on the GPU where there is one."""

import weakref
from copy import deepcopy
from dataclasses import replace
from math import ceil

import numpy as np
import pytest
import torch

from cereals_common.errors import BadInputError, CerealsError, UnavailableError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.train import train
from cereals_common.models.build import build_model
from cereals_common.scoring import maps as maps_module
from cereals_common.scoring import pipeline
from cereals_common.scoring.embed import embed_regions
from cereals_common.scoring.feed import Feed
from cereals_common.scoring.maps import score_images
from cereals_common.scoring.predict import predict
from cereals_common.scoring.shard import store_maps
from cereals_common.selection.shards import read_maps, read_summary
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.scoring import Scoring, ScoringSettings
from cereals_common.storage.store import FolderStore
from tests.support.models import COLOURS, TINY_MODEL, Pictures

MEASURES = ["class-weighted", "entropy", "vote-entropy"]


@pytest.fixture(scope="module")
def trained():
    pictures = Pictures()
    return train(pictures.job(), pictures.load).scoring_model


@pytest.fixture
def model(trained):
    return deepcopy(trained)


@pytest.fixture
def batches_of_eight(monkeypatch):
    monkeypatch.setattr(pipeline, "batch_length", lambda *_: 8)


def stream(model, images, load, measure="class-weighted", cache=None, seed=0, size=32, **settings):
    request = Scoring(measure=measure, region_size=size, seed=seed)
    return score_images(model, images, load, request, ScoringSettings(**settings), cache)


def score(*args, **options):
    return {image.id: maps for image, maps in stream(*args, **options)}


def exactly(scored):
    return {n: (maps.information.tobytes(), maps.clicks.tobytes()) for n, maps in scored.items()}


def mixed(*sizes):
    """Images of the given sizes, and their loader."""
    sets = [Pictures(1, size) for size in sizes]
    images = [replace(pictures.images[0], id=n) for n, pictures in enumerate(sets)]
    return images, lambda image: sets[image.id].pixels[1]


def test_each_image_gets_maps_of_its_own_size(model):
    images, load = mixed((275, 800), (129, 127), (50, 40), (129, 127), (600, 900), (25, 2101))
    scored = score(model, images, load)
    assert [scored[image.id].cell for image in images] == [4, 4, 4, 4, 8, 4]
    for image in images:
        maps = scored[image.id]
        grid = ceil(image.height / maps.cell), ceil(image.width / maps.cell)
        assert maps.information.shape == maps.clicks.shape == grid
        assert maps.information.dtype == maps.clicks.dtype == np.float32
        assert maps.information.min() >= 0 and maps.clicks.min() > 0


def test_an_image_of_one_pixel_has_one_cell(model):
    image = replace(Pictures(1).images[0], height=1, width=1)
    [maps] = score(model, [image], lambda _: np.zeros((1, 1, 3), np.uint8)).values()
    assert maps.information.shape == (1, 1)


def test_information_and_cost_lie_on_boundaries(model):
    pictures = Pictures()
    maps = score(model, pictures.images[-1:], pictures.load, "entropy")[8]
    blocks = np.lib.stride_tricks.sliding_window_view(np.pad(pictures.masks[8], 2, "edge"), (8, 8))
    edge = np.ptp(blocks[::4, ::4], axis=(2, 3)) > 0
    assert maps.information[edge].mean() > 2 * maps.information[~edge].mean()
    assert maps.clicks[edge].mean() > 2 * maps.clicks[~edge].mean()


def test_smaller_regions_pay_more_for_borders_and_whole_images_nothing(model):
    pictures = Pictures(1)
    small, large, whole = (
        score(model, pictures.images, pictures.load, size=size)[1].clicks for size in (16, 32, 96)
    )
    assert set(np.round(small - whole, 4).ravel()) == {0, 1}
    np.testing.assert_allclose(small - whole, 2 * (large - whole), atol=1e-5)


@pytest.mark.parametrize("length", [1, 8])
@pytest.mark.parametrize("measure", MEASURES)
def test_maps_do_not_depend_on_the_sharding(model, measure, length, monkeypatch):
    monkeypatch.setattr(pipeline, "batch_length", lambda *_: length)
    pictures = Pictures(70 if model.device.type == "cuda" else 11)  # enough to replay a graph
    images, apart = pictures.images, {}
    for shard in images[:1], images[5:0:-1], images[6:]:
        apart |= score(model, shard, pictures.load, measure)
    assert exactly(apart) == exactly(score(model, images, pictures.load, measure))


@pytest.mark.parametrize("size_hw", [(128, 160), (70, 1100)])
def test_maps_do_not_depend_on_the_cache(model, tmp_path, size_hw):
    pictures = Pictures(4, size_hw)
    expected = exactly(score(model, pictures.images, pictures.load))
    cache = FeatureCache(tmp_path, 1e9)
    train(pictures.job(pool_sample=()), pictures.load, cache)  # fills some of it, tile by tile
    for source in cache, cache, FeatureCache(tmp_path, 1e9):
        pictures.loads.clear()
        assert exactly(score(model, pictures.images, pictures.load, cache=source)) == expected
    assert not pictures.loads


def test_thumbnails_are_encoded_in_batches_and_fill_no_cache(model, monkeypatch, tmp_path):
    model, pictures, lengths = model.cpu(), Pictures(13), []
    model.encoders[0].register_forward_pre_hook(lambda _, given: lengths.append(len(given[0])))
    together = score(model, pictures.images, pictures.load, cache=FeatureCache(tmp_path, 1e9))
    assert lengths == [10, 10] and not any(tmp_path.iterdir())

    monkeypatch.setattr(pipeline, "batch_length", lambda *_: 1)
    for n, alone in score(model, pictures.images, pictures.load).items():
        np.testing.assert_allclose(together[n].information, alone.information, atol=0.05)


@pytest.mark.usefixtures("batches_of_eight")
def test_ordinary_dropout_layers_do_not_make_maps_depend_on_the_batch():
    settings = ModelSettings(architecture="fcn8s", pretrained=False, width_multiplier=0.05)
    model, pictures = build_model(settings, "abc"), Pictures(3)
    for weights in model.parameters():
        torch.nn.init.normal_(weights, std=0.2, generator=torch.Generator().manual_seed(0))
    forwards, backwards = (
        score(model, images, pictures.load, "vote-entropy", passes=3)
        for images in (pictures.images, pictures.images[::-1])
    )
    assert forwards[1].information.any()
    assert exactly(forwards) == exactly(backwards)


def test_the_seed_chooses_the_committee(model):
    pictures = Pictures(1)
    one, other = (
        score(model, pictures.images, pictures.load, "vote-entropy", seed=n) for n in (0, 1)
    )
    assert exactly(one) != exactly(other)


def test_32_passes_encode_once_and_hold_no_logits(model, monkeypatch):
    encode, sample, encoded, made, held = model.encode, model.sample, [], [], []

    def watched(*args):
        for logits in sample(*args):
            made.append(weakref.ref(logits))
            held.append(sum(ref() is not None for ref in made))
            yield logits

    monkeypatch.setattr(model, "encode", lambda pixels: encoded.append(1) or encode(pixels))
    monkeypatch.setattr(model, "sample", watched)
    pictures = Pictures(1)
    score(model, pictures.images, pictures.load, "vote-entropy", passes=32)
    assert (len(encoded), len(made)) == (1, 32)
    assert max(held) <= 2


def test_vote_entropy_without_dropout_is_a_settings_error():
    model, pictures = build_model(TINY_MODEL.model_copy(update={"dropout": 0}), "ab"), Pictures(1)
    with pytest.raises(UsageError, match=r"model\.dropout"):
        score(model, pictures.images, pictures.load, "vote-entropy")


def test_images_are_neither_read_far_ahead_nor_kept(model, monkeypatch):
    pictures, staged, stage = Pictures(1, (32, 520)), [], Feed._pinned

    def watched(*args):
        staged.append(weakref.ref(tensor := stage(*args)))
        return tensor

    monkeypatch.setattr(Feed, "_pinned", watched)
    held = [
        sum(ref() is not None for ref in staged)
        for _ in stream(model, pictures.images * 120, pictures.load, decode_threads=2)
    ]
    assert len(held) == 120
    assert max(held) <= (90 if model.device.type == "cuda" else 6)


def test_a_large_image_is_scored_in_windows_that_keep_their_places(model, monkeypatch):
    monkeypatch.setattr(maps_module, "window_side", lambda _: 100)
    images, load = mixed((127, 285))  # 2 × 3 windows of 64 × 95
    maps = score(model, images, load, size=999)[0]
    corner = replace(images[0], height=64, width=95)
    for rows, columns in np.ndindex(2, 3):
        pixels = load(images[0])[63 * rows :, 95 * columns :][:64, :95]
        alone = score(model, [corner], lambda _, pixels=pixels: pixels, size=999)[0]
        cells = np.s_[16 * rows : 16 * rows + 16, 24 * columns : 24 * columns + 24]
        np.testing.assert_allclose(maps.information[cells], alone.information, atol=1e-5)
        np.testing.assert_allclose(maps.clicks[cells], alone.clicks, rtol=1e-5)


@pytest.mark.usefixtures("batches_of_eight")
def test_bad_images_are_set_aside_while_the_rest_are_stored(model, tmp_path):
    pictures, store = Pictures(), FolderStore(tmp_path)

    def load(image):
        if image.id == 3:
            raise BadInputError("truncated")
        return pictures.load(image)[: 10 if image.id == 6 else None]

    request = Scoring(region_size=32)
    found = score_images(model, pictures.images, load, request, ScoringSettings())
    scored = store_maps(store, "maps/", found, request.region_size)
    assert scored.set_aside == {3: "truncated", 6: "6.png is 96×10, but was 96×64 at ingest"}
    assert read_summary(store, scored.shard)["image_id"].tolist() == [1, 2, 4, 5, 7, 8]
    expected = score(model, pictures.images, pictures.load)[7].information
    stored = read_maps(store, scored.shard, 7).information
    np.testing.assert_allclose(stored, expected, atol=expected.max() / 255)


def test_a_store_that_is_down_fails_the_shard_and_condemns_no_image(model):
    def load(_):
        raise UnavailableError("no answer")

    with pytest.raises(UnavailableError):
        score(model, Pictures().images, load)


@pytest.mark.usefixtures("batches_of_eight")
@pytest.mark.parametrize("measure", MEASURES)
def test_a_nan_map_sets_only_its_own_image_aside(model, monkeypatch, measure):
    pictures, encode = Pictures(3), model.encode
    pictures.pixels[2][:] = 0

    def spoilt(pixels):
        black = (pixels.flatten(1).amax(1) == 0).view(-1, 1, 1, 1)
        return tuple(maps.masked_fill(black, torch.nan) for maps in encode(pixels))

    monkeypatch.setattr(model, "encode", spoilt)
    scored = score(model, pictures.images, pictures.load, measure)
    assert "NaN" in str(scored.pop(2))
    assert all(np.isfinite(maps.information).all() for maps in scored.values())


def limit_batches(model, monkeypatch, most):
    encode, tried = model.encode, []

    def limited(pixels):
        tried.append(len(pixels))
        if len(pixels) > most:
            raise torch.OutOfMemoryError
        return encode(pixels)

    monkeypatch.setattr(model, "encode", limited)
    return tried


@pytest.mark.usefixtures("batches_of_eight")
def test_the_batch_shrinks_when_memory_runs_out(model, monkeypatch):
    pictures = Pictures(11)
    expected = score(model, pictures.images, pictures.load)
    tried = limit_batches(model, monkeypatch, 2)
    scored = score(model, pictures.images, pictures.load)
    assert tried == [8, 4, 2, 2, 2, 2, 2, 2]
    assert [*scored] == [*expected]
    for n, maps in scored.items():
        np.testing.assert_allclose(maps.information, expected[n].information, atol=0.05)


def test_no_memory_for_one_image_is_an_error_that_says_what_to_do(model, monkeypatch):
    pictures = Pictures()
    limit_batches(model, monkeypatch, 0)
    with pytest.raises(CerealsError, match="too little free memory for one 96×64 image"):
        score(model, pictures.images, pictures.load)


@pytest.mark.parametrize("size_hw", [(64, 128), (800, 1200)])
def test_regions_of_one_colour_embed_alike_even_before_training(size_hw):
    model, (height, width) = build_model(TINY_MODEL, "ab"), size_hw
    pixels = np.zeros((*size_hw, 3), np.uint8)
    pixels[:, : width // 2], pixels[:, width // 2 :] = COLOURS[:2]
    image = replace(Pictures(1).images[0], height=height, width=width)
    corners = [(0, 0), (0, width - 24), (height - 24, 0), (height - 24, width - 24)]
    regions = [(image, Region(0, 0, 24, 24).shifted(*corner)) for corner in corners]
    vectors = embed_regions(model, regions, lambda _: pixels, ScoringSettings())
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + np.diag([np.inf] * 4)
    assert distances.argmin(1).tolist() == [2, 3, 0, 1]


def test_an_embedding_does_not_depend_on_the_other_regions(model):
    images, load = mixed((64, 96), (800, 1200), (40, 40))
    regions = [(image, Region(n, n, n + 32, n + 32)) for n in (0, 5, 5) for image in images]
    together = embed_regions(model, regions, load, ScoringSettings())
    alone = [embed_regions(model, [region], load, ScoringSettings())[0] for region in regions]
    np.testing.assert_array_equal(together, alone)


def test_embedding_reads_an_image_once_and_gives_zeros_for_a_bad_one(model):
    pictures = Pictures(2)
    pictures.pixels[2] = pictures.pixels[2][:5]
    regions = [(image, Region(0, n, 8, n + 8)) for n in range(50) for image in pictures.images]
    vectors = embed_regions(model, regions, pictures.load, ScoringSettings())
    assert sorted(pictures.loads) == [1, 2]
    assert vectors.any(1).tolist() == [True, False] * 50
    assert embed_regions(model, [], pictures.load, ScoringSettings()).shape == (0, vectors.shape[1])


def test_prediction_labels_every_pixel_of_a_tiled_image(model):
    model.settings = model.settings.model_copy(update={"tile_size": 96})
    pictures = Pictures(3)
    pixels, truth = (np.hstack([*parts.values()]) for parts in (pictures.pixels, pictures.masks))
    labels = predict(model, pixels)
    assert labels.dtype == np.uint8
    assert (labels == truth).mean() > 0.93
