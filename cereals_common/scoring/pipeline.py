"""From pool images to per-cell results on the host, with the device kept busy.

Threads decode ahead into pinned memory, a side stream uploads, and each batch is read back only
after the next is queued. A result depends on its own pixels alone: kernels, and so rounding,
follow a batch's shape, so every batch of one size of window is padded to the same length.
"""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, cycle, groupby, islice
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.errors import BadInputError, CerealsError
from cereals_common.geometry.regions import Region
from cereals_common.learning.features import FeatureCache
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.records import Load, PoolImage
from cereals_common.scoring.replay import Replay, can_replay, side_stream
from cereals_common.scoring.settings import ScoringSettings
from cereals_common.scoring.threads import ahead

log = logging.getLogger(__name__)

LONGEST_BATCH = 16
"""Small images fill a GPU no better beyond this, and an odd size would pay for the padding."""
PIXELS_AHEAD = 2**27
"""Decoding pauses while this many pixels wait."""

Head = Callable[[Features, tuple[int, int], tuple[int, int], torch.Generator], Tensor]
"""From features, the size of their window and that of its image to float32 (B, C, h, w).

The generator is in the same state for every batch. A head must not wait for the device.
"""


@dataclass(frozen=True)
class Job:
    """The windows of one image to run the model on."""

    image: PoolImage
    windows: Sequence[Region]


@dataclass
class _Progress:
    job: Job
    error: BadInputError | None = None
    results: list[NDArray[np.float32]] = field(default_factory=list)


@dataclass(frozen=True)
class _Piece:
    progress: _Progress
    window: Region
    pixels: Tensor | None = None
    """uint8 (h, w, 3); None where there are cached features, or an error."""
    features: Features | None = None

    @property
    def kind(self) -> tuple[tuple[int, int], tuple[int, int], bool, bool]:
        """Equal for pieces that may share a batch."""
        image_hw = self.progress.job.image.size_hw
        return self.window.size_hw, image_hw, self.pixels is None, self.features is None


def batch_length(device: torch.device, size_hw: tuple[int, int], settings: ScoringSettings) -> int:
    """How many windows go together; a CPU is fastest with one, which stays in its caches."""
    if device.type != "cuda":
        return 1
    return max(1, min(LONGEST_BATCH, int(settings.batch_megapixels * 1e6 / prod(size_hw))))


def window_side(model: Segmenter) -> int:
    """An image with a longer side than this goes through the model in several windows."""
    return max(2048, model.tile_side)


def decode_threads(settings: ScoringSettings) -> int:
    return settings.decode_threads or max(4, os.cpu_count() or 1)


