"""A model factory after which CUDA counts as started, and every CUDA call fails."""

import torch


def build(classes):
    torch.cuda.is_initialized = lambda: True
    raise RuntimeError("CUDA error: an illegal memory access was encountered")
