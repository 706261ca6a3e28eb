"""The clicks that a region's border will force, spread over the cells inside it."""

import torch
from torch import Tensor


def boundaries(logits: Tensor) -> Tensor:
    """Bool (B, h, w): the cells whose class differs from that of the next cell down or right."""
    labels = logits.max(1).indices
    differs = torch.zeros_like(labels, dtype=torch.bool)
    differs[:, :-1] = labels[:, :-1] != labels[:, 1:]
    differs[:, :, :-1] |= labels[:, :, :-1] != labels[:, :, 1:]
    return differs


def border_clicks(size_hw: tuple[int, int], region_size: int, cell: int) -> float:
    """The clicks that each boundary cell adds to a region's cost: as a rule, 4 ÷ its side in cells.

    Two of the region's rows and two of its columns are its border, and meet their share of the
    boundary cells. Along an axis that the region spans, the border is the image's and is free.
    """
    return sum(2 * cell / region_size for side in size_hw if side > region_size)
