import os
import shutil
from types import SimpleNamespace

import pytest
import torch

from cereals_common.learning.features import FeatureCache
from cereals_common.learning.tiles import Tile, TileReader, sample_tile
from cereals_common.models.build import build_model
from cereals_common.models.tiles import cut
from cereals_common.settings.data import ImageSettings
from tests.support.models import TINY_MODEL, Pictures


def build(**changes):
    return build_model(TINY_MODEL.model_copy(update=changes), "abc").requires_grad_(False)


def fill(cache, model, pictures):
    for image in pictures.images:
        cache.put(model, image, model.encode(model.as_batch(pictures.pixels[image.id])))


def stored(folder):
    return sum(path.stat().st_size for path in folder.rglob("*.safetensors"))


def test_scoring_and_training_share_their_work_through_the_folder(tmp_path):
    model, pictures = build(tile_size=32), Pictures(2, (61, 95))
    scored, trained = pictures.images
    whole = model.encode(model.as_batch(pictures.pixels[1]))
    FeatureCache(tmp_path, 1e9).put(model, scored, whole)
    reader = TileReader(model, pictures.load, FeatureCache(tmp_path, 1e9))
    for image in pictures.images:
        for region in cut(image.size_hw, 32):
            reader.features(Tile(image, region))
    assert pictures.loads == [trained.id]

    cache = FeatureCache(tmp_path, 1e9)
    torch.testing.assert_close(cache.get(model, scored), whole, atol=0, rtol=0)
    expected = model.encode(model.as_batch(pictures.pixels[2]))
    torch.testing.assert_close(cache.get(model, trained), expected, atol=0.1, rtol=0.05)


@pytest.mark.parametrize(
    "other", [{"scale": 0.5}, {"encoder": "test_vit2"}, {"architecture": "fine-tuned"}]
)
def test_another_encoder_misses(tmp_path, other):
    cache, pictures = FeatureCache(tmp_path, 1e9), Pictures(1)
    fill(cache, build(), pictures)
    assert cache.get(build(head_width=8), pictures.images[0]) is not None
    assert cache.get(build(**other), pictures.images[0]) is None


def test_another_value_range_misses(tmp_path):
    model, pictures = build(), Pictures(1)
    fill(FeatureCache(tmp_path, 1e9), model, pictures)
    for images, hit in [(ImageSettings(), True), (ImageSettings(value_range=(0, 4095)), False)]:
        cache = FeatureCache(tmp_path, 1e9, images=images)
        assert (cache.get(model, pictures.images[0]) is not None) == hit


def test_at_the_cap_training_evicts_and_scoring_does_not(tmp_path):
    model, pictures = build(), Pictures(12)
    fill(FeatureCache(tmp_path / "one", 1e9), model, Pictures(1))
    cap, folder = 4.5 * stored(tmp_path / "one"), tmp_path / "capped"
    cache = FeatureCache(folder, cap, memory=0)

    def held():
        return {image.id for image in pictures.images if cache.get(model, image)}

    fill(cache, model, pictures)
    assert held() == {1, 2, 3, 4}
    for path in folder.rglob("*.safetensors"):
        os.utime(path, (0, 0))
    for index in (0, 10, 11):
        TileReader(model, pictures.load, cache).features(sample_tile(pictures.images[index], 512))
    fill(cache, model, pictures)
    assert held() > {1, 11, 12} and stored(folder) <= cap


def test_it_takes_half_of_a_small_disk_and_gives_space_back(tmp_path, monkeypatch):
    model, pictures = build(), Pictures(12)
    fill(FeatureCache(tmp_path / "one", 1e9), model, Pictures(1))
    entry, folder, others = stored(tmp_path / "one"), tmp_path / "cache", 0

    def usage(_):
        return SimpleNamespace(free=8.5 * entry - others - stored(folder))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    cache = FeatureCache(folder, 1e9, memory=0)
    fill(cache, model, pictures)
    assert stored(folder) == 4 * entry
    for image in pictures.images:
        TileReader(model, pictures.load, cache).features(sample_tile(image, 512))
    assert 0 < stored(folder) <= 4 * entry

    others = 6 * entry
    FeatureCache(folder, 1e9).get(model, pictures.images[0])
    assert stored(folder) == entry


def test_a_damaged_entry_is_made_again(tmp_path):
    model, pictures, cache = build(), Pictures(1), FeatureCache(tmp_path, 1e9, memory=0)
    fill(cache, model, pictures)
    [path] = tmp_path.rglob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-100])
    assert cache.get(model, pictures.images[0]) is None
    fill(cache, model, pictures)
    assert cache.get(model, pictures.images[0]) is not None
