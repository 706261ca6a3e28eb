import json

import numpy as np
import onnx
import pytest
import torch

from cereals_common.errors import CerealsError
from cereals_common.learning.train import train
from cereals_common.models.build import build_model
from cereals_common.models.onnx_export import dump_onnx, run_onnx
from cereals_common.scoring.predict import predict
from cereals_common.settings.model import ModelSettings
from tests.support.models import TINY_MODEL, TINY_TRAINING, Pictures

OTHERS = {
    "fine-tuned": {"architecture": "fine-tuned", "scale": 0.5},
    "deeplabv3+": {"architecture": "deeplabv3+", "encoder": "test_resnet"},
    "mobilenetv2": {"architecture": "mobilenetv2", "encoder": "test_efficientnet"},
    "fcn8s": {"architecture": "fcn8s", "width_multiplier": 0.05},
    "custom": {"architecture": "custom", "factory": "tests.support.networks:unet"},
}


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({"tile_size": 64, "scale": 1.5}, id="frozen"),
        *(pytest.param(each, id=name, marks=pytest.mark.long) for name, each in OTHERS.items()),
    ],
)
def test_onnx_gives_predicts_labels_at_any_size(changes):
    pictures = Pictures()
    training = TINY_TRAINING.model_copy(update={"learning_rate": 0.003})
    job = pictures.job(model=TINY_MODEL.model_copy(update=changes), training=training)
    model = train(job, pictures.load).model
    data, mosaic = dump_onnx(model), np.tile(pictures.pixels[8], (3, 3, 1))
    assert len(np.unique(predict(model, mosaic))) > 1
    for height, width in ((64, 64), (131, 200), (190, 65), (3, 50), (1, 1)):
        pixels = mosaic[:height, :width].copy()
        labels = run_onnx(data, pixels)
        assert (labels.shape, labels.dtype) == ((height, width), np.uint8)
        assert (labels == predict(model, pixels)).mean() > 0.99
    stored = onnx.load_from_string(data)
    onnx.checker.check_model(stored)
    assert {p.key: json.loads(p.value) for p in stored.metadata_props} == {"classes": [*"abc"]}
    assert b"site-packages" not in data


class Branching(torch.nn.Conv2d):
    def __init__(self, classes):
        super().__init__(3, classes, 1)

    def forward(self, images):
        return super().forward(images if images.mean() > 0 else -images)


@pytest.mark.long
def test_a_network_that_cannot_be_exported_says_so(monkeypatch):
    monkeypatch.setattr("tests.support.networks.small", Branching)
    settings = ModelSettings(architecture="custom", factory="tests.support.networks:small")
    with pytest.raises(CerealsError, match=r"cannot turn this network into ONNX.*safetensors"):
        dump_onnx(build_model(settings, "ab"))
