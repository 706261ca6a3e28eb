import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image

from cereals_common.errors import BadInputError, CerealsError, NotFoundError, UsageError
from cereals_common.learning.train import train
from cereals_common.models.build import build_model
from cereals_common.models.files import dump_model, load_model
from cereals_common.models.tiles import cut
from cereals_common.models.upsampling import at_cells
from cereals_common.scoring.predict import predict
from cereals_common.settings.model import ModelSettings
from tests.support.models import TINY_MODEL, Pictures


def tiny(**changes):
    return TINY_MODEL.model_copy(update=changes)


def custom(factory):
    return ModelSettings(architecture="custom", factory=f"tests.support.networks:{factory}")


def noise(*size_hw, batch=1):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(256, (batch, 3, *size_hw), dtype=torch.uint8, generator=generator)


SETTINGS = {
    "transformer": tiny(tile_size=64),
    "half scale": tiny(scale=0.5, detail_encoder=None),
    "convolutional": tiny(encoder="test_convnext"),
    "fcn8s": ModelSettings(architecture="fcn8s", pretrained=False, width_multiplier=0.02),
    "custom": custom("small"),
}


@pytest.fixture(params=SETTINGS)
def model(request):
    model = build_model(SETTINGS[request.param], "abc").requires_grad_(False)
    for score in getattr(model, "scores", ()):
        torch.nn.init.normal_(score.weight, generator=torch.Generator().manual_seed(0))
    return model


@pytest.mark.parametrize(("size_hw", "grid_hw"), [((129, 127), (17, 16)), ((3, 50), (1, 7))])
def test_any_image_gets_maps_of_its_own_size(model, size_hw, grid_hw):
    features = model.encode(noise(*size_hw, batch=2))
    cells = model.decode(features, size_hw, 8)
    assert (cells.logits.shape, cells.clicks.shape) == ((2, 3, *grid_hw), (2, *grid_hw))
    assert cells.logits.isfinite().all() and (cells.clicks > 0).all()
    assert model.label(features, size_hw).shape == (2, *size_hw)
    assert len(model.embedding(features)) == 2
    finer = model.decode(features, size_hw, 4)
    assert finer.clicks.sum().item() == pytest.approx(cells.clicks.sum().item(), rel=0.01)


def test_dropout_passes_differ_and_follow_the_seed(model):
    features = model.encode(noise(64, 64))
    plain = model.decode(features, (64, 64), 8).logits
    first, again = (
        torch.stack([*model.sample(features, (64, 64), 8, 3, torch.Generator().manual_seed(1))])
        for _ in range(2)
    )
    assert torch.equal(first, again) and len(first.unique(dim=0)) == 3
    assert torch.equal(model.decode(features, (64, 64), 8).logits, plain)


def test_passes_without_dropout_are_a_settings_error(model):
    model = build_model(model.settings.model_copy(update={"dropout": 0}), "abc")
    with pytest.raises(UsageError, match=r"model\.dropout"):
        next(model.sample(model.encode(noise(32, 32)), (32, 32), 8, 2, torch.Generator()))


def test_a_loaded_model_predicts_the_same(model):
    loaded = load_model(dump_model(model), "cpu", model.settings.factory)
    before, after = (m.decode(m.encode(noise(40, 70)), (40, 70), 4) for m in (model, loaded))
    assert torch.equal(before.logits, after.logits) and torch.equal(before.clicks, after.clicks)
    assert loaded.classes == ("a", "b", "c")


def test_forward_gives_predicts_labels_and_gradients(model):
    pixels = noise(70, 130)
    logits = model.requires_grad_()(pixels)
    assert (logits.shape, logits.dtype) == ((1, 3, 70, 130), torch.float32)
    assert (
        logits.argmax(1)[0].numpy() == predict(model, pixels[0].movedim(0, -1).numpy())
    ).mean() > 0.99
    logits.square().mean().backward()
    assert any(weights.grad is not None and weights.grad.any() for weights in model.parameters())
    with pytest.raises(BadInputError, match="batch, 3, height, width"):
        model(pixels[0])


def test_tiles_are_equal_and_cover_the_image():
    for height in range(1, 200):
        tiles = cut((height, 10), 32)
        assert {row for tile in tiles for row in range(tile.top, tile.bottom)} == {*range(height)}
        assert len({tile.size_hw for tile in tiles}) == 1 and tiles[0].size_hw[0] <= 32


def test_upsampling_blends_neighbours_except_across_an_edge_in_colour():
    maps = torch.tensor([[[[0.0, 1.0]]], [[[2.0, 3.0]]]])
    guide = torch.zeros(2, 3, 1, 8)
    guide[1, :, :, 3:] = 255
    plain, edged = at_cells(maps, guide)[..., 0]
    assert 0.2 < plain[3] < 0.5 < plain[4] < 0.8
    assert edged.tolist() == pytest.approx([2, 2, 2, 3, 3, 3, 3, 3], abs=0.01)


