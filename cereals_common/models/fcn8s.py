"""The paper's segmenter: FCN8s on a narrowed VGG-16, which predicts at an eighth of the size."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from cereals_common.models.devices import autocast
from cereals_common.models.encoders import create, find_weights
from cereals_common.models.segmenter import (
    Features,
    Hyperparameters,
    Normalise,
    Segmenter,
    resize,
    scaled,
)
from cereals_common.settings.model import ModelSettings

_VGG = "vgg16.tv_in1k"
_STAGES = ((64, 64), (128, 128), (256, 256, 256), (512, 512, 512), (512, 512, 512))
_TOP = 4096


class Fcn8s(Segmenter):
    """FCN8s. Dropout follows its two widest layers, so MC-dropout passes share all below them."""

    recipe = Hyperparameters(
        1e-4, weight_decay=0, jaccard=False, decay_power=0, epochs=300, patience=10
    )
    stride = 8

    def __init__(self, settings: ModelSettings, classes: Sequence[str], blank: bool) -> None:
        def narrow(channels: int) -> int:
            return max(4, round(channels * settings.width_multiplier))

        super().__init__(settings, classes, narrow(256))
        self.normalise = Normalise()
        self.stages, width = nn.ModuleList(), 3
        for stage in _STAGES:
            layers: list[nn.Module] = []
            for channels in map(narrow, stage):
                layers += nn.Conv2d(width, channels, 3, padding=1), nn.ReLU(inplace=True)
                width = channels
            self.stages.append(nn.Sequential(*layers, nn.MaxPool2d(2)))
        top = narrow(_TOP)
        self.fc6, self.fc7 = nn.Conv2d(width, top, 7, padding=3), nn.Conv2d(top, top, 1)
        self.dropout = nn.Dropout(settings.dropout)
        inherited = [m for m in self.stages.modules() if isinstance(m, nn.Conv2d)]
        if not blank:
            _initialise([*inherited, self.fc6, self.fc7], find_weights(_VGG, settings))
        scores = [nn.Conv2d(channels, len(classes), 1) for channels in (top, width, narrow(256))]
        for score in scores:
            nn.init.zeros_(score.weight)
        self.scores = nn.ModuleList(scores)

    def encode(self, pixels: Tensor) -> Features:
        maps = [self.normalise(pixels, scaled(pixels.shape[2:], self.scale, 32))]
        with autocast(self.device):
            for stage in self.stages:
                maps = [stage(maps[0]), *maps[:2]]
            return self.fc6(maps[0]).relu(), maps[1], maps[2]

    def classify(self, features: Features, grid_hw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        fc6, pool4, pool3 = features
        logits = self.scores[0](self.dropout(self.fc7(self.dropout(fc6)).relu()))
        for score, skip in zip(self.scores[1:], (pool4, pool3), strict=True):
            logits = score(skip) + resize(logits, (skip.shape[2], skip.shape[3]))
        hidden = nn.functional.normalize(pool3.detach())
        return resize(logits, grid_hw), resize(hidden, grid_hw)

    def embedding(self, features: Features) -> Tensor:
        return features[1]


@torch.no_grad()
def _initialise(layers: Sequence[nn.Conv2d], weights: Path | None) -> None:
    """Fill narrow layers with the strongest of VGG-16's filters, or at random without weights."""
    if weights is None:
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        return
    published = [m for m in create(_VGG, weights).modules() if isinstance(m, nn.Conv2d)]
    inputs = torch.arange(3)
    for layer, wide in zip(layers, published, strict=True):
        assert layer.bias is not None and wide.bias is not None
        filters = wide.weight[:, inputs]
        kept = filters.flatten(1).norm(dim=1).topk(layer.out_channels).indices.sort().values
        layer.weight.copy_(filters[kept] * (wide.in_channels / len(inputs)) ** 0.5)
        layer.bias.copy_(wide.bias[kept])
        inputs = kept
