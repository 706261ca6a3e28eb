"""Launching a step's several hundred kernels as one CUDA graph.

One by one, between other threads' turns at the GIL, they take longer to launch than to run.
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Generic, TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

_EAGER_CALLS = 3
"""These warm the libraries up, and spare a rare size the cost of a capture."""


@cache
def side_stream(device: torch.device, purpose: str) -> torch.cuda.Stream:
    """The process's one stream for a purpose, since torch keeps memory apart for each stream."""
    return torch.cuda.Stream(device)


class CudaGraphRunner(Generic[Result]):
    """Runs repeated work as a graph. It holds one, for the kind of call that came last."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        """`generator` is the one from which the work draws random numbers, if it draws any."""
        self._generator = generator
        self._kind: Hashable = None
        self._calls = 0
        self._captured: tuple[torch.cuda.CUDAGraph, list[Tensor], Result] | None = None

    def __call__(self, kind: Hashable, work: Callable[..., Result], *inputs: Tensor) -> Result:
        """`work(*inputs)`, valid until the next call. Calls of one kind must do the same work."""
        if kind != self._kind:
            self.release()
        self._kind, self._calls = kind, self._calls + 1
        if not self._captured:
            # A backward pass can be captured only on the stream that it was warmed up on.
            main, side = torch.cuda.current_stream(), side_stream(inputs[0].device, "capture")
            side.wait_stream(main)
            try:
                with torch.cuda.stream(side):
                    if self._calls <= _EAGER_CALLS:
                        return work(*inputs)
                    self._captured = self._capture(work, [*map(torch.empty_like, inputs)])
            finally:
                main.wait_stream(side)
        graph, fixed_inputs, result = self._captured
        for fixed, given in zip(fixed_inputs, inputs, strict=True):
            fixed.copy_(given)
        graph.replay()
        return result

    def release(self) -> None:
        """Free the graph's memory, which torch would keep from all other uses."""
        self._calls = 0
        if self._captured:
            torch.cuda.synchronize()
            self._captured = None
            torch.cuda.empty_cache()

    def _capture(
        self, work: Callable[..., Result], inputs: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Result]:
        graph = torch.cuda.CUDAGraph()
        if self._generator:
            graph.register_generator_state(self._generator)
        graph.capture_begin(capture_error_mode="thread_local")  # decoders go on pinning memory
        try:
            return graph, inputs, work(*inputs)
        finally:
            graph.capture_end()
