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


def share_out(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Each worker does a run of the items, and all get every result, in order."""
    start, stop = (len(items) * edge // count() for edge in (rank(), rank() + 1))
    mine = [work(item) for item in items[start:stop]]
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
        flat = torch.cat([gradient.flatten() for gradient in gradients]) / count()
        distributed.all_reduce(flat)
        for gradient, mean in zip(
            gradients, flat.split([g.numel() for g in gradients]), strict=True
        ):
            gradient.copy_(mean.view(gradient.shape))
