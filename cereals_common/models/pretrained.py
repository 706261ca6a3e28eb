"""The default segmenter: timm encoders under a light head."""

import hashlib
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property

import torch
from torch import Tensor, nn

from cereals_common.models.devices import autocast
from cereals_common.models.encoders import find_weights, shared_encoder
from cereals_common.models.head import Head
from cereals_common.models.segmenter import Features, Recipe, Segmenter
from cereals_common.models.settings import ModelSettings
from cereals_common.models.tiles import cut, grid_size, join

_FEATURES_VERSION = 2
_ENCODER_RATE = 0.05


class PretrainedSegmenter(Segmenter):
    """One encoder says what a cell shows, and a shallow one where the edges are."""

    recipe = Recipe(learning_rate=4e-4, weight_decay=0.05, frozen_norms=True, epochs=30)

    def __init__(self, settings: ModelSettings, classes: Sequence[str], blank: bool) -> None:
        super().__init__(settings, classes, settings.head_width)
        names = filter(None, (settings.encoder, settings.detail_encoder))
        encoders = [
            deepcopy(shared_encoder(name, None if blank else find_weights(name, settings), i > 0))
            for i, name in enumerate(names)
        ]
        self.encoders = nn.ModuleList(encoders).requires_grad_(not self.frozen)
        channels = sum(sum(encoder.channels) for encoder in encoders)
        self.head = Head(channels, settings.head_width, len(classes), settings.dropout)

    @property
    def tile_side(self) -> int:
        return round(self.settings.tile_size / min(self.settings.scale, 1))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for frozen models that give equal features."""
        settings = self.settings
        digest = hashlib.sha256(f"{_FEATURES_VERSION} {settings.scale} {self.tile_side}".encode())
        for weights in self.encoders.parameters():
            digest.update(
                weights.detach().flatten()[:: 1 + len(weights)].float().cpu().numpy().tobytes()
            )
        return digest.hexdigest()[:16]

    def thawed(self) -> "PretrainedSegmenter":
        """A copy whose encoders can be trained."""
        copy = deepcopy(self).requires_grad_()
        copy.settings = self.settings.model_copy(update={"architecture": "fine-tuned"})
        return copy

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return [([*self.head.parameters()], 1.0), ([*self.encoders.parameters()], _ENCODER_RATE)]

    def encode(self, pixels: Tensor) -> Features:
        """Tile by tile, so time is linear in the area, and a tile alone gives the same maps."""
        size_hw = pixels.shape[2], pixels.shape[3]
        tiles = [pixels.movedim(1, -1)[:, *tile.slices] for tile in cut(size_hw, self.tile_side)]
        batch = torch.stack(tiles, dim=1).flatten(0, 1).movedim(-1, 1)
        if self.frozen and batch.is_cpu and len(batch) > 1:  # one tile's work stays in the caches
            maps = [*map(torch.cat, zip(*map(self._encode_tiles, batch.split(1)), strict=True))]
        else:
            maps = self._encode_tiles(batch)
        rows, columns = grid_size(size_hw, self.tile_side)
        return tuple(join(tiled, rows, columns) for tiled in maps)

    def _encode_tiles(self, tiles: Tensor) -> list[Tensor]:
        scales = self.settings.scale, min(self.settings.scale, 1)
        with autocast(self.device):
            return [
                maps.bfloat16()
                for encoder, scale in zip(self.encoders, scales, strict=False)
                for maps in encoder(tiles, scale, self.frozen)
            ]

    def classify(self, features: Features, grid_hw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        logits, hidden = self.head.finish(self.head.project(features, grid_hw))
        return logits.movedim(-1, 1), hidden.movedim(-1, 1)

    def sample(
        self,
        features: Features,
        size_hw: tuple[int, int],
        cell: int,
        passes: int,
        generator: torch.Generator,
    ) -> Iterator[Tensor]:
        self._dropout_layers()
        with autocast(self.device):
            projected = self.head.project(features, grid_size(size_hw, cell))
        for _ in range(passes):
            with autocast(self.device):
                logits = self.head.thinned(projected, generator)
            yield logits.movedim(-1, 1).float()
