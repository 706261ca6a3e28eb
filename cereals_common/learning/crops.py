"""Random crops around the labels, for training whole networks."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from math import ceil

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.geometry.regions import Region
from cereals_common.learning import workers
from cereals_common.learning.outdated import logit_offsets, split_matrix
from cereals_common.learning.tiles import Tile, labelled_tiles
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.tiles import box_of
from cereals_common.records import NO_LABEL, Load, Patch
from cereals_common.settings.training import TrainingSettings

_ZOOM = 1.3
_SHORTEST_EPOCH = 25


class Crops:
    """Gives batches of randomly zoomed and mirrored crops, each around a labelled pixel.

    It holds only the pixels near labels; those beyond the memory limit are read when drawn.
    """

    def __init__(
        self,
        patches: Sequence[Patch],
        load: Load,
        model: Segmenter,
        settings: TrainingSettings,
        seed: int,
    ) -> None:
        self._load, self._settings, self._seed = load, settings, seed
        smallest = max(min(patch.image.size_hw) for patch in patches)
        side = min(settings.crop_size / min(model.scale, 1), model.tile_side, smallest)
        self.side = ceil(side / model.cell) * model.cell
        tiles = labelled_tiles(patches, 4 * self.side)
        self._windows = [_window(tile, self.side) for tile in tiles]
        self._spots = [(i, w.inside(p)) for i, w in enumerate(self._windows) for p in w.patches]
        areas = np.array([spot.pixels for _, spot in self._spots])
        self._ends = areas.cumsum() / areas.sum()
        covering = np.ceil(areas / self.side**2).sum() / (settings.batch_crops * workers.count())
        self.epoch = max(_SHORTEST_EPOCH, ceil(covering))
        """The steps that show each label about once."""
        self._held: list[NDArray[np.uint8]] = []
        self._offsets = logit_offsets(patches, (), len(model.classes))

    def batch(self, step: int) -> tuple[Tensor, ...]:
        """This worker's uint8 pixels (B, 3, side, side), labels (B, side, side) and boxes (B, 4).

        Where labels are outdated, there follow the logit offsets (B, K, K) for each class of label.
        """
        if not self._held:
            self._hold()
        seeds = [(self._seed, step, workers.rank(), i) for i in range(self._settings.batch_crops)]
        with ThreadPoolExecutor() as threads:
            windows, parts, boxes = zip(*threads.map(self._crop, seeds), strict=True)
        crops = torch.from_numpy(np.stack(parts))
        batch = crops[..., :3].contiguous().movedim(-1, 1), crops[..., 3], torch.tensor(boxes)
        if not self._offsets.any():
            return batch
        splits = ([patch.splits for patch in window.patches] for window in windows)
        hidden = np.stack([split_matrix(each, len(self._offsets)) for each in splits])
        return *batch, torch.from_numpy(hidden * self._offsets)

    def _hold(self) -> None:
        load, room = lru_cache(maxsize=1)(self._load), self._settings.memory_mb * 1e6
        for window in self._windows:
            self._held.append(_read(window, load))
            if (room := room - self._held[-1].nbytes) < 0:
                break

    def _crop(self, seed: Sequence[int]) -> tuple[Tile, NDArray[np.uint8], tuple[float, ...]]:
        """A crop's window, its pixels with labels as a fourth channel, and its box in the image."""
        random = np.random.default_rng(seed)
        index, spot = self._spots[self._ends.searchsorted(random.random())]
        held = index < len(self._held)
        window = self._held[index] if held else _read(self._windows[index], self._load)
        span = round(self.side * _ZOOM ** random.uniform(-1, 1))
        point = random.integers((spot.top, spot.left), (spot.bottom, spot.right))
        corner = point - random.integers(span // 8, span - span // 8, 2)
        top, left = np.minimum(corner, np.subtract(window.shape[:2], span)).clip(0).tolist()
        part = window[top : top + span, left : left + span]
        tile = self._windows[index]
        region = Region.whole((span, span)).shifted(tile.region.top + top, tile.region.left + left)
        box = box_of(region, tile.image.size_hw)
        if self._settings.flip and random.random() < 0.5:
            part, box = part[:, ::-1], (box[0], box[3], box[2], box[1])
        height, width = (max(1, round(side * self.side / span)) for side in part.shape[:2])
        crop = np.full((self.side, self.side, 4), (128, 128, 128, NO_LABEL), np.uint8)
        crop[:height, :width, :3] = cv2.resize(part[..., :3], (width, height))
        crop[:height, :width, 3] = cv2.resize(
            part[..., 3], (width, height), interpolation=cv2.INTER_NEAREST_EXACT
        )
        return tile, crop, box


def _window(tile: Tile, margin: int) -> Tile:
    """The box around a tile's labels, with their surroundings."""
    parts = [tile.inside(patch) for patch in tile.patches]
    box = Region(
        min(part.top for part in parts) - margin,
        min(part.left for part in parts) - margin,
        max(part.bottom for part in parts) + margin,
        max(part.right for part in parts) + margin,
    )
    region = box.shifted(tile.region.top, tile.region.left).overlap(
        Region.whole(tile.image.size_hw)
    )
    assert region is not None
    return Tile(tile.image, region, tile.patches)


def _read(window: Tile, load: Load) -> NDArray[np.uint8]:
    """A window's pixels with its labels as a fourth channel, (h, w, 4)."""
    return np.dstack([load(window.image)[window.region.slices], window.labels()])
