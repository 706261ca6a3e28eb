"""The default segmenter: timm encoders under a light head."""

import hashlib
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from cereals_common.models.devices import autocast
from cereals_common.models.encoders import find_weights, shared_encoder
from cereals_common.models.head import Head
from cereals_common.models.segmenter import Features, Hyperparameters, Segmenter
from cereals_common.models.tiles import cut, grid_size, join
from cereals_common.settings.model import ModelSettings

_FEATURES_VERSION = 3
_ENCODER_RATE = 0.05
_POSITION_WAVES = 8


class PretrainedSegmenter(Segmenter):
    """A light head on two encoders: a deep one for what a cell shows, a shallow one for edges.

    Its features are the first one's stages, then each cell's details and position, then its colour.
    `encode` gives positions within each tile, and those are what is cached.
    """

    recipe = Hyperparameters(learning_rate=4e-4, weight_decay=0.05, frozen_norms=True, epochs=30)

    def __init__(self, settings: ModelSettings, classes: Sequence[str], blank: bool) -> None:
        super().__init__(settings, classes, settings.head_width)
        names = filter(None, (settings.encoder, settings.detail_encoder))
        encoders = [
            deepcopy(shared_encoder(name, None if blank else find_weights(name, settings), i > 0))
            for i, name in enumerate(names)
        ]
        self.encoders = nn.ModuleList(encoders).requires_grad_(not self.frozen)
        coarse, *details = (sum(encoder.channels) for encoder in encoders)
        fine = sum(details) + 2 * _POSITION_WAVES if details else 0
        self.head = Head(coarse, fine, settings.head_width, len(classes), settings.dropout)
        self.positions_in_image = bool(details)

    @property
    def tile_side(self) -> int:
        return round(self.settings.tile_size / min(self.scale, 1))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the encoders and their scale: equal for models that give equal features."""
        digest = hashlib.sha256(f"{_FEATURES_VERSION} {self.scale} {self.tile_side}".encode())
        samples = [w.detach().flatten()[:: 1 + len(w)].float() for w in self.encoders.parameters()]
        digest.update(torch.cat(samples).cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def unfrozen(self) -> "PretrainedSegmenter":
        """A copy whose encoders can be trained."""
        copy = deepcopy(self).requires_grad_()
        copy.settings = self.settings.model_copy(update={"architecture": "fine-tuned"})
        return copy

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        return [([*self.head.parameters()], 1.0), ([*self.encoders.parameters()], _ENCODER_RATE)]

    def encode(self, pixels: Tensor) -> Features:
        """Encode tile by tile and join the maps, so a tile gives the same maps alone."""
        size_hw = pixels.shape[2], pixels.shape[3]
        tiles = [pixels.movedim(1, -1)[:, *tile.slices] for tile in cut(size_hw, self.tile_side)]
        batch = torch.stack(tiles, dim=1).flatten(0, 1).movedim(-1, 1)
        together = len(tiles) == 1 and len(batch) <= self.cpu_batch(size_hw)
        if self.frozen and batch.is_cpu and not together:  # one tile's work stays in the caches
            maps = tuple(map(torch.cat, zip(*map(self.encode_tile, batch.split(1)), strict=True)))
        else:
            maps = self.encode_tile(batch)
        rows, columns = grid_size(size_hw, self.tile_side)
        return tuple(join(tiled, rows, columns) for tiled in maps)

    def encode_tile(self, pixels: Tensor) -> Features:
        tiles = pixels.float()
        dtype = torch.float32 if torch.compiler.is_exporting() else torch.bfloat16
        colours = functional.avg_pool2d(tiles, self.cell, ceil_mode=True, count_include_pad=False)
        with autocast(self.device):
            maps = [stage.to(dtype) for stage in self.encoders[0](tiles, self.scale, self.frozen)]
            details = (
                self.encoders[1](tiles, min(self.scale, 1), self.frozen) if self.head.fine else []
            )
        if details:
            side = details[0].shape[2]
            pooled = [functional.avg_pool2d(stage, stage.shape[2] // side) for stage in details[1:]]
            parts = (details[0], *pooled, _positional_encoding(details[0]))
            maps.append(torch.cat([p.to(dtype).movedim(1, -1) for p in parts], -1).movedim(-1, 1))
        return *maps, colours.to(dtype)

    def place(self, features: Features, boxes: Tensor) -> Features:
        if not self.positions_in_image:
            return features
        *stages, fine, colours = features
        parts = fine[:, : -2 * _POSITION_WAVES], _positional_encoding(fine, boxes).to(fine.dtype)
        return *stages, torch.cat([p.movedim(1, -1) for p in parts], -1).movedim(-1, 1), colours

    def classify(self, features: Features, grid_hw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        logits, hidden = self.head.finish(self.head.project(features, grid_hw))
        return logits.movedim(-1, 1), hidden.movedim(-1, 1)

    def embedding(self, features: Features) -> Tensor:
        """The deepest map, standardised so that what the pool shares makes no regions alike."""
        channels = slice(features[0].shape[1]), None, None
        return (features[0] - self.head.mean[channels]) / self.head.spread[channels]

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
                logits = self.head.dropout_logits(projected, generator)
            yield logits.movedim(-1, 1).float()


def _positional_encoding(maps: Tensor, boxes: Tensor | None = None) -> Tensor:
    """Cosines of each entry's row and column: a fixed camera sees a class in the same places.

    The maps span these `boxes` of their images, or else the whole.
    """
    count, _, height, width = maps.shape
    waves = torch.arange(1, _POSITION_WAVES + 1, device=maps.device) * torch.pi
    down, across = (
        (torch.arange(side, device=maps.device)[:, None] + 0.5) / side for side in (height, width)
    )
    down = down[:, None]
    if boxes is not None:
        top, left, bottom, right = boxes.T[:, :, None, None, None]
        down, across = top + down * (bottom - top), left + across * (right - left)
    both = torch.cat(torch.broadcast_tensors((down * waves).cos(), (across * waves).cos()), dim=-1)
    return both.expand(count, -1, -1, -1).movedim(-1, 1)
