"""Labels regrouped by the tiles that a model encodes, so that no other tile is ever read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.learning.features import FeatureCache
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.models.tiles import cut
from cereals_common.records import NO_LABEL, Load, Patch, PoolImage


@dataclass(frozen=True)
class Tile:
    """A rectangle of an image, with the patches that touch it."""

    image: PoolImage
    region: Region
    patches: Sequence[Patch] = ()

    def inside(self, patch: Patch) -> Region:
        """The part of a patch that is in this tile, in the tile's frame."""
        part = self.region.overlap(patch.region)
        assert part is not None
        return part.shifted(-self.region.top, -self.region.left)

    def labels(self) -> NDArray[np.uint8]:
        """The tile's class ids from all its patches, `NO_LABEL` elsewhere."""
        labels = np.full(self.region.size_hw, NO_LABEL, np.uint8)
        for patch in self.patches:
            part, (top, left) = self.inside(patch), (self.region.top, self.region.left)
            given = patch.labels[
                part.shifted(top - patch.region.top, left - patch.region.left).slices
            ]
            np.copyto(labels[part.slices], given, where=given != NO_LABEL)
        return labels

    def vertices_yx(self, patch: Patch) -> NDArray[np.intp]:
        """The pixels (2, n) of the tile on which a patch has vertices."""
        assert patch.vertices_xy is not None
        box = patch.region
        pixels = patch.vertices_xy[:, ::-1].astype(np.intp)
        pixels = pixels.clip((box.top, box.left), (box.bottom - 1, box.right - 1))
        pixels -= (self.region.top, self.region.left)
        within: NDArray[np.intp] = pixels[((pixels >= 0) & (pixels < self.region.size_hw)).all(1)]
        return within.T


def labelled_tiles(patches: Sequence[Patch], side: int) -> list[Tile]:
    """The tiles that the patches touch, in the order of images, so that each is decoded once."""
    touching = defaultdict(list)
    for patch in patches:
        for region in cut(patch.image.size_hw, side):
            if region.overlap(patch.region):
                touching[patch.image.id, region].append(patch)
    return [Tile(on[0].image, region, on) for (_, region), on in sorted(touching.items())]


def sample_tile(image: PoolImage, side: int) -> Tile:
    """One tile of an image to stand for all of it, the same in every round."""
    regions = cut(image.size_hw, side)
    return Tile(image, regions[image.id % len(regions)])


class TileReader:
    """Gives a tile's features, from the cache if it can."""

    def __init__(self, model: Segmenter, load: Load, cache: FeatureCache | None) -> None:
        self.model = model
        self._load = lru_cache(maxsize=1)(load)
        self._cache = cache or FeatureCache(None, 0)

    @torch.no_grad()
    def features(self, tile: Tile) -> Features:
        def encode() -> Features:
            pixels = self._load(tile.image)[tile.region.slices]
            return self.model.encode(self.model.as_batch(pixels))

        features = self._cache.tile(self.model, tile.image, tile.region, encode)
        return self.model.place_window(features, tile.region, tile.image.size_hw)
