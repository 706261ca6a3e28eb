"""Launching a batch's several hundred kernels as one CUDA graph.

One by one, between the decoding threads' turns at the GIL, they take longer to launch than to run.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

import torch
from timm.models.resnet import BasicBlock, Bottleneck
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Segmenter

PLAIN_CALLS = 2
"""These warm the libraries up, and spare a rare size the cost of a capture."""


def can_capture(model: Segmenter) -> bool:
    """Whether a model is known never to turn to the host, which a graph cannot record."""
    known = VisionTransformer, BasicBlock, Bottleneck
    return (
        model.device.type == "cuda"
        and isinstance(model, PretrainedSegmenter)
        and all(any(isinstance(m, known) for m in encoder.modules()) for encoder in model.encoders)
    )


@cache
def side_stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """Always the same one, since torch keeps memory apart for each stream."""
    return torch.cuda.Stream(device)


@dataclass(frozen=True)
class _Capture:
    graph: torch.cuda.CUDAGraph
    given: Tensor
    result: Tensor


class CudaGraphRunner:
    """Holds one graph, for the kind of call that came last."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator
        self._kind: Hashable = None
        self._calls = 0
        self._capture: _Capture | None = None

    def __call__(self, kind: Hashable, work: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
        """`work(given)`, valid until the next call. Calls of one kind must do the same work."""
        if kind != self._kind:
            self.release()
        self._kind, self._calls = kind, self._calls + 1
        if self._calls <= PLAIN_CALLS:
            return work(given)
        self._capture = self._capture or self._record(work, torch.empty_like(given))
        self._capture.given.copy_(given)
        self._capture.graph.replay()
        return self._capture.result

    def release(self) -> None:
        """Give a graph's memory back, which torch would keep from all other uses."""
        self._calls = 0
        if self._capture:
            torch.cuda.synchronize(self._generator.device)
            self._capture = None
            torch.cuda.empty_cache()

    def _record(self, work: Callable[[Tensor], Tensor], given: Tensor) -> _Capture:
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)
        with torch.cuda.stream(side_stream(given.device, "capture")):
            graph.capture_begin(capture_error_mode="thread_local")  # decoders go on pinning memory
            try:
                return _Capture(graph, given, work(given))
            finally:
                graph.capture_end()
