"""Where only its place tells a pixel's class, a model must know where each tile lies."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from cereals_common.geometry.regions import Region
from cereals_common.learning.crops import Crops
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.train import train
from cereals_common.models.archive import pack, unpack
from cereals_common.models.build import build_model
from cereals_common.models.files import dump_model, load_model
from cereals_common.scoring import maps as maps_module
from cereals_common.scoring.predict import predict
from cereals_common.settings.scoring import Scoring, ScoringSettings
from tests.support.models import TINY_MODEL, TINY_TRAINING, Pictures

TILED = TINY_MODEL.model_copy(update={"tile_size": 32})


@pytest.fixture(scope="module")
def pictures():
    """Grey images of 2 × 3 tiles, of which only the bottom right one is of class 1."""
    pictures = Pictures(4, (64, 96), classes=2)
    for image in pictures.images:
        pictures.pixels[image.id][:], pictures.masks[image.id][:] = 128, 0
        pictures.masks[image.id][32:, 64:] = 1
    return pictures


@pytest.fixture(scope="module")
def trained(pictures):
    training = TINY_TRAINING.model_copy(update={"steps": 150, "self_training": False})
    return train(pictures.job(model=TILED, training=training), pictures.load)


def test_tiles_that_look_alike_are_told_apart_by_their_places(pictures, trained):
    model, pixels, truth = (
        load_model(dump_model(trained.model)),
        pictures.pixels[4],
        pictures.masks[4],
    )
    assert trained.metrics.miou > 0.9
    assert (predict(model, pixels) == truth).mean() > 0.97
    assert (model(model.as_batch(pixels)).argmax(1)[0].cpu().numpy() == truth).mean() > 0.97


def test_maps_are_the_same_in_one_window_in_several_and_from_the_cache(
    pictures, trained, monkeypatch, tmp_path
):
    model = deepcopy(trained.model).requires_grad_(False)
    model.head.first.weight[:, : model.head.coarse] = 0  # a window blends these across tiles

    def doubt(cache=None):
        asked = Scoring(measure="entropy", region_size=32), ScoringSettings(), cache
        [(_, maps)] = maps_module.score_images(model, pictures.images[:1], pictures.load, *asked)
        return maps.information

    monkeypatch.setattr(type(model), "cpu_batch", lambda *_: 1)
    whole, cache = doubt(), FeatureCache(tmp_path, 1e9)
    assert np.abs(whole[:8, :8] - whole[8:, 16:]).max() > 0.1
    assert np.array_equal(doubt(cache), whole) and np.array_equal(doubt(cache), whole)
    monkeypatch.setattr(maps_module, "window_side", lambda _: 32)
    np.testing.assert_allclose(doubt(), whole, atol=0.02)


def test_a_file_of_the_first_release_still_takes_each_tile_for_an_image(pictures, trained):
    data = dump_model(trained.model)
    weights, described = unpack("model", data, "")
    del described["positions_in_image"]
    labels = predict(load_model(pack("model", weights, described)), pictures.pixels[4])

    assert np.array_equal(labels, np.tile(labels[:32, :32], (2, 3)))
    assert b"0.2.0" in data[:2000], "the first release must refuse what it would misread"


def test_single_tiles_keep_their_features_and_files_that_the_first_release_reads(pictures):
    model = build_model(TINY_MODEL, "ab").requires_grad_(False)
    features = model.encode(model.as_batch(Pictures(1).pixels[1]))
    placed = model.place_window(features, Region(0, 0, 64, 96), (64, 96))
    torch.testing.assert_close(placed, features, atol=0, rtol=0)

    job = pictures.job(training=TINY_TRAINING.model_copy(update={"steps": 2}))
    assert b"0.1.0" in dump_model(train(job, pictures.load).model)[:2000]


def test_a_crop_comes_with_the_box_that_it_shows(pictures):
    image = replace(pictures.images[0], height=200, width=250)
    ramps = np.dstack([*np.indices(image.size_hw), np.zeros(image.size_hw)]).astype(np.uint8)
    patch = pictures.patch(pictures.images[0], Region(0, 0, 16, 16))
    patch = replace(patch, image=image, region=Region(120, 150, 136, 166))
    settings = TINY_TRAINING.model_copy(update={"batch_crops": 16})
    pixels, _, boxes = Crops([patch], lambda _: ramps, build_model(TILED, "ab"), settings, 0).batch(
        0
    )

    corners = torch.cat([pixels[:, :2, 0, 0], pixels[:, :2, -1, -1]], dim=1).float()
    torch.testing.assert_close(boxes * torch.tensor([200, 250] * 2), corners, atol=1.5, rtol=0)
    assert 0 < (boxes[:, 1] > boxes[:, 3]).sum() < 16, "some are mirrored"
