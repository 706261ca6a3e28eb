"""How much a label would teach, per cell. Classes are on axis 1; results drop that axis."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

RAREST_SHARE = 1e-4
"""A class that is predicted nowhere weighs 100 times a class that fills the pool, not infinity."""


def entropy(probabilities: Tensor) -> Tensor:
    """Shannon entropy in nats."""
    return torch.special.entr(probabilities).sum(1)  # type: ignore[no-any-return]


def class_weighted(probabilities: Tensor, class_shares: Tensor) -> Tensor:
    """Σ p(1 − p) / √share, which favours doubt about rare classes."""
    weights = class_shares.clamp(min=RAREST_SHARE).rsqrt().view(-1, 1, 1)
    return (probabilities * (1 - probabilities) * weights).sum(1)


def erode(doubt: Tensor) -> Tensor:
    """The least of each 3×3 cells: a thin line of doubt lies on every edge, and no label helps."""
    return -functional.max_pool2d(-doubt, 3, stride=1, padding=1)


def vote_entropy(passes: Iterable[Tensor]) -> Tensor:
    """The entropy of the classes that the passes' logits vote for, holding one pass at a time."""
    votes = None
    for logits in passes:
        if votes is None:
            votes = torch.zeros_like(logits)
        best, winner = logits.max(1, keepdim=True)
        # A NaN logit spoils the vote, so that the image is set aside as with any other measure.
        votes.scatter_add_(1, winner, best * 0 + 1)
    assert votes is not None
    return entropy(votes / votes.sum(1, keepdim=True))
