"""From pool images to per-cell results on the host, with the device kept busy.

The feed works ahead, a side stream uploads, and each batch is read back only
after the next is queued. A result depends on its own pixels alone: kernels, and so rounding,
follow a batch's shape, so every batch of one size of window is padded to the same length.
"""

import logging
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, cycle, groupby, islice
from math import prod
from typing import Concatenate, cast

import numpy as np
import torch
from numpy.typing import NDArray
from timm.models.resnet import BasicBlock, Bottleneck
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from cereals_common.errors import BadInputError, CerealsError
from cereals_common.learning.cuda_graphs import CudaGraphRunner, side_stream
from cereals_common.learning.features import FeatureCache
from cereals_common.models.devices import send
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.models.tiles import box_of
from cereals_common.records import Load, PoolImage
from cereals_common.scoring.feed import Feed, ImageWindows, Piece, Read
from cereals_common.settings.scoring import ScoringSettings

log = logging.getLogger(__name__)

LONGEST_BATCH = 16
"""Small images fill a GPU no better beyond this, and an odd size would pay for the padding."""

WindowHead = Callable[Concatenate[Features, tuple[int, int], tuple[int, int], ...], Tensor]
"""From features, their window's size, its image's size and generators to float32 (B, C, h, w).

There is one generator, with the pipeline's seed for every batch. Without a seed, each window seeds
its own, or on a GPU the first seeds the batch's. A head that may wait for the device must be
declared.
"""
JobResult = list[NDArray[np.float32]] | BadInputError
"""A result (C, h, w) for each of a job's windows, or why there is none."""
_Done = tuple[ImageWindows, NDArray[np.float32] | BadInputError]


def batch_length(model: Segmenter, size_hw: tuple[int, int], settings: ScoringSettings) -> int:
    """The number of windows in a batch. A CPU is fastest with one, unless they are thumbnails."""
    if model.device.type != "cuda":
        return min(LONGEST_BATCH, model.cpu_batch(size_hw))
    return max(1, min(LONGEST_BATCH, int(settings.batch_megapixels * 1e6 / prod(size_hw))))


def window_side(model: Segmenter) -> int:
    """The longest side in pixels that goes through the model at once; larger images are cut."""
    return max(2048, model.tile_side)


def can_capture(model: Segmenter) -> bool:
    """Whether a model can run as a CUDA graph: it is known never to wait for the host."""
    known = VisionTransformer, BasicBlock, Bottleneck
    return (
        model.device.type == "cuda"
        and isinstance(model, PretrainedSegmenter)
        and all(any(isinstance(m, known) for m in encoder.modules()) for encoder in model.encoders)
    )


