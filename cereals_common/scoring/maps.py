"""Information and cost maps of pool images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.errors import BadInputError
from cereals_common.learning.features import FeatureCache
from cereals_common.models.build import build_model
from cereals_common.models.devices import best_device
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.models.tiles import SMALL_IMAGE, cut, grid_size
from cereals_common.records import Load, PoolImage
from cereals_common.scoring import information
from cereals_common.scoring.cost import border_clicks, boundaries
from cereals_common.scoring.feed import ImageWindows, Read
from cereals_common.scoring.pipeline import Pipeline, window_side
from cereals_common.selection.maps import Maps
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.scoring import Scoring, ScoringSettings


def cell_size(size_hw: tuple[int, int]) -> int:
    """The side in pixels of the map cells of an image of this size."""
    return 4 if prod(size_hw) <= SMALL_IMAGE else 8


@dataclass(frozen=True)
class MapHead:
    """Turns features into information and clicks, (B, 2, h, w)."""

    model: Segmenter
    request: Scoring
    passes: int

    def __call__(
        self,
        features: Features,
        window_hw: tuple[int, int],
        image_hw: tuple[int, int],
        generator: torch.Generator,
    ) -> Tensor:
        cell = cell_size(image_hw)
        cells = self.model.decode(features, window_hw, cell)
        if self.request.measure == "vote-entropy":
            uncertainty = self._vote_entropy(features, window_hw, cell, generator)
        else:
            measure = information.find_measure(self.request.measure)
            uncertainty = measure(cells.logits.softmax(1), self.model.class_shares)
        if priorities := self.request.priorities:
            uncertainty = information.prioritised(uncertainty, cells.logits.softmax(1), priorities)
        border = border_clicks(image_hw, self.request.region_size, cell)
        return torch.stack(
            [uncertainty, cells.clicks.add(boundaries(cells.logits), alpha=border)], 1
        )

    def _vote_entropy(
        self, features: Features, size_hw: tuple[int, int], cell: int, generator: torch.Generator
    ) -> Tensor:
        def poll(seen: Features, generator: torch.Generator) -> Tensor:
            passes = self.model.sample(seen, size_hw, cell, self.passes, generator)
            return information.vote_entropy(passes)

        if isinstance(self.model, PretrainedSegmenter):
            return poll(features, generator)
        # An ordinary dropout layer would give each place in a batch a committee of its own.
        apart = zip(*(maps.split(1) for maps in features), strict=True)
        return torch.cat([poll(one, generator.manual_seed(self.request.seed)) for one in apart])


def untrained_model(settings: ModelSettings) -> Segmenter:
    """A model to embed regions with before any label; its head weighs every pixel alike."""
    return build_model(settings, ["a", "b"]).to(best_device())


def score_images(
    model: Segmenter,
    images: Iterable[PoolImage],
    load: Load,
    request: Scoring,
    settings: ScoringSettings,
    cache: FeatureCache | None = None,
    read: Read | None = None,
) -> Iterator[tuple[PoolImage, Maps | BadInputError]]:
    """Yield each image with its maps or why it has none, ordered by size and then as given.

    On one kind of machine, an image's maps are the same whatever it is scored with, and with or
    without `cache`. Only a batch that had to shrink may round differently. A GPU encodes
    faster than a disk reads, so there a cache pays only if its memory holds the pool. `read` serves
    `settings.gpu_jpeg`.
    """
    head = MapHead(model, request, settings.passes)
    users_own = ":" in request.measure
    pipeline = Pipeline(model, head, load, settings, cache, request.seed, read, users_own)
    jobs = (ImageWindows(image, cut(image.size_hw, window_side(model))) for image in images)
    for job, tiles in pipeline.run(jobs):
        yield job.image, tiles if isinstance(tiles, BadInputError) else _joined(job, tiles)


def _joined(job: ImageWindows, tiles: list[NDArray[np.float32]]) -> Maps:
    cell = cell_size(job.image.size_hw)
    if len(tiles) == 1:
        return Maps(tiles[0][0], tiles[0][1], cell)
    across = sum(window.top == 0 for window in job.windows)
    joined = np.block([tiles[first : first + across] for first in range(0, len(tiles), across)])
    # Each tile rounds its own grid up, so together they can be a few cells too large.
    grid_hw = grid_size(job.image.size_hw, cell)
    uncertainty, clicks = (
        cv2.resize(plane, grid_hw[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
        for plane in joined
    )
    return Maps(uncertainty, clicks * (joined[1].size / clicks.size), cell)
