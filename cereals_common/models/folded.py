"""A copy of a frozen network that does less work for the same features."""

from contextlib import nullcontext
from copy import deepcopy

import torch
from timm.layers.activations import GELU
from timm.layers.attention import Attention
from timm.layers.layer_scale import LayerScale
from timm.layers.mlp import Mlp
from timm.layers.patch_embed import PatchEmbed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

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
                    _fuse_gelu(module.mlp)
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


def _fuse_gelu(mlp: nn.Module) -> None:
    if (
        isinstance(mlp.act, nn.GELU | GELU)
        and isinstance(mlp.fc1, nn.Linear)
        and mlp.fc1.bias is not None
    ):
        mlp.fc1, mlp.act = _LinearGelu(mlp.fc1), nn.Identity()


class _LinearGelu(nn.Module):
    """One kernel on a GPU, which saves a pass over a block's widest tensor."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.flatten(0, -2)
        hidden = torch._addmm_activation(self.bias, rows, self.weight.T, use_gelu=True)
        return hidden.view(*tokens.shape[:-1], -1)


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
