"""Correcting a prediction by the hints near it: cell by cell, and then pixel by pixel."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cereals_common.models.devices import send
from cereals_common.records import NO_LABEL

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
_SMOOTHING = 0.03
"""The weight of hints, in cells, at which they count half."""
_VOTES = 3 * len(_FILTERS)
_WIDTH = 32
_REACH = 12.0
_CONTRAST = 40.0
"""The distances, in pixels and in RGB, at which a correction falls to 1/e."""


def evidence(logits: Tensor, hints: Tensor, colours: Tensor, cells: Tensor | slice) -> Tensor:
    """The hint head's input (n, K, F) for these cells, which are numbered row by row.

    `logits` are log-probabilities and `hints` each class's fraction of a cell, both (K, h, w).
    The input begins with signed votes, which fade to zero far from any hint.
    """
    predicted = logits.exp()
    spread = _spread(torch.cat([hints, predicted * hints.sum(0)]), predicted, colours.float())
    drawn, expected = spread.flatten(0, 1)[cells].chunk(2, dim=1)
    logits = logits.flatten(1).T[cells][..., None]
    own, weight = logits.exp(), drawn.sum(1, keepdim=True)
    votes = (
        (drawn - expected) / (weight + _SMOOTHING),
        ((drawn + _SMOOTHING) / (expected + _SMOOTHING)).log() / 3,
        (drawn - weight * own) / (weight + _SMOOTHING),
    )
    best = own.amax(1, keepdim=True).expand_as(own)
    return torch.cat([*votes, logits.clamp(min=-12) / 4, own, best], dim=-1)


class HintHead(nn.Module):
    """Turns `evidence` into a shift of the logits (n, K); classes share nearly all its weights.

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
    """Blur maps (C, h, w) with each of the exponential filters, giving (h, w, C, filters)."""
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
    """The cumulative change of the maps along an axis, (lines, n)."""
    changes = maps.diff(dim=axis, prepend=maps.narrow(axis, 0, 1)).square().sum(0).sqrt()
    return changes.movedim(axis - 1, -1).cumsum(-1)


def _kernel(paths: Sequence[Tensor], reach: float, resistance: Sequence[float]) -> Tensor:
    """The weights between the places of a line: (n, n), or one such for each line."""
    places = torch.arange(paths[0].shape[1], device=paths[0].device) / reach
    for path, factor in zip(paths, resistance, strict=True):
        places = places + factor * path if factor else places
    # The limit keeps products clear of subnormal numbers, which are slow on a CPU.
    return (places[..., None] - places[..., None, :]).abs_().clamp_(max=20).neg_().exp_()


def close_seams(
    probabilities: Tensor, hints: NDArray[np.uint8], pixels: NDArray[np.uint8]
) -> Tensor:
    """Correct probabilities (K, H, W) by their error at the nearest hint, fading with distance.

    Cells blur where an outline leaves a hint, and miss what is thinner than they are.
    """
    free = hints == NO_LABEL
    if free.all():
        return probabilities
    # OpenCV numbers the hinted pixels row by row, from 1.
    distances, numbers = cv2.distanceTransformWithLabels(
        free.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest = np.flatnonzero(~free)[numbers.ravel() - 1]
    colours = pixels.reshape(-1, 3).astype(np.float32)
    unlike = np.linalg.norm(colours - colours[nearest], axis=1)
    trust = np.exp(-(distances.ravel() - 1).clip(0) / _REACH - unlike / _CONTRAST)
    weights, sources, drawn = (
        send(each, probabilities.device) for each in (trust, nearest, hints.ravel()[nearest])
    )
    flat = probabilities.flatten(1)
    flat = torch.addcmul(flat, flat.index_select(1, sources), weights, value=-1)
    flat.scatter_add_(0, drawn.long()[None], weights[None]).clamp_(min=0)
    return flat.div_(flat.sum(0)).view_as(probabilities)