class Pipeline:
    """One pass of a model and a head over some images."""

    def __init__(
        self,
        model: Segmenter,
        head: WindowHead,
        load: Load,
        settings: ScoringSettings,
        cache: FeatureCache | None = None,
        seed: int | None = 0,
        read: Read | None = None,
        head_may_wait: bool = False,
    ) -> None:
        self._model, self._head, self._settings = model, head, settings
        self._cuda = model.device.type == "cuda"
        read = read if self._cuda and settings.gpu_jpeg else None
        self._feed = Feed(model.device, load, self._cached, self._length, settings, read)
        self._uploads = side_stream(model.device, "upload") if self._cuda else None
        self._generator, self._seed = torch.Generator(model.device), seed
        self._cache = cache if model.frozen else None
        graphed = can_capture(model) and not (self._cache or head_may_wait)
        self._graph = CudaGraphRunner[Tensor](self._generator) if graphed else None
        self._shrunk = 1

    def run(self, jobs: Iterable[ImageWindows]) -> Iterator[tuple[ImageWindows, JobResult]]:
        """Yield each job with its results, ordered by image size and then as given."""
        pieces = self._feed.pieces(sorted(jobs, key=lambda job: job.image.size_hw))
        for job, done in groupby(self._results(pieces), lambda pair: pair[0]):
            results = [result for _, result in done]
            errors = [result for result in results if isinstance(result, BadInputError)]
            yield job, errors[0] if errors else cast(JobResult, results)

    def _results(self, pieces: Iterable[Piece]) -> Iterator[_Done]:
        waiting: Iterable[_Done] = ()
        try:
            for batch in self._batches(pieces):
                launched = self._launch(batch)
                yield from waiting
                waiting = launched
            yield from waiting
        finally:
            if self._graph:
                self._graph.release()

    def _cached(self, job: ImageWindows) -> Features | None:
        cache = self._cache_for(job)
        return cache.get(self._model, self._cache_identity(job)) if cache else None

    def _cache_for(self, job: ImageWindows) -> FeatureCache | None:
        """The cache, if it serves this job. A file for each thumbnail would cost what it saves."""
        thumbnail = not self._cuda and self._model.cpu_batch(job.image.size_hw) > 1
        return self._cache if job.whole and not thumbnail else None

    def _cache_identity(self, job: ImageWindows) -> PoolImage:
        """The image as the cache knows it: a GPU's batch rounds unlike training's single tiles."""
        suffix = f"-in-{self._length(job.image.size_hw)}" if self._cuda else ""
        return replace(job.image, sha256=job.image.sha256 + suffix)

    def _batches(self, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
        for (size_hw, *_), alike in groupby(pieces, lambda piece: piece.kind):
            while batch := list(islice(alike, self._length(size_hw))):
                yield batch

    def _length(self, size_hw: tuple[int, int]) -> int:
        return max(1, batch_length(self._model, size_hw, self._settings) // self._shrunk)

    def _launch(self, batch: list[Piece]) -> Iterator[_Done]:
        """Queue a batch now; iterating waits for it, and gives its results."""
        if batch[0].problem:
            return ((piece.job, BadInputError(piece.problem)) for piece in batch)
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
    def _forward(self, batch: list[Piece]) -> Tensor:
        first, job, generators = batch[0], batch[0].job, self._generators(batch)

        def finish(features: Features, boxes: Tensor) -> Tensor:
            features = self._model.place(features, boxes)
            return self._head(features, first.window.size_hw, job.image.size_hw, *generators)

        def work(pixels: Tensor, boxes: Tensor) -> Tensor:
            features = self._model.encode(pixels.permute(0, 3, 1, 2))
            for at, other in enumerate(piece.job for piece in batch):
                if cache := self._cache_for(other):
                    own = tuple(maps[at : at + 1] for maps in features)
                    cache.put(self._model, self._cache_identity(other), own)
            return finish(features, boxes)

        places = [box_of(piece.window, job.image.size_hw) for piece in self._pad(batch)]
        boxes = send(np.array(places, np.float32), self._model.device)
        if first.features:
            results = finish(self._gather(batch), boxes)
        elif self._graph:
            results = self._graph((first.kind, self._shrunk), work, self._upload(batch), boxes)
        else:
            results = work(self._upload(batch), boxes)
        return results[: len(batch)].to("cpu", non_blocking=self._cuda)

    def _generators(self, batch: list[Piece]) -> list[torch.Generator]:
        if self._seed is not None:
            return [self._generator.manual_seed(self._seed)]
        seeds = [zlib.crc32(f"{p.job.image.sha256} {p.window}".encode()) for p in self._pad(batch)]
        if self._model.device.type != "cpu":  # a graph replays one generator
            return [self._generator.manual_seed(seeds[0])]
        return [torch.Generator().manual_seed(seed) for seed in seeds]

    def _pad(self, batch: list[Piece]) -> Iterator[Piece]:
        return islice(cycle(batch), self._length(batch[0].window.size_hw))

    def _gather(self, batch: list[Piece]) -> Features:
        cached = zip(*(piece.features or () for piece in self._pad(batch)), strict=True)
        return tuple(torch.cat([m.movedim(1, -1) for m in maps]).movedim(-1, 1) for maps in cached)

    def _upload(self, batch: list[Piece]) -> Tensor:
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


def _collect(
    batch: list[Piece], results: Tensor, ready: torch.cuda.Event | None
) -> Iterator[_Done]:
    if ready:
        ready.synchronize()
    copied = results.numpy().copy()  # a view would keep pinned memory for as long as a map lives
    finite = np.isfinite(copied).all((1, 2, 3))
    for at, job in enumerate(piece.job for piece in batch):
        if finite[at]:
            yield job, copied[at]
        else:
            yield job, BadInputError(f"the model gave NaN or infinity for {job.image.uri}")
