"""What every inpainter offers, and averaging its passes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from cereals_common.geometry.regions import Region
from cereals_common.inpainting.uncertainty import LEVELS, Inpainted
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.tiles import Tile
from cereals_common.models.devices import seeded
from cereals_common.models.segmenter import Segmenter, resize
from cereals_common.models.tiles import cut
from cereals_common.records import NO_LABEL, Load, Patch, PoolImage


class Inpainter(nn.Module, ABC):
    """A segmenter that is also shown the labels that an image already has, its hints."""

    default_passes: int

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__()
        self.segmenter = segmenter

    @abstractmethod
    def sample(
        self, tile: Tile, load: Load, cache: FeatureCache | None, passes: int
    ) -> Iterator[Tensor]:
        """The logits (1, K, h, w) of dropout passes, given the tile's patches as hints."""

    @abstractmethod
    def uncertainty(self, mean: Tensor, variance: Tensor) -> Tensor:
        """Uncertainty from 0 to 1, from the mean and variance of the top class's probability."""

    def refine(self, probabilities: Tensor, tile: Tile, load: Load) -> Tensor:
        """Adjust the passes' mean probabilities (K, H, W) at full resolution; by default, not."""
        return probabilities

    @torch.no_grad()
    def inpaint(
        self,
        image: PoolImage,
        hints: Sequence[Patch],
        load: Load,
        cache: FeatureCache | None = None,
        passes: int | None = None,
    ) -> Inpainted:
        """Predict a label and its uncertainty for each pixel without a hint, deterministically."""
        load, both = lru_cache(maxsize=1)(load), np.empty((2, *image.size_hw), np.uint8)
        for region in cut(image.size_hw, self.segmenter.tile_side):
            tile = tile_of(image, region, hints)
            with seeded(int(image.sha256[:15], 16), self.segmenter.device):
                moments = _moments(self.sample(tile, load, cache, passes or self.default_passes))
            means, variances = (resize(moment, region.size_hw)[0] for moment in moments)
            mean, labels = self.refine(means, tile, load).max(0, keepdim=True)
            uncertainty = self.uncertainty(mean, variances.gather(0, labels)).clamp(0, 1)
            levels = (uncertainty.sqrt() * (LEVELS - 1)).round()
            both[:, *region.slices] = torch.cat([labels.byte(), levels.byte()]).cpu().numpy()
            both[0][region.slices][tile.labels() != NO_LABEL] = NO_LABEL
        return Inpainted(both[0], both[1])


def tile_of(image: PoolImage, region: Region, patches: Sequence[Patch]) -> Tile:
    """A part of an image with those of its patches that touch it."""
    return Tile(image, region, [patch for patch in patches if region.overlap(patch.region)])


def _moments(passes: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
    """The probabilities' mean and sample variance, from running sums so that memory is flat."""
    total = next(passes).softmax(1)
    squares, count = total.square(), 1
    for logits in passes:
        probabilities = logits.softmax(1)
        total.add_(probabilities)
        squares.addcmul_(probabilities, probabilities)
        count += 1
    return total / count, (squares - total.square() / count) / max(1, count - 1)
