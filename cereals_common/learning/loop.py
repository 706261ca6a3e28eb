"""The one training loop, with its checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from cereals_common.errors import CerealsError
from cereals_common.learning import workers
from cereals_common.learning.job import Hooks
from cereals_common.models.archive import pack, snapshot, unpack
from cereals_common.models.devices import autocast

_WARM_UP = 0.03
_EAGER_STEPS = 3
_PROGRESS_STEPS = 20


@dataclass(frozen=True)
class Stage:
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
        self._saved: dict[str, Tensor] = {}
        self._done: dict[str, int] = {}
        if hooks.resume:
            self._saved, self._done = unpack("checkpoint", hooks.resume, "the checkpoint")

    def run(self, fit: Stage) -> None:
        device = fit.groups[0][0][0].device
        graphed = fit.light and device.type == "cuda"
        optimiser = torch.optim.AdamW(
            [{"params": parameters} for parameters, _ in fit.groups],
            weight_decay=fit.weight_decay,
            fused=True,
            capturable=graphed,
        )
        start = self._restore(fit, optimiser)
        rates = torch.zeros(len(fit.groups), device=device)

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
            for index, group in enumerate(optimiser.param_groups):
                rate = fit.groups[index][1] * pace
                # A graph reads its rate from a tensor that stays in place.
                group["lr"] = rates[index].fill_(rate) if graphed else rate
            if (inputs := fit.batch(done - 1)) is not None:
                step(*inputs)
            if not fit.light or done % _PROGRESS_STEPS == 0 or done == fit.steps:
                self._hooks.progress(fit.name, done, fit.steps)
            if fit.stop(done):
                break
            if done % self._every == 0 and done < fit.steps:
                self._save(fit, done, optimiser.state_dict()["state"])
        if not all(p.isfinite().all() for p in fit.module.parameters()):
            raise CerealsError(f"{fit.name} diverged: lower training.learning_rate")
        if start < fit.steps:
            self._save(fit, fit.steps, {})

    def _restore(self, fit: Stage, optimiser: torch.optim.Optimizer) -> int:
        if fit.name not in self._done:
            return 0
        fit.module.load_state_dict(self._below(f"{fit.name}/"))
        if self._done[fit.name] < fit.steps:
            count = sum(len(parameters) for parameters, _ in fit.groups)
            moments = {index: self._below(f"moments/{index}/") for index in range(count)}
            state = {index: found for index, found in moments.items() if found}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
            for parameter, held in optimiser.state.items():
                # The fused optimiser needs moments that are laid out as their parameters are.
                for name in ("exp_avg", "exp_avg_sq"):
                    held[name] = torch.empty_like(parameter).copy_(held[name])
        return self._done[fit.name]

    def _below(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self._saved.items() if k.startswith(prefix)}

    def _save(self, fit: Stage, done: int, moments: Mapping[int, Mapping[str, Tensor]]) -> None:
        if self._hooks.save:
            self._done[fit.name] = done
            self._saved = {k: v for k, v in self._saved.items() if not k.startswith("moments/")}
            self._saved |= snapshot(fit.module.state_dict(), f"{fit.name}/")
            for index, tensors in moments.items():
                self._saved |= snapshot(tensors, f"moments/{index}/")
            self._hooks.save(pack("checkpoint", self._saved, self._done))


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
