"""How much a label would teach, per cell. Classes are on axis 1; results drop that axis."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from cereals_common.errors import UsageError
from cereals_common.strategies import find_strategy
from cereals_common.strategies.base import MeasureFunction

RAREST_SHARE = 1e-4
"""A class that is predicted nowhere weighs 100 times a class that fills the pool, not infinity."""


def entropy(probabilities: Tensor) -> Tensor:
    """Shannon entropy in nats."""
    return torch.special.entr(probabilities).sum(1)  # type: ignore[no-any-return]


def class_weighted(probabilities: Tensor, class_prior: Tensor) -> Tensor:
    """Gini impurity weighted towards rare classes: Σ p(1 − p) / √prior."""
    weights = class_prior.clamp(min=RAREST_SHARE).rsqrt().view(-1, 1, 1)
    return (probabilities * (1 - probabilities) * weights).sum(1)


def prioritised(uncertainty: Tensor, probabilities: Tensor, priorities: Sequence[float]) -> Tensor:
    """Uncertainty times each cell's expected priority; a class that is not listed has 1."""
    weight: Tensor | int = 1
    for class_id, priority in enumerate(priorities[: probabilities.shape[1]]):
        if priority != 1:  # plain numbers, since a CUDA graph cannot copy a tensor to its device
            weight = weight + (priority - 1) * probabilities[:, class_id]
    return uncertainty * weight if priorities else uncertainty


def erode(uncertainty: Tensor) -> Tensor:
    """The minimum over each 3×3 cells, which removes the thin line that lies on every edge."""
    return -functional.max_pool2d(-uncertainty, 3, stride=1, padding=1)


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


def find_measure(name: str) -> MeasureFunction:
    """The built-in measure of this name, or that of the user's strategy which it names."""
    if name == "class-weighted":
        return lambda probabilities, prior: erode(class_weighted(probabilities, prior))
    if name in ("entropy", "vote-entropy"):  # the latter is given the shares of the votes
        return lambda probabilities, _: entropy(probabilities)
    measure = find_strategy(name).measure or "class-weighted"
    return find_measure(measure) if isinstance(measure, str) else checked(measure)


def checked(measure: MeasureFunction) -> MeasureFunction:
    """Wrap a user's measure so that a result of the wrong shape is a clear error."""

    def measured(probabilities: Tensor, class_prior: Tensor) -> Tensor:
        found, wanted = measure(probabilities, class_prior), probabilities[:, 0].shape
        if not (isinstance(found, Tensor) and found.shape == wanted):
            given = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
            raise UsageError(f"a measure must give a tensor of shape {tuple(wanted)}, not {given}")
        return found.float()

    return measured