class Pipeline:
    """One pass of a model and a head over some images."""

    def __init__(
        self,
        model: Segmenter,
        head: Head,
        load: Load,
        settings: ScoringSettings,
        cache: FeatureCache | None = None,
        seed: int = 0,
    ) -> None:
        self._model, self._head, self._load, self._settings = model, head, load, settings
        self._cuda = model.device.type == "cuda"
        self._uploads = side_stream(model.device, "upload") if self._cuda else None
        self._generator, self._seed = torch.Generator(model.device), seed
        self._cache = cache if model.frozen else None
        self._replay = Replay(self._generator) if can_replay(model) and not self._cache else None
        self._shrunk = 1

    def run(
        self, jobs: Iterable[Job]
    ) -> Iterator[tuple[Job, list[NDArray[np.float32]] | BadInputError]]:
        """Each job with a result (C, h, w) a window, ordered by image size, then as given."""
        pieces = self._decoded(sorted(jobs, key=lambda job: job.image.size_hw))
        waiting: Iterable[_Progress] = ()
        try:
            for batch in self._batches(pieces):
                launched = self._launch(batch)
                yield from map(_outcome, waiting)
                waiting = launched
            yield from map(_outcome, waiting)
        finally:
            if self._replay:
                self._replay.release()

    def _decoded(self, jobs: Sequence[Job]) -> Iterator[_Piece]:
        threads = decode_threads(self._settings)
        images = 2 * (threads + LONGEST_BATCH) if self._cuda else threads

        def weight(job: Job) -> int:
            return max(prod(job.image.size_hw), PIXELS_AHEAD // images)

        for pieces in ahead(self._pieces, jobs, threads, PIXELS_AHEAD, weight):
            yield from pieces

    def _pieces(self, job: Job) -> list[_Piece]:
        image, progress = job.image, _Progress(job)
        if (
            self._cache
            and _is_whole(job)
            and (features := self._cache.get(self._model, self._filed(image)))
        ):
            return [_Piece(progress, job.windows[0], features=features)]
        try:
            pixels = self._load(image)
            if pixels.shape[:2] != image.size_hw:
                raise BadInputError(
                    f"{image.uri} is {pixels.shape[1]}×{pixels.shape[0]}, "
                    f"but was {image.width}×{image.height} at ingest"
                )
        except BadInputError as error:
            # Its traceback would keep the file's bytes alive for as long as the reason is held.
            progress.error = BadInputError(str(error))
            return [_Piece(progress, job.windows[0])]
        return [_Piece(progress, at, self._staged(pixels[at.slices])) for at in job.windows]

    def _filed(self, image: PoolImage) -> PoolImage:
        """A batch rounds unlike the single tiles that training caches, so it is filed apart."""
        if not self._cuda:
            return image
        return replace(image, sha256=f"{image.sha256}-in-{self._length(image.size_hw)}")

    def _staged(self, pixels: NDArray[np.uint8]) -> Tensor:
        staged = torch.empty(pixels.shape, dtype=torch.uint8, pin_memory=self._cuda)
        np.copyto(staged.numpy(), pixels)
        return staged

    def _batches(self, pieces: Iterable[_Piece]) -> Iterator[list[_Piece]]:
        for (size_hw, *_), alike in groupby(pieces, lambda piece: piece.kind):
            while batch := list(islice(alike, self._length(size_hw))):
                yield batch

    def _length(self, size_hw: tuple[int, int]) -> int:
        return max(1, batch_length(self._model.device, size_hw, self._settings) // self._shrunk)

    def _launch(self, batch: list[_Piece]) -> Iterator[_Progress]:
        """Queue a batch now; iterating waits for it, and gives the jobs that it completes."""
        if batch[0].progress.error:
            return (piece.progress for piece in batch)
        size_hw = batch[0].window.size_hw
        try:
            results = self._forward(batch)
        except torch.OutOfMemoryError:
            if self._length(size_hw) == 1:
                raise CerealsError(
                    f"{self._model.device} has too little free memory for one {size_hw[1]}×"
                    f"{size_hw[0]} image: stop what else uses it, or lower model.scale"
                ) from None
        else:
            ready = torch.cuda.Event(blocking=True) if self._cuda else None
            if ready:
                ready.record(torch.cuda.current_stream(self._model.device))
            return _collect(batch, results, ready)
        # Only out here is the failed batch's memory free: the exception held on to it.
        self._shrunk *= 2
        log.warning("out of memory; scoring goes on in batches of %d", self._length(size_hw))
        return chain.from_iterable([self._launch(part) for part in self._batches(batch)])

    @torch.inference_mode()
    def _forward(self, batch: list[_Piece]) -> Tensor:
        first, job = batch[0], batch[0].progress.job

        def finish(features: Features) -> Tensor:
            return self._head(features, first.window.size_hw, job.image.size_hw, self._generator)

        def work(pixels: Tensor) -> Tensor:
            features = self._model.encode(pixels.permute(0, 3, 1, 2))
            for at, other in enumerate(piece.progress.job for piece in batch):
                if self._cache and _is_whole(other):
                    own = tuple(maps[at : at + 1] for maps in features)
                    self._cache.put(self._model, self._filed(other.image), own)
            return finish(features)

        self._generator.manual_seed(self._seed)
        if first.features:
            results = finish(self._gather(batch))
        elif self._replay:
            results = self._replay((first.kind, self._shrunk), work, self._upload(batch))
        else:
            results = work(self._upload(batch))
        return results[: len(batch)].to("cpu", non_blocking=self._cuda)

    def _gather(self, batch: list[_Piece]) -> Features:
        padded = islice(cycle(batch), self._length(batch[0].window.size_hw))
        cached = zip(*(piece.features or () for piece in padded), strict=True)
        return tuple(torch.cat([m.movedim(1, -1) for m in maps]).movedim(-1, 1) for maps in cached)

    def _upload(self, batch: list[_Piece]) -> Tensor:
        device, size_hw = self._model.device, batch[0].window.size_hw
        with torch.cuda.stream(self._uploads):
            pixels = torch.empty(
                self._length(size_hw), *size_hw, 3, dtype=torch.uint8, device=device
            )
            for slot, piece in zip(pixels, batch, strict=False):
                assert piece.pixels is not None
                slot.copy_(piece.pixels, non_blocking=self._cuda)
        if self._uploads:
            torch.cuda.current_stream(device).wait_stream(self._uploads)
            pixels.record_stream(torch.cuda.current_stream(device))
        return pixels


def _is_whole(job: Job) -> bool:
    return list(job.windows) == [Region.whole(job.image.size_hw)]


def _collect(
    batch: list[_Piece], results: Tensor, ready: torch.cuda.Event | None
) -> Iterator[_Progress]:
    if ready:
        ready.synchronize()
    for piece, result in zip(batch, results.numpy(), strict=True):
        piece.progress.results.append(result.copy())  # a view would keep the batch pinned
        if len(piece.progress.results) == len(piece.progress.job.windows):
            yield piece.progress


def _outcome(progress: _Progress) -> tuple[Job, list[NDArray[np.float32]] | BadInputError]:
    job = progress.job
    if not all(np.isfinite(result).all() for result in progress.results):
        return job, BadInputError(f"the model gave NaN or infinity for {job.image.uri}")
    return job, progress.error or progress.results
