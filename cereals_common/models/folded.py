"""A copy of a frozen network that does less work for the same features."""

from contextlib import nullcontext
from copy import deepcopy

import torch
from timm.layers.attention import Attention
from timm.layers.layer_scale import LayerScale
from timm.layers.mlp import Mlp
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from cereals_common.models.attention import AttentionByHead


class Folded:
    """Runs a frozen network through its folded copy, made again if its weights move or change."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], nn.Module] = {}

    def __call__(self, network: nn.Module, images: Tensor) -> list[Tensor]:
        first = next(network.parameters())
        key = first.data_ptr(), 0 if first.is_inference() else first._version
        if key not in self._copies:
            self._copies = {key: fold(network)}
        attention = AttentionByHead() if images.is_cpu else nullcontext()
        with torch.autocast(images.device.type, enabled=False), attention:
            maps: list[Tensor] = self._copies[key](images.bfloat16())
        return maps


def fold(network: nn.Module) -> nn.Module:
    """In bfloat16 throughout, so that nothing is cast at each call as under autocast."""
    with torch.inference_mode(False), torch.no_grad():
        folded = deepcopy(network)
        for module in list(folded.modules()):
            if type(module) is Block:
                if type(module.attn) is Attention:
                    module.ls1 = _absorb(module.ls1, module.attn.proj)
                if type(module.mlp) is Mlp:
                    module.ls2 = _absorb(module.ls2, module.mlp.fc2)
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
