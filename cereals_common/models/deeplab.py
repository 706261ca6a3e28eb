"""Block Annotation's segmenters: DeepLabv3+, and MobileNetV2 with neither ASPP nor decoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from cereals_common.errors import UsageError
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

_OWN_ENCODERS = {"deeplabv3+": "resnet50.a1_in1k", "mobilenetv2": "mobilenetv2_100.ra_in1k"}
_RATES_AT_STRIDE_16 = (6, 12, 18)
_DETAIL = 48
_ENCODER_RATE = 0.2


class DeepLab(Segmenter):
    """DeepLabv3+ or MobileNetV2, run at one output stride in training and another afterwards."""

    def __init__(self, settings: ModelSettings, classes: Sequence[str], blank: bool) -> None:
        width, paper = settings.head_width, settings.deeplab
        super().__init__(settings, classes, width)
        self.recipe = Hyperparameters(1e-3, jaccard=False, decay_power=paper.decay_power, epochs=60)
        name = settings.encoder
        if name == ModelSettings().encoder:
            name = _OWN_ENCODERS[settings.architecture]
        with torch.device("meta"):
            skeleton = _dilated(name, None, paper.evaluation_stride)
        self.evaluation_encoders = [skeleton.eval()]
        """The encoder at the evaluation stride; a list keeps its empty weights out of files."""
        weights = None if blank else find_weights(name, settings)
        self.encoder = _dilated(name, weights, paper.training_stride)
        self.normalise = Normalise(*(self.encoder.pretrained_cfg[key] for key in ("mean", "std")))
        # Random weights have no statistics worth keeping.
        frozen = paper.frozen_norms and settings.pretrained
        self._frozen = [
            m.requires_grad_(False)
            for m in self.encoder.modules()
            if frozen and isinstance(m, nn.BatchNorm2d)
        ]
        *_, shallow, _, _, deep = self.encoder.feature_info.channels()
        self.plus = settings.architecture == "deeplabv3+"
        self.stride = 4 if self.plus else 8
        self.context = _Aspp(deep, width) if self.plus else _pointwise(deep, width)
        self.dropout = nn.Dropout(settings.dropout)
        if self.plus:
            self.detail = _pointwise(shallow, _DETAIL)
            self.decoder = nn.Sequential(
                _separable(width + _DETAIL, width), _separable(width, width)
            )
        self.score = nn.Conv2d(width, len(classes), 1)
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> "DeepLab":
        super().train(mode)
        for norm in self._frozen:
            norm.eval()
        return self

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        new = [p for n, p in self.named_parameters() if not n.startswith(("cost.", "encoder."))]
        inherited = [p for p in self.encoder.parameters() if p.requires_grad]
        return [(new, 1.0), (inherited, _ENCODER_RATE if self.settings.pretrained else 1.0)]

    def inputs(self, pixels: Tensor) -> Tensor:
        """Resize and normalise uint8 pixels (B, 3, H, W) for the encoder's first layer."""
        images: Tensor = self.normalise(pixels, scaled(pixels.shape[2:], self.scale, 32))
        return images

    def encode(self, pixels: Tensor) -> Features:
        images, paper = self.inputs(pixels), self.settings.deeplab
        with autocast(self.device):
            if self.training:
                maps, stride = self.encoder(images), paper.training_stride
            else:
                state = dict([*self.encoder.named_parameters(), *self.encoder.named_buffers()])
                maps = functional_call(self.evaluation_encoders[0], state, images)
                stride = paper.evaluation_stride
            if self.plus:
                return self.context(maps[-1], stride), self.detail(maps[-4])
            return (self.context(maps[-1]),)

    def classify(self, features: Features, grid_hw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        hidden = self.dropout(features[0])
        if self.plus:
            hidden = resize(hidden, (features[1].shape[2], features[1].shape[3]))
            hidden = self.decoder(torch.cat([hidden, features[1]], dim=1))
        logits = resize(self.score(hidden), grid_hw)
        if self.training:
            confident = logits.float().softmax(1).amax(1, True) > self.settings.deeplab.ignore_above
            logits = torch.where(confident, logits.detach(), logits)
        return logits, resize(hidden.detach(), grid_hw)


class _Aspp(nn.Module):
    """Atrous spatial pyramid pooling, whose rates follow the output stride."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.local, self.whole = _pointwise(channels, width), nn.Conv2d(channels, width, 1)
        self.atrous = nn.ModuleList(_separable(channels, width) for _ in _RATES_AT_STRIDE_16)
        self.merge = _pointwise(5 * width, width)

    def forward(self, maps: Tensor, stride: int) -> Tensor:
        parts = [self.local(maps)]
        parts.append(self.whole(maps.mean((2, 3), keepdim=True)).relu().expand_as(parts[0]))
        branches: Any = self.atrous
        for (spatial, mix), base in zip(branches, _RATES_AT_STRIDE_16, strict=True):
            rate = base * 16 // stride
            spread = functional.conv2d(maps, spatial.weight, None, 1, rate, rate, spatial.groups)
            parts.append(mix(spread))
        merged: Tensor = self.merge(torch.cat(parts, dim=1))
        return merged


def _pointwise(channels: int, width: int) -> nn.Sequential:
    mix = nn.Conv2d(channels, width, 1, bias=False)
    return nn.Sequential(mix, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


def _separable(channels: int, width: int) -> nn.Sequential:
    spatial = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
    return nn.Sequential(spatial, _pointwise(channels, width))


def _dilated(name: str, weights: Any, stride: int) -> Any:
    try:
        network = create(name, weights, features_only=True, output_stride=stride)
        if network.feature_info.reduction()[-4:] == [4, 8, min(16, stride), stride]:
            return network
    except (AssertionError, TypeError):  # how timm's networks refuse an output stride
        pass
    raise UsageError(
        f"{name} cannot be dilated to an output stride of {stride}; set model.encoder to a "
        "convolutional network such as xception65.ra3_in1k or resnet50.a1_in1k"
    )
