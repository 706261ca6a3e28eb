"""The light head: the same small network on every cell."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from cereals_common.models.segmenter import Features
from cereals_common.models.upsampling import at_cells, is_coarse, nearest


class Head(nn.Module):
    """Two hidden layers on standardised features."""

    mean: Tensor
    spread: Tensor

    def __init__(self, coarse: int, fine: int, width: int, classes: int, dropout: float) -> None:
        """Its input is the `coarse` channels, then the `fine` ones."""
        super().__init__()
        self.coarse, self.fine, channels = coarse, fine, coarse + fine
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
        """Apply the first layer to features at every cell of a grid, giving (B, h, w, width).

        It is linear, so it commutes with upsampling and runs on coarse maps as they are.
        """
        *stages, guide = features
        guide = nearest(guide, grid_hw)
        weight = self.first.weight / self.spread
        bias: Tensor | None = self.first.bias - (weight * self.mean).sum(1)
        parts = weight.split([maps.shape[1] for maps in stages], dim=1)
        total = None
        for maps, part in zip(stages, parts, strict=True):
            if not torch.is_autocast_enabled(maps.device.type):
                maps = maps.float()
            if is_coarse(maps, guide):
                mapped = functional.linear(maps.movedim(1, -1), part, bias).movedim(-1, 1)
                projected = at_cells(mapped, guide)
            else:
                projected = functional.linear(at_cells(maps, guide), part, bias)
            total, bias = projected if total is None else total.add_(projected), None
        assert total is not None
        return torch.unflatten(total.relu_(), 1, grid_hw)

    @staticmethod
    def rows(features: Features, cells: Tensor) -> Tensor:
        """The feature vectors (n, C) at these cells of one tile, not yet standardised."""
        *stages, guide = features
        return torch.cat([at_cells(maps, guide, cells)[0] for maps in stages], dim=1)

    def finish(self, projected: Tensor, masks: Sequence[Tensor] = ()) -> tuple[Tensor, Tensor]:
        """Logits and hidden features, from the first layer's output with its channels last."""
        hidden = self.second(projected * masks[0] if masks else self.dropout(projected)).relu_()
        return self.last(hidden * masks[1] if masks else self.dropout(hidden)), hidden

    def dropout_logits(self, projected: Tensor, generator: torch.Generator) -> Tensor:
        """The logits of one dropout pass. All cells drop the same units, which costs nothing."""
        second, last = (
            layer.weight
            * dropout_mask((layer.in_features,), self.dropout.p, generator).to(projected.device)
            for layer in (self.second, self.last)
        )
        hidden = functional.linear(projected, second, self.second.bias).relu_()
        return functional.linear(hidden, last, self.last.bias)


def dropout_mask(shape: Sequence[int], share: float, generator: torch.Generator) -> Tensor:
    """A random mask that is zero for `share` of its entries, and scaled to a mean of one."""
    return (torch.rand(shape, generator=generator, device=generator.device) >= share) / (1 - share)
