"""Sharing a fit between the processes of `torch.distributed`, where there are several."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import distributed, nn

Item = TypeVar("Item")
Result = TypeVar("Result")


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def count() -> int:
    joined = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if joined else 1


def share(items: Sequence[Item]) -> Sequence[Item]:
    """This worker's run of the items."""
    return items[len(items) * rank() // count() : len(items) * (rank() + 1) // count()]


def total(tensor: torch.Tensor) -> torch.Tensor:
    """The sum over the workers, in place."""
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor


def share_out(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Each worker does its share, and all get every result, in order."""
    mine = [work(item) for item in share(items)]
    if count() == 1:
        return mine
    everyones: list[Any] = [None] * count()
    distributed.all_gather_object(everyones, mine)
    return [result for results in everyones for result in results]


def agree(tensors: Iterable[torch.Tensor]) -> None:
    """Give every worker the first one's values."""
    if count() > 1:
        for tensor in tensors:
            distributed.broadcast(tensor, 0)


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    if count() > 1:
        gradients = [p.grad for p in parameters if p.grad is not None]
        flat = total(torch.cat([gradient.flatten() for gradient in gradients]) / count())
        for gradient, mean in zip(
            gradients, flat.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(mean.view(gradient.shape))
