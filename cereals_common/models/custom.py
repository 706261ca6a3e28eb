"""A user's own network as a segmenter."""

import pkgutil
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cereals_common.errors import UsageError
from cereals_common.models.devices import autocast
from cereals_common.models.segmenter import (
    Features,
    Hyperparameters,
    Normalise,
    Segmenter,
    dropout_layers,
    resize,
    scaled,
)
from cereals_common.settings.model import ModelSettings


class CustomSegmenter(Segmenter):
    """Wraps `model.factory`'s network; clicks and embeddings come from its output and colours."""

    recipe = Hyperparameters(3e-4)
    stride = 1

    def __init__(self, settings: ModelSettings, classes: Sequence[str], blank: bool) -> None:
        super().__init__(settings, classes, len(classes) + 3)
        self.normalise = Normalise()
        self.network = _call_factory(str(settings.factory), len(classes))
        convolutions = [m for m in self.network.modules() if isinstance(m, nn.Conv2d)]
        if convolutions and not dropout_layers(self.network):
            self.dropout = nn.Dropout2d(settings.dropout)
            convolutions[-1].register_forward_pre_hook(self._drop)

    def encode(self, pixels: Tensor) -> Features:
        images = self.normalise(pixels, scaled(pixels.shape[2:], self.scale, 32))
        logits = self._run(images)
        colours = functional.avg_pool2d(images, 8)
        probs = resize(logits.detach().float().softmax(1), (images.shape[2], images.shape[3]))
        return torch.cat([functional.avg_pool2d(probs, 8), colours], dim=1), logits, images

    def classify(self, features: Features, grid_hw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        return resize(features[1], grid_hw), resize(features[0], grid_hw)

    def dropout_pass(self, features: Features, grid_hw: tuple[int, int]) -> Tensor:
        return resize(self._run(features[2]), grid_hw).float()

    def _drop(self, layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        dropped: Tensor = self.dropout(inputs[0])
        return dropped

    def _run(self, images: Tensor) -> Tensor:
        with autocast(self.device):
            logits = self.network(images)
        if isinstance(logits, Mapping):  # as torchvision and transformers give them
            logits = logits.get("out", logits.get("logits"))
        if not (isinstance(logits, Tensor) and logits.shape[1:-2] == (len(self.classes),)):
            given = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise UsageError(
                f"the network of {self.settings.factory} must give logits of shape "
                f"(batch, {len(self.classes)}, height, width), not {given}"
            )
        return logits


def _call_factory(factory: str, classes: int) -> nn.Module:
    try:
        function = pkgutil.resolve_name(factory)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"cannot import model.factory {factory}: {error}. Install it, or put it on PYTHONPATH"
        ) from error
    network = function(classes)
    if not isinstance(network, nn.Module):
        raise UsageError(f"{factory} must return a torch.nn.Module, not {type(network).__name__}")
    return network
