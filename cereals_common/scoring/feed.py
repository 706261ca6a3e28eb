"""Getting images ready for a model ahead of it: in pinned memory, or as cached features."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.models.segmenter import Features
from cereals_common.records import Load, PoolImage
from cereals_common.scoring import gpu_jpeg
from cereals_common.settings.scoring import ScoringSettings
from cereals_common.storage.prefetch import ahead

PIXELS_AHEAD = 2**27
"""Decoding pauses while this many pixels wait."""

Read = Callable[[PoolImage], bytes]
"""Gives the bytes that a `Load` decodes, or raises `BadInputError`."""


@dataclass(frozen=True, eq=False)
class ImageWindows:
    """The windows of one image to run the model on."""

    image: PoolImage
    windows: Sequence[Region]

    @property
    def whole(self) -> bool:
        return list(self.windows) == [Region.whole(self.image.size_hw)]


@dataclass(frozen=True)
class Piece:
    """One window of an image, as exactly one of pixels, a JPEG, features or a problem."""

    job: ImageWindows
    window: Region
    pixels: Tensor | None = None
    """uint8 (h, w, 3)."""
    jpeg: Tensor | None = None
    features: Features | None = None
    problem: str | None = None

    @property
    def kind(self) -> tuple[tuple[int, int], tuple[int, int], bool, bool]:
        """A key that is equal for pieces that may share a batch."""
        return self.window.size_hw, self.job.image.size_hw, not self.problem, not self.features


@dataclass(frozen=True)
class Feed:
    """Loads images in threads, ahead of the model."""

    device: torch.device
    load: Load
    cached: Callable[[ImageWindows], Features | None]
    batch_length: Callable[[tuple[int, int]], int]
    settings: ScoringSettings
    read: Read | None = None
    """If given, the GPU decodes its share of the JPEGs that it can."""

    def pieces(self, jobs: Sequence[ImageWindows]) -> Iterator[Piece]:
        """Yield each job's windows in order, loaded; an unreadable image gives one failed piece."""
        threads = self.settings.decode_threads or max(4, os.cpu_count() or 1)

        def weight(job: ImageWindows) -> int:
            on_cpu = max(threads, 2 * self.batch_length(job.image.size_hw))
            images = 2 * threads + 32 if self.device.type == "cuda" else on_cpu
            return max(prod(job.image.size_hw), PIXELS_AHEAD // images)

        pieces = chain.from_iterable(ahead(self._prepare, jobs, threads, PIXELS_AHEAD, weight))
        if not self.read:
            return pieces
        groups = iter(lambda: list(islice(pieces, gpu_jpeg.GROUP)), [])
        return chain.from_iterable(ahead(self._decode_jpegs, groups, threads=1, depth=2))

    def _prepare(self, job: ImageWindows) -> list[Piece]:
        image, first = job.image, job.windows[0]
        if features := self.cached(job):
            return [Piece(job, first, features=features)]
        # Chosen by the file's hash, so that an image is always decoded the same way.
        for_gpu = job.whole and zlib.crc32(image.sha256.encode()) < self.settings.gpu_jpeg * 2**32
        try:
            if self.read and for_gpu and gpu_jpeg.suits(data := self.read(image), image.size_hw):
                return [Piece(job, first, jpeg=self._pinned(np.frombuffer(data, np.uint8)))]
            pixels = self.load(image)
            if pixels.shape[:2] != image.size_hw:
                raise BadInputError(
                    f"{image.uri} is {pixels.shape[1]}×{pixels.shape[0]}, "
                    f"but was {image.width}×{image.height} at ingest"
                )
        except BadInputError as error:
            return [Piece(job, first, problem=str(error))]
        return [Piece(job, at, self._pinned(pixels[at.slices])) for at in job.windows]

    def _pinned(self, array: NDArray[np.uint8]) -> Tensor:
        pinned = torch.empty(array.shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        np.copyto(pinned.numpy(), array)
        return pinned

    def _decode_jpegs(self, pieces: list[Piece]) -> list[Piece]:
        try:
            decoded = iter(
                gpu_jpeg.decode([p.jpeg for p in pieces if p.jpeg is not None], self.device)
            )
        except RuntimeError:
            if len(pieces) == 1:
                return replace(self, read=None)._prepare(pieces[0].job)
            # One by one, so that how a file is decoded does not depend on its neighbours.
            return [done for piece in pieces for done in self._decode_jpegs([piece])]
        return [p if p.jpeg is None else Piece(p.job, p.window, next(decoded)) for p in pieces]
