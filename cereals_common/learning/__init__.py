"""The training loop, sampling and evaluation."""
