"""Faster ways to run a frozen encoder, which give its features to within bfloat16's rounding."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import torch
from timm.layers.attention import Attention
from timm.layers.layer_scale import LayerScale
from timm.layers.mlp import Mlp
from timm.layers.patch_embed import PatchEmbed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_TOKENS = range(256, 4096)
"""With fewer, a loop over heads costs more than it saves; with more, scores leave the cache."""


class Accelerated:
    """Runs a frozen network through a folded copy, which is made again if its weights move."""

    def __init__(self) -> None:
        self.copies: dict[int, nn.Module] = {}

    def __call__(self, network: nn.Module, images: Tensor) -> list[Tensor]:
        address = next(network.parameters()).data_ptr()
        if address not in self.copies:
            self.copies = {address: fold(network)}
        attention = AttentionByHead() if images.is_cpu else nullcontext()
        with torch.autocast(images.device.type, enabled=False), attention:
            maps: list[Tensor] = self.copies[address](images.bfloat16())
        return maps


def fold(network: nn.Module) -> nn.Module:
    """Copy a network to bfloat16, with its layer scales multiplied into its linear layers."""
    with torch.inference_mode(False), torch.no_grad():
        folded = deepcopy(network)
        for module in list(folded.modules()):
            if type(module) is Block:
                if type(module.attn) is Attention:
                    module.ls1 = _absorb(module.ls1, module.attn.proj)
                if type(module.mlp) is Mlp:
                    module.ls2 = _absorb(module.ls2, module.mlp.fc2)
            elif type(module) is PatchEmbed:
                module.proj = _Patches(module.proj)  # type: ignore[assignment]
        for module in folded.modules():
            # Batch norm takes any input, and its statistics are too fine for bfloat16.
            if not isinstance(module, nn.BatchNorm2d):
                for weights in (*module.parameters(False), *module.buffers(False)):
                    if weights.is_floating_point():
                        weights.data = weights.data.bfloat16()
    return folded


def _absorb(scale: nn.Module, linear: nn.Module) -> nn.Identity:
    """Move a layer scale into the linear layer before it."""
    assert isinstance(scale, nn.Identity | LayerScale) and isinstance(linear, nn.Linear)
    if isinstance(scale, LayerScale):
        linear.weight.mul_(scale.gamma[:, None])
        if linear.bias is not None:
            linear.bias.mul_(scale.gamma)
    return nn.Identity()


class _Patches(nn.Module):
    """A convolution whose windows do not overlap, as the matrix product that it is."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.size_hw, self.bias = convolution.kernel_size, convolution.bias
        self.weight = nn.Parameter(convolution.weight.movedim(1, -1).flatten(1), False)

    def forward(self, images: Tensor) -> Tensor:
        tall, wide = self.size_hw
        patches = images.movedim(1, -1).unfold(1, tall, tall).unfold(2, wide, wide).movedim(3, -1)
        return functional.linear(patches.flatten(3), self.weight, self.bias).movedim(-1, 1)


class AttentionByHead(TorchFunctionMode):
    """A context in which plain attention on bfloat16 runs head by head, as two matrix products.

    Torch's fused CPU kernel is no faster in bfloat16 than in float32: with it, DINOv2-S takes 1.8
    times as long.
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
