"""Where models run, and at what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray


def best_device() -> torch.device:
    """This process's GPU if it has one, or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def compute_dtype(device: torch.device) -> torch.dtype:
    """The dtype to compute in: bfloat16 if the device has it natively, or else float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """A context in which torch computes in the device's `compute_dtype`, but exports float32."""
    enabled = not torch.compiler.is_exporting() and compute_dtype(device) == torch.bfloat16
    # A CUDA graph would replay with stale weights if their casts were cached.
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def send(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy an array to a device as a tensor, without waiting for a busy GPU."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """A context that seeds torch's global generators, and restores them on leaving."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            torch.get_device_module(device).manual_seed(seed)
        yield
