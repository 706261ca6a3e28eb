"""A frozen encoder's features, kept tile by tile in memory and on disk."""

import os
import shutil
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from math import inf
from pathlib import Path

import safetensors.torch
import torch

from cereals_common.geometry.regions import Region
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.models.tiles import cut, grid_size, join, split
from cereals_common.records import PoolImage
from cereals_common.settings import Settings
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.store import FolderStore

_RECOUNTS = 20
_MEMORY = 2**28


class FeatureCache:
    """Keeps encoded tiles in memory and in a folder, which threads and processes may share.

    A damaged entry is a miss. Training evicts what it has used least lately. Scoring only fills
    free space, since evicting never pays in a cycle through the pool, unless `scoring_evicts`.
    Each process may overshoot the cap by 5%. Whatever the cap, the folder leaves as much of its
    disk free as it takes, and shrinks when something else fills the disk.
    """

    def __init__(
        self,
        folder: Path | None,
        cap: float,
        memory: float = _MEMORY,
        images: ImageSettings | None = None,
    ) -> None:
        """Both caps are in bytes; the memory is that of the model's device.

        `images` is how files become pixels, on which their features depend too.
        """
        chosen = (*(images.bands or ()), *(images.value_range or ())) if images else ()
        self._decoding = "".join(f"_{number}" for number in chosen)
        self._files = FolderStore(folder) if folder and cap else None
        self._cap, self._memory_cap = cap, memory
        self._memory: OrderedDict[str, Features] = OrderedDict()
        self._held = 0
        self._stored = 0
        self._uncounted = inf
        self._lock = threading.Lock()
        self.scoring_evicts = False

    @classmethod
    def of(cls, folder: Path, settings: Settings, memory: float = _MEMORY) -> "FeatureCache":
        """The cache in a folder, with the settings' cap and their way of reading images."""
        return cls(folder, settings.training.cache_gb * 1e9, memory, settings.images)

    def get(self, model: Segmenter, image: PoolImage) -> Features | None:
        """An image's cached features, as `model.encode` gives them; None if any tile is missing."""
        if not model.frozen:
            return None
        tiles = []
        for tile in cut(image.size_hw, model.tile_side):
            if (found := self._read(self._key(model, image, tile), model.device, False)) is None:
                return None
            tiles.append(found)
        if len(tiles) == 1:
            return tiles[0]
        rows, columns = grid_size(image.size_hw, model.tile_side)
        return tuple(join(torch.cat(maps), rows, columns) for maps in zip(*tiles, strict=True))

    def put(self, model: Segmenter, image: PoolImage, features: Features) -> None:
        """Cache the features of a batch of this one image, if there is room."""
        if model.frozen:
            rows, columns = grid_size(image.size_hw, model.tile_side)
            parts = zip(*(split(maps, rows, columns) for maps in features), strict=True)
            for tile, part in zip(cut(image.size_hw, model.tile_side), parts, strict=True):
                self._write(self._key(model, image, tile), part, self.scoring_evicts)

    def tile(
        self, model: Segmenter, image: PoolImage, tile: Region, encode: Callable[[], Features]
    ) -> Features:
        """The features of one tile that training needs, encoded if they are not here."""
        if not model.frozen:
            return encode()
        key = self._key(model, image, tile)
        if (features := self._read(key, model.device, True)) is None:
            self._write(key, features := encode(), True)
        return features

    def trim(self) -> None:
        """Delete the least recently used files, if the disk has less free space than they take."""
        with suppress(OSError):
            if self._files:
                self._make_room(self._files, 0, evict=False)

    def _read(self, key: str, device: torch.device, training: bool) -> Features | None:
        self.trim()
        if self._files and training:
            with suppress(OSError):
                os.utime(self._files.root / key)
        if (features := self._memory.get(key)) is not None:
            return tuple(maps.to(device) for maps in features)
        if not self._files:
            return None
        try:
            stored = safetensors.torch.load_file(self._files.root / key)
        except (OSError, safetensors.SafetensorError):
            return None
        features = tuple(stored[str(i)].to(device).movedim(-1, 1) for i in range(len(stored)))
        self._remember(key, features, training)
        return features

    def _write(self, key: str, features: Features, evict: bool) -> None:
        self._remember(key, features, evict)
        with suppress(OSError):  # a full disk costs time, never a round
            if self._files and self._make_room(self._files, _size(features), evict):
                maps = {str(i): m.movedim(1, -1).contiguous().cpu() for i, m in enumerate(features)}
                self._files.put(key, safetensors.torch.save(maps))

    def _remember(self, key: str, features: Features, evict: bool) -> None:
        size = _size(features)
        with self._lock:
            if key in self._memory:
                return
            while evict and self._memory and self._held + size > self._memory_cap:
                self._held -= _size(self._memory.popitem(last=False)[1])
            if self._held + size <= self._memory_cap:
                # A view would hold on to its whole batch.
                self._memory[key] = tuple(maps.clone() for maps in features)
                self._held += size

    def _make_room(self, files: FolderStore, size: int, evict: bool) -> bool:
        """Reserve `size` bytes in the folder, and return whether there was room."""
        files.root.mkdir(parents=True, exist_ok=True)
        with self._lock:
            free = shutil.disk_usage(files.root).free

            def limit() -> float:
                return min(self._cap, (self._stored + free) / 2)

            def must_shrink() -> bool:
                return self._stored + size > limit() if evict else self._stored > free

            if self._uncounted > limit() / _RECOUNTS or must_shrink():
                entries = sorted(files.list(""), key=lambda entry: -entry.modified)
                self._stored, self._uncounted = sum(entry.size for entry in entries), 0
                target = limit() * (1 - 1 / _RECOUNTS) if evict or must_shrink() else inf
                while entries and self._stored + size > target:
                    oldest = entries.pop()
                    files.delete(oldest.key)
                    self._stored, free = self._stored - oldest.size, free + oldest.size
            if self._stored + size > limit():
                return False
            self._stored += size
            self._uncounted += size
            return True

    def _key(self, model: Segmenter, image: PoolImage, tile: Region) -> str:
        assert isinstance(model, PretrainedSegmenter)
        name = f"{image.sha256}{self._decoding}-{tile.top}-{tile.left}"
        return f"{model.fingerprint}/{name}.safetensors"


def _size(features: Features) -> int:
    return sum(maps.nbytes for maps in features)
