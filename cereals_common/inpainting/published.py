"""The block-inpainting model as published: DeepLabv3+ on the image and its one-hot hints."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cereals_common.inpainting.inpainter import Inpainter
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.network_fit import supervised
from cereals_common.learning.tiles import Tile
from cereals_common.models.deeplab import DeepLab
from cereals_common.models.devices import send
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.tiles import grid_size
from cereals_common.records import NO_LABEL, Load
from cereals_common.settings.model import ModelSettings

_BLOCKS_ACROSS_A_CROP = (3, 11)


class PublishedInpainter(Inpainter):
    """Block Annotation's inpainter, whose uncertainty is the variance between whole passes."""

    default_passes = 100

    def sample(
        self, tile: Tile, load: Load, cache: FeatureCache | None, passes: int
    ) -> Iterator[Tensor]:
        model = self.segmenter
        pixels = model.as_batch(load(tile.image)[tile.region.slices])
        pixels = torch.cat([pixels, send(tile.labels(), model.device)[None, None]], dim=1)
        for _ in range(passes):
            yield model.logits(model.encode(pixels), grid_size(tile.region.size_hw, model.cell))

    def uncertainty(self, mean: Tensor, variance: Tensor) -> Tensor:
        return 2 * variance  # that of two passes can reach a half


class HintedDeepLab(DeepLab):
    """DeepLab with hint labels as a fourth input channel, and encoder dropout that is always on."""

    def __init__(self, settings: ModelSettings, classes: Sequence[str], blank: bool) -> None:
        super().__init__(settings, classes, blank)
        first = next(m for m in self.encoder.modules() if isinstance(m, nn.Conv2d))
        added = torch.randn(first.out_channels, len(classes), *first.kernel_size)
        first.weight = nn.Parameter(torch.cat([first.weight.detach(), added], dim=1))
        self.dropout.p = 0
        for network in (self.encoder, *self.evaluation_encoders):
            for block in later_blocks(network):
                block.register_forward_hook(
                    lambda _block, _inputs, maps: functional.dropout(maps, settings.dropout)
                )

    def inputs(self, pixels: Tensor) -> Tensor:
        images = super().inputs(pixels[:, :3])
        hints = functional.interpolate(pixels[:, 3:], images.shape[2:], mode="nearest-exact")
        ids = torch.arange(len(self.classes), device=self.device)[:, None, None]
        both = torch.cat([images, (hints == ids).float()], dim=1)
        return both.contiguous(memory_format=torch.channels_last)


def later_blocks(network: Any) -> list[nn.Module]:
    """A timm encoder's blocks after its 8-pixel stage: Xception's middle and exit flows."""

    def blocks(parent: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        for name, child in parent.named_children():
            # timm flattens `blocks.3` to `blocks_3` in some networks.
            path = f"{prefix}{name.replace('_', '.')}."
            if path.split(".")[-2].isdigit() and not isinstance(child, nn.Sequential):
                yield path, child
            else:
                yield from blocks(child, path)

    stage, later = f"{network.feature_info.module_name()[-3].replace('_', '.')}.", list[nn.Module]()
    for path, block in blocks(network, ""):
        later = [] if path.startswith(stage) or stage.startswith(path) else [*later, block]
    return later


def with_random_hints(model: Segmenter, pixels: Tensor, labels: Tensor, *rest: Tensor) -> Tensor:
    """The loss on all of a crop's labels, with those in a random half of its blocks as hints."""
    across = int(torch.randint(*_BLOCKS_ACROSS_A_CROP, ()))
    draws = torch.rand(len(labels), 1, across, across, device=labels.device)
    withheld = functional.interpolate(draws, labels.shape[1:]) < 0.5
    hints = labels[:, None].masked_fill(withheld, NO_LABEL)
    return supervised(model, torch.cat([pixels, hints], dim=1), labels, *rest)
