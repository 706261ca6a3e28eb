"""Reordering candidates so that one round does not buy the same thing many times."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

_PICKS_PER_STEP = 1 / 4096
"""As a share of the candidates: a long list is reweighed after several picks, not after each."""


def diverse_order(scores: ArrayLike, embeddings: NDArray[np.float32]) -> Iterator[int]:
    """Indices by falling score, where each pick scales the rest by 1 - max(0, cosine)² / 2."""
    tiny = np.finfo(np.float32).tiny
    unit = embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), tiny)
    # Logarithms, because a thousand factors underflow.
    merit = np.log(np.maximum(scores, tiny))
    step = max(1, int(len(merit) * _PICKS_PER_STEP))
    for left in range(len(merit), 0, -step):
        picks = []
        for _ in range(min(step, left)):
            picks.append(int(merit.argmax()))
            merit[picks[-1]] = -np.inf
        yield from picks
        likeness = np.maximum(unit[picks] @ unit.T, 0)
        merit += np.log1p(-0.5 * likeness**2).sum(axis=0)
