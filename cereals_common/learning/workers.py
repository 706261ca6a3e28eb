"""Sharing a fit between the processes of `torch.distributed`, where there are several."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import distributed, nn

Item = TypeVar("Item")
Result = TypeVar("Result")


def rank() -> int:
    """This worker's number, from 0."""
    return distributed.get_rank() if count() > 1 else 0


def count() -> int:
    """The number of workers; 1 outside a process group."""
    joined = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if joined else 1


def own_slice(items: Sequence[Item]) -> Sequence[Item]:
    """This worker's contiguous part of the items."""
    return items[len(items) * rank() // count() : len(items) * (rank() + 1) // count()]


def total(tensor: torch.Tensor) -> torch.Tensor:
    """Sum a tensor over the workers, in place, and return it."""
    if count() > 1:
        distributed.all_reduce(tensor)
    return tensor


def share_out(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map `work` over the items, split between the workers; each gets every result, in order."""
    mine = [work(item) for item in own_slice(items)]
    if count() == 1:
        return mine
    everyones: list[Any] = [None] * count()
    distributed.all_gather_object(everyones, mine)
    return [result for results in everyones for result in results]


def broadcast(tensors: Iterable[torch.Tensor]) -> None:
    """Overwrite the tensors on every worker with the first worker's."""
    if count() > 1:
        for tensor in tensors:
            distributed.broadcast(tensor, 0)


def average_gradients(parameters: Iterable[nn.Parameter]) -> None:
    """Replace each gradient with its mean over the workers."""
    if count() > 1:
        gradients = [p.grad for p in parameters if p.grad is not None]
        flat = total(torch.cat([gradient.flatten() for gradient in gradients]) / count())
        for gradient, mean in zip(
            gradients, flat.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(mean.view(gradient.shape))
