"""Making sure that a Ray worker uses the GPU that it was given, and no other."""

import os

from cereals_common.errors import CerealsError


def hide_unreserved_gpus() -> None:
    """Hide all GPUs from a Ray worker that reserved none; call it before torch is used."""
    import ray

    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def require_gpu() -> None:
    """Run one kernel on this process's GPU, and raise with the cause if that fails."""
    import torch

    try:
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:  # the first, from a build without CUDA
        cause = str(error).strip().partition("\n")[0]
        raise CerealsError(
            f"this worker was given a GPU, but torch {torch.__version__} cannot use it: {cause}. "
            "Use the CUDA image on a node whose driver and GPU it supports, or ask for no GPU"
        ) from None


def gpu_has_failed() -> bool:
    """Whether CUDA has had an error after which every call in this process fails."""
    import torch

    try:
        if torch.cuda.is_initialized():
            require_gpu()
    except CerealsError:
        return True
    return False
