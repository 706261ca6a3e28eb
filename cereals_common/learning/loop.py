"""The one training loop, with its checkpoints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cereals_common.errors import CerealsError
from cereals_common.learning import workers
from cereals_common.learning.cuda_graphs import CudaGraphRunner
from cereals_common.learning.job import Hooks
from cereals_common.models.archive import pack, snapshot, unpack
from cereals_common.models.devices import autocast

_WARM_UP = 0.03
_PROGRESS_STEPS = 20
_CHECK_FEATURES = "its features hold NaN or infinity, so check the encoder's weights"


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

    def run(self, stage: Stage) -> None:
        """Train one stage with AdamW, a short warm-up and a polynomial decay."""
        device = stage.groups[0][0][0].device
        graphed = stage.light and device.type == "cuda"
        optimiser = torch.optim.AdamW(
            [{"params": parameters} for parameters, _ in stage.groups],
            weight_decay=stage.weight_decay,
            fused=True,
            capturable=graphed,
        )
        start = self._restore(stage, optimiser)
        rates = torch.zeros(len(stage.groups), device=device)

        def descend(*inputs: Tensor) -> None:
            optimiser.zero_grad()
            with autocast(device):
                loss = stage.loss(*inputs)
            loss.backward()
            if not stage.light:
                workers.average_gradients(stage.module.parameters())
            optimiser.step()

        graph = CudaGraphRunner[None]()
        step = partial(graph, None, descend) if graphed else descend
        for done in range(start + 1, stage.steps + 1):
            warm = min(1, done / (_WARM_UP * stage.steps))
            decay = warm * (1 - (done - 1) / stage.steps) ** stage.decay_power
            for index, group in enumerate(optimiser.param_groups):
                rate = stage.groups[index][1] * decay
                # A graph reads its rate from a tensor that stays in place.
                group["lr"] = rates[index].fill_(rate) if graphed else rate
            if (inputs := stage.batch(done - 1)) is not None:
                step(*inputs)
            if not stage.light or done % _PROGRESS_STEPS == 0 or done == stage.steps:
                self._hooks.progress(stage.name, done, stage.steps)
            if stage.stop(done):
                break
            if done % self._every == 0 and done < stage.steps:
                self._save(stage, done, optimiser.state_dict()["state"])
        if not all(p.isfinite().all() for p in stage.module.parameters()):
            remedy = _CHECK_FEATURES if stage.light else "lower training.learning_rate"
            raise CerealsError(f"{stage.name} diverged: {remedy}")
        graph.release()
        if start < stage.steps:
            self._save(stage, stage.steps, {})

    def _restore(self, stage: Stage, optimiser: torch.optim.Optimizer) -> int:
        if stage.name not in self._done:
            return 0
        stage.module.load_state_dict(self._saved_under(f"{stage.name}/"))
        if self._done[stage.name] < stage.steps:
            count = sum(len(parameters) for parameters, _ in stage.groups)
            moments = {index: self._saved_under(f"moments/{index}/") for index in range(count)}
            state = {index: found for index, found in moments.items() if found}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
            for parameter, held in optimiser.state.items():
                # The fused optimiser needs moments that are laid out as their parameters are.
                for name in ("exp_avg", "exp_avg_sq"):
                    held[name] = torch.empty_like(parameter).copy_(held[name])
        return self._done[stage.name]

    def _saved_under(self, prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in self._saved.items() if k.startswith(prefix)}

    def _save(self, stage: Stage, done: int, moments: Mapping[int, Mapping[str, Tensor]]) -> None:
        if self._hooks.save:
            self._done[stage.name] = done
            self._saved = {k: v for k, v in self._saved.items() if not k.startswith("moments/")}
            self._saved |= snapshot(stage.module.state_dict(), f"{stage.name}/")
            for index, tensors in moments.items():
                self._saved |= snapshot(tensors, f"moments/{index}/")
            self._hooks.save(pack("checkpoint", self._saved, self._done))
