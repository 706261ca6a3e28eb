"""The light head: the same small network on every cell."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cereals_common.models.segmenter import Features, resize


class Head(nn.Module):
    """Two hidden layers on standardised features."""

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int, width: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.first = nn.Linear(channels, width)
        self.second = nn.Linear(width, width)
        self.last = nn.Linear(width, classes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, rows: Tensor, masks: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor]:
        """Logits and hidden features of standardised rows, with a dropout mask for each layer."""
        return self.finish(self.first(rows).relu_(), masks)

    def project(self, features: Features, grid_hw: tuple[int, int]) -> Tensor:
        """The first layer on a grid, (B, h, w, width).

        It is linear, so it commutes with upsampling and runs on coarse maps as they are.
        """
        weight = self.first.weight / self.spread
        bias: Tensor | None = self.first.bias - (weight * self.mean).sum(1)
        parts = weight.split([maps.shape[1] for maps in features], dim=1)
        total = None
        for maps, part in zip(features, parts, strict=True):
            if not torch.is_autocast_enabled(maps.device.type):
                maps = maps.float()
            if maps.shape[2] > 1.5 * grid_hw[0]:  # averages would be unlike any training cell
                maps = functional.interpolate(maps, grid_hw, mode="nearest-exact")
            projected = functional.linear(maps.movedim(1, -1), part, bias)
            projected = resize(projected.movedim(-1, 1), grid_hw).movedim(1, -1)
            total, bias = projected if total is None else total.add_(projected), None
        assert total is not None
        return total.relu_()

    def finish(self, projected: Tensor, masks: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor]:
        """The other layers; channels are on the last axis."""
        hidden = self.second(projected * masks[0] if masks else self.dropout(projected)).relu_()
        return self.last(hidden * masks[1] if masks else self.dropout(hidden)), hidden

    def thinned(self, projected: Tensor, generator: torch.Generator) -> Tensor:
        """The logits of one dropout pass. All cells drop the same units, which costs nothing."""
        second, last = (
            layer.weight
            * dropout_mask((layer.in_features,), self.dropout.p, generator).to(projected.device)
            for layer in (self.second, self.last)
        )
        hidden = functional.linear(projected, second, self.second.bias).relu_()
        return functional.linear(hidden, last, self.last.bias)


def dropout_mask(shape: Sequence[int], share: float, generator: torch.Generator) -> Tensor:
    """Zero for a random `share` of its entries, with a mean of one."""
    return (torch.rand(shape, generator=generator, device=generator.device) >= share) / (1 - share)
