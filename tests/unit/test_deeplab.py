from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from cereals_common.errors import UsageError
from cereals_common.learning.network_fit import supervised
from cereals_common.learning.train import train
from cereals_common.models.build import build_model
from cereals_common.models.encoders import create
from cereals_common.models.files import dump_model, load_model
from cereals_common.scoring.maps import score_images
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.scoring import Scoring, ScoringSettings
from tests.support.models import TINY_TRAINING, Pictures

PIXELS = torch.randint(256, (2, 3, 64, 96), generator=torch.manual_seed(0), dtype=torch.uint8)


def settings(architecture="deeplabv3+", encoder="test_resnet", **more):
    given = {"pretrained": False, "head_width": 16} | more
    return ModelSettings(architecture=architecture, encoder=encoder, **given)


@pytest.mark.parametrize("encoder", ["xception65", "resnet18", "mobilenetv2_100"])
@torch.no_grad()
def test_trains_at_stride_16_and_predicts_at_stride_8(encoder):
    model = build_model(settings(encoder=encoder), "abc")
    assert [maps.shape[2:] for maps in model.encode(PIXELS)] == [(8, 12), (16, 24)]
    assert [maps.shape[2:] for maps in model.train().encode(PIXELS)] == [(4, 6), (16, 24)]


@torch.no_grad()
def test_prediction_is_that_of_a_network_built_at_the_evaluation_stride():
    model = build_model(settings("mobilenetv2"), "abc")
    for weights in model.encoder.parameters():
        weights.add_(0.1)
    dense = build_model(settings("mobilenetv2", deeplab={"training_stride": 8}), "abc")
    dense.load_state_dict(model.state_dict())
    dense.training = True  # its own encoder, with every layer still in evaluation mode
    assert torch.equal(model.encode(PIXELS)[0], dense.encode(PIXELS)[0])


def test_mobilenetv2_has_neither_pyramid_nor_decoder():
    model = build_model(ModelSettings(architecture="mobilenetv2", pretrained=False), "abc")
    later = [m for name, m in model.named_modules() if not name.startswith("encoder")]
    assert [m.kernel_size for m in later if isinstance(m, nn.Conv2d)] == [(1, 1), (1, 1)]
    assert model.encoder.pretrained_cfg["architecture"] == "mobilenetv2_100"


@pytest.mark.parametrize("encoder", ["test_vit", "vgg11"])
def test_encoder_that_cannot_be_dilated_is_refused(encoder):
    with pytest.raises(UsageError, match=f"{encoder} cannot be dilated"):
        build_model(settings(encoder=encoder), "abc")


@pytest.mark.parametrize(("limit", "learns"), [(0.95, False), (1, True)])
def test_confident_pixels_add_no_loss(limit, learns):
    model = build_model(settings(deeplab={"ignore_above": limit}), "abc").train()
    nn.init.zeros_(model.score.weight)
    model.score.bias.data = torch.tensor([4.0, 0, 0])  # 96.5% for the first class
    labels, boxes = torch.ones(2, 64, 64, dtype=torch.uint8), torch.tensor([[0.0, 0, 1, 1]])
    supervised(model, PIXELS[..., :64], labels, boxes).backward()
    assert bool(model.score.bias.grad.any()) == learns


@pytest.mark.parametrize("frozen", [True, False])
def test_pretrained_norms_stay_as_published(tmp_path, frozen):
    published = create("test_resnet", None).state_dict()
    save_file(published, tmp_path / "test_resnet.safetensors")
    chosen = settings(pretrained=True, weights=tmp_path, deeplab={"frozen_norms": frozen})
    pictures, short = Pictures(), TINY_TRAINING.model_copy(update={"steps": 2})
    trained = train(pictures.job(model=chosen, training=short), pictures.load).model.encoder
    for name in ("bn1.weight", "bn1.running_mean"):
        assert torch.equal(trained.state_dict()[name].cpu(), published[name]) == frozen
    assert not torch.equal(trained.conv1[0].weight.cpu(), published["conv1.0.weight"])


@pytest.mark.parametrize("architecture", ["deeplabv3+", "mobilenetv2"])
def test_learns_survives_its_file_and_scores(architecture):
    pictures = Pictures()
    job = replace(pictures.job(), model=settings(architecture))
    job = replace(job, training=TINY_TRAINING.model_copy(update={"learning_rate": 0.02}))
    trained = train(job, pictures.load)
    assert trained.metrics.miou > 0.6
    with torch.no_grad():
        before, after = (
            model.label(model.encode(PIXELS.to(model.device)), (64, 96))
            for model in (trained.model, load_model(dump_model(trained.model)))
        )
    assert torch.equal(before, after)
    request = Scoring(measure="vote-entropy", region_size=16, seed=0)
    [(_, maps)] = score_images(
        trained.model, pictures.images[:1], pictures.load, request, ScoringSettings()
    )
    assert maps.information.any() and (maps.clicks > 0).all()
