"""Attention at the speed of a CPU's bfloat16 units."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_TOKENS = range(256, 4096)
"""With fewer, the loop costs more than it saves; with more, one head's scores leave the cache."""


class AttentionByHead(TorchFunctionMode):
    """Within it, plain attention on bfloat16 runs head by head as two matrix products.

    Torch's fused CPU kernel is no faster in bfloat16 than in float32, and takes twice as long.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention and len(args) == 3:
            plain = not any(torch.is_tensor(option) or option for option in kwargs.values())
            if plain and args[0].dtype == torch.bfloat16 and args[0].shape[-2] in _TOKENS:
                return _by_head(*args)
        return func(*args, **kwargs)


def _by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    # A row's softmax ignores what all keys share, and smaller scores lose less to rounding.
    centred = key - key.mean(-2, keepdim=True)
    parts = (part.flatten(0, -3) for part in (query * query.shape[-1] ** -0.5, centred, value))
    heads = [(q @ k.T).softmax(-1) @ v for q, k, v in zip(*parts, strict=True)]
    # Laid out token by token, which is what the next layer would otherwise copy it into.
    return torch.stack(heads, dim=1).view(query.shape[-2], *query.shape[:-2], -1).movedim(0, -2)
