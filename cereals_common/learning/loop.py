"""The one training loop, with its checkpoints."""

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from cereals_common.errors import BadInputError, CerealsError
from cereals_common.learning import workers
from cereals_common.learning.job import Hooks
from cereals_common.models.devices import autocast

_FORMAT = 1
_WARM_UP = 0.03
_EAGER_STEPS = 3
_PROGRESS_REPORTS = 20


@dataclass(frozen=True)
class Fit:
    """One stage of training."""

    name: str
    module: nn.Module
    """All that the stage changes; checkpoints hold its state."""
    groups: Sequence[tuple[Sequence[nn.Parameter], float]]
    """Parameters, with their peak learning rates."""
    steps: int
    batch: Callable[[int], Sequence[Tensor] | None]
    """A step's inputs, from its number alone, so that a fit can resume. None skips the step."""
    loss: Callable[..., Tensor]
    weight_decay: float = 0.0
    decay_power: float = 1.0
    light: bool = False
    """A step that is cheaper than its overhead: every worker takes it whole, as that beats
    exchanging gradients, and CUDA replays it as a graph. Its loss must draw no random numbers."""
    stop: Callable[[int], bool] = lambda done: False


class Loop:
    """Runs the stages of one job, each from where the checkpoint left it."""

    def __init__(self, hooks: Hooks, checkpoint_steps: int) -> None:
        self._hooks, self._every = hooks, checkpoint_steps
        self._stages: dict[str, Any] = _read(hooks.resume) if hooks.resume else {}

    def run(self, fit: Fit) -> None:
        device = fit.groups[0][0][0].device
        graphed = fit.light and device.type == "cuda"
        optimiser = torch.optim.AdamW(
            [{"params": parameters} for parameters, _ in fit.groups],
            weight_decay=fit.weight_decay,
            fused=True,
            capturable=graphed,
        )
        start = self._restore(fit, optimiser)
        for group in optimiser.param_groups:
            group["lr"] = torch.zeros((), device=device if graphed else "cpu")

        def descend(*inputs: Tensor) -> None:
            optimiser.zero_grad()
            with autocast(device):
                loss = fit.loss(*inputs)
            loss.backward()
            if not fit.light:
                workers.average_gradients(fit.module.parameters())
            optimiser.step()

        step = _Replayed(descend) if graphed else descend
        for done in range(start + 1, fit.steps + 1):
            warm = min(1, done / (_WARM_UP * fit.steps))
            pace = warm * (1 - (done - 1) / fit.steps) ** fit.decay_power
            for group, (_, peak) in zip(optimiser.param_groups, fit.groups, strict=True):
                group["lr"].fill_(peak * pace)
            if (inputs := fit.batch(done - 1)) is not None:
                step(*inputs)
            if done % max(1, fit.steps // _PROGRESS_REPORTS) == 0:
                self._hooks.progress(fit.name, done, fit.steps)
            if fit.stop(done):
                break
            if done % self._every == 0 and done < fit.steps:
                self._save(fit, done, optimiser)
        if not all(p.isfinite().all() for p in fit.module.parameters()):
            raise CerealsError(f"{fit.name} diverged: lower training.learning_rate")
        if start < fit.steps:
            self._save(fit, fit.steps, None)

    def _restore(self, fit: Fit, optimiser: torch.optim.Optimizer) -> int:
        if (stage := self._stages.get(fit.name)) is None:
            return 0
        fit.module.load_state_dict(stage["module"])
        if stage["moments"]:
            optimiser.load_state_dict(optimiser.state_dict() | {"state": stage["moments"]})
        return int(stage["done"])

    def _save(self, fit: Fit, done: int, optimiser: torch.optim.Optimizer | None) -> None:
        if self._hooks.save:
            self._stages[fit.name] = {
                "done": done,
                "module": {k: v.to("cpu", copy=True) for k, v in fit.module.state_dict().items()},
                "moments": optimiser and optimiser.state_dict()["state"],
            }
            torch.save({"format": _FORMAT, "stages": self._stages}, data := io.BytesIO())
            self._hooks.save(data.getvalue())


class _Replayed:
    """A step that becomes one CUDA graph after its first calls, in place of a hundred launches."""

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._calls = step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), _capture_stream()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> None:
        self._calls += 1
        if self._calls <= _EAGER_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(*inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if not self._inputs:
            self._inputs = [given.clone() for given in inputs]
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._step(*self._inputs)
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given)
        self._graph.replay()


@cache
def _capture_stream() -> torch.cuda.Stream:
    """One for the process, since each stream keeps a cuBLAS workspace for good."""
    return torch.cuda.Stream()


def _read(checkpoint: bytes) -> dict[str, Any]:
    try:
        saved = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
        raise BadInputError("the checkpoint is damaged: train again without it") from error
    if saved["format"] != _FORMAT:
        raise BadInputError(f"the checkpoint has format {saved['format']!r}, not {_FORMAT}")
    return dict(saved["stages"])