def test_an_encoder_with_a_fixed_input_size_takes_any_image():
    model = build_model(tiny(encoder="swin_tiny_patch4_window7_224"), "ab").requires_grad_(False)
    assert model.label(model.encode(noise(50, 90)), (50, 90)).shape == (1, 50, 90)


def rewritten(data, change):
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    described = json.loads(header["__metadata__"]["cereals"])
    change(described)
    return safetensors.torch.save(safetensors.torch.load(data), {"cereals": json.dumps(described)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.update(format=2), "format 2"),
        (lambda file: file.update(oldest_reader="9.0.0"), r"CEREALS 9\.0\.0"),
        (lambda file: file["model"].update(classes=["a"]), "does not fit"),
        (lambda file: file["model"]["settings"].update(scale=-1), "bad settings"),
        (lambda file: file["model"]["settings"].update(encoder="local-dir:x"), "not a timm model"),
    ],
)
def test_a_file_that_this_release_cannot_use_is_refused(change, message):
    with pytest.raises(CerealsError, match=message):
        load_model(rewritten(dump_model(build_model(TINY_MODEL, "abc")), change))


def test_damaged_and_foreign_files_are_refused(tmp_path):
    whole, foreign = dump_model(build_model(TINY_MODEL, "ab")), {"w": torch.ones(1)}
    for data in (b"", b"text", whole[:-9], safetensors.torch.save(foreign)):
        with pytest.raises(BadInputError, match="not a CEREALS model"):
            load_model(data)
    with pytest.raises(NotFoundError, match="nowhere"):
        load_model(tmp_path / "nowhere")


@pytest.mark.parametrize("allowed", [None, "tests.support.networks:small"])
def test_a_file_cannot_choose_code_to_import(tmp_path, monkeypatch, allowed):
    (tmp_path / "uninvited.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    data = rewritten(
        dump_model(build_model(custom("small"), "ab")),
        lambda file: file["model"]["settings"].update(factory="uninvited:make"),
    )
    with pytest.raises(UsageError, match="uninvited:make"):
        load_model(data, factory=allowed)
    assert "uninvited" not in sys.modules


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (custom("missing"), "cannot import"),
        (custom("one_class_short"), r"\(batch, 3, height, width\)"),
        (tiny(encoder="resnet19"), "not a timm model"),
        (tiny(encoder="resnet18.no_such_tag"), "not a timm model"),
        (tiny(detail_encoder="test_vit"), "no 4-pixel stage"),
    ],
)
def test_a_wrong_choice_of_network_is_explained(settings, message):
    with pytest.raises(UsageError, match=message):
        build_model(settings, "abc").encode(noise(32, 32))


def test_weights_come_from_a_folder_and_then_travel_in_the_model_file(tmp_path):
    settings = tiny(pretrained=True, weights=tmp_path, detail_encoder=None)
    with pytest.raises(UsageError, match=r"test_vit\.safetensors is missing"):
        build_model(settings, "ab")
    file = tmp_path / "test_vit.safetensors"
    safetensors.torch.save_file({"w": torch.ones(1)}, file)
    with pytest.raises(BadInputError, match="does not hold weights of test_vit"):
        build_model(settings, "ab")
    own = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(own, file)
    data = dump_model(build_model(settings, "ab"))
    file.unlink()
    assert torch.equal(
        load_model(data, "cpu").encoders[0].network.model.pos_embed, own["pos_embed"]
    )
    assert str(tmp_path).encode() not in data


def test_weights_that_cannot_be_downloaded_are_explained(tmp_path):
    script = "from cereals_common.models.build import *; build_model(ModelSettings(), ['a', 'b'])"
    hub = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    ran = subprocess.run([sys.executable, "-c", script], env=os.environ | hub, capture_output=True)
    assert re.search(rb"DownloadError: cannot download .* set model\.weights", ran.stderr)


def test_the_documented_lines_load_a_model_and_predict(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/models.md").read_text()
    [lines] = re.findall(r"```python\n([^`]*load_model\(\"model[^`]*)```", page)
    pictures, names = Pictures(), {}
    monkeypatch.chdir(tmp_path)
    Path("model.safetensors").write_bytes(dump_model(train(pictures.job(), pictures.load).model))
    Image.fromarray(pictures.pixels[8]).save("street.png")
    exec(lines, names)
    assert len([line for line in lines.splitlines() if line]) == 3
    assert np.mean(names["labels"] == pictures.masks[8]) > 0.9
