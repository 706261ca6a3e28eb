"""What the hints say about each cell, and the small network that weighs it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_FILTERS = (
    # The reach in cells, down and across; then how much a change of the predicted classes, and one
    # of colour, holds a hint back. The narrow ones follow poles and kerbs from block to block.
    (0.6, 0.6, 0, 0),
    (2, 2, 0, 0),
    (4, 0.3, 0, 0),
    (15, 0.4, 0, 0),
    (0.3, 4, 0, 0),
    (15, 15, 2, 0),
    (20, 20, 0, 0.05),
)
_DOUBT = 0.03
"""The weight of hints, in cells, at which they count half."""
_VOTES = 3 * len(_FILTERS)
_WIDTH = 32


def evidence(logits: Tensor, hints: Tensor, colours: Tensor, cells: Tensor | slice) -> Tensor:
    """(n, K, F) for cells numbered row by row, from log-probabilities and hints' shares (K, h, w).

    It begins with signed votes, which fade to zero far from any hint.
    """
    predicted = logits.exp()
    spread = _spread(torch.cat([hints, predicted * hints.sum(0)]), predicted, colours.float())
    drawn, expected = spread.flatten(0, 1)[cells].chunk(2, dim=1)
    logits = logits.flatten(1).T[cells][..., None]
    own, weight = logits.exp(), drawn.sum(1, keepdim=True)
    votes = (
        (drawn - expected) / (weight + _DOUBT),
        ((drawn + _DOUBT) / (expected + _DOUBT)).log() / 3,
        (drawn - weight * own) / (weight + _DOUBT),
    )
    best = own.amax(1, keepdim=True).expand_as(own)
    return torch.cat([*votes, logits.clamp(min=-12) / 4, own, best], dim=-1)


class HintHead(nn.Module):
    """From `evidence` to a shift of the logits (n, K); the classes share nearly all its weights.

    The shift is a weighted sum of the votes, so where no hint reaches there is none.
    """

    inputs = _VOTES + 3

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.hidden, self.weights = nn.Linear(self.inputs, _WIDTH), nn.Linear(_WIDTH, _VOTES)
        self.by_class = nn.Parameter(torch.zeros(classes, _WIDTH))
        nn.init.zeros_(self.weights.weight)
        nn.init.zeros_(self.weights.bias)

    def forward(self, found: Tensor) -> Tensor:
        hidden = (self.hidden(found) + self.by_class.to(found.dtype)).relu()
        shift: Tensor = 2 * (self.weights(hidden) * found[..., :_VOTES]).sum(-1)
        return shift


def _spread(maps: Tensor, predicted: Tensor, colours: Tensor) -> Tensor:
    """(h, w, C, filters): maps (C, h, w) summed along rows and columns, fading as they go."""
    cells, spread = maps.movedim(0, -1).contiguous(), []
    columns = cells.transpose(0, 1).contiguous()
    vertical, horizontal = ([_path(m, axis) for m in (predicted, colours)] for axis in (1, 2))
    for reach_down, reach_across, *resistance in _FILTERS:
        down = _kernel(vertical, reach_down, resistance)
        across = _kernel(horizontal, reach_across, resistance)
        both = across @ (down @ columns).transpose(0, 1)
        if any(resistance):  # then it matters which way a hint travels first
            both = (both + (down @ (across @ cells).transpose(0, 1)).transpose(0, 1)) / 2
        spread.append(both)
    return torch.stack(spread, dim=-1)


def _path(maps: Tensor, axis: int) -> Tensor:
    """(lines, n): how much the maps have changed up to each place along an axis."""
    changes = maps.diff(dim=axis, prepend=maps.narrow(axis, 0, 1)).square().sum(0).sqrt()
    return changes.movedim(axis - 1, -1).cumsum(-1)


def _kernel(paths: Sequence[Tensor], reach: float, resistance: Sequence[float]) -> Tensor:
    """The weights between the places of a line: (n, n), or one such for each line."""
    places = torch.arange(paths[0].shape[1], device=paths[0].device) / reach
    for path, factor in zip(paths, resistance, strict=True):
        places = places + factor * path if factor else places
    # The limit keeps products clear of subnormal numbers, which are slow on a CPU.
    return (places[..., None] - places[..., None, :]).abs_().clamp_(max=20).neg_().exp_()
