"""Ordering regions by their embeddings, so that the same thing is not bought many times."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Embeddings = NDArray[np.float32]

_TINY = np.finfo(np.float32).tiny
_PAST_WEIGHT = 0.3
"""The model has learnt from most of what is bought, so that counts for less than a new pick."""
_FEW_PICKS = 128
_MOST_STEPS = 4096
_MOST_TO_COVER = 1024


def diverse_order(
    scores: ArrayLike, embeddings: Embeddings, past: Embeddings | None = None, picks: int = 1
) -> Iterator[int]:
    """Yield indices greedily by score, each pick scaling the rest by 1 - max(0, cosine)² / 2.

    `past` is what is already bought. Where many `picks` are expected the power is higher than 2,
    or a thousand faint similarities would outweigh any score.
    """
    unit, power = _normalised(embeddings), 2 + math.ceil(math.log2(max(1, picks / _FEW_PICKS)))

    def penalty(bought: Embeddings) -> NDArray[np.float32]:
        similarity = (bought @ unit.T).clip(0, 1)
        logs: NDArray[np.float32] = np.log1p(-0.5 * similarity**power).sum(axis=0)
        return logs

    log_scores = np.log(np.maximum(scores, _TINY))
    if past is not None:
        log_scores += _PAST_WEIGHT * penalty(_normalised(past))
    # A long list is reweighed after several picks, not after each.
    step = max(1, len(log_scores) // _MOST_STEPS)
    for left in range(len(log_scores), 0, -step):
        taken = []
        for _ in range(min(step, left)):
            taken.append(int(log_scores.argmax()))
            log_scores[taken[-1]] = -np.inf
        yield from taken
        log_scores += penalty(unit[taken])


def covering_order(embeddings: Embeddings) -> Iterator[int]:
    """Order samples by greedy facility location, so that the first few cover the rest.

    Coverage is measured on the first thousand, so the samples must come in random order.
    """
    unit = _normalised(embeddings - embeddings.mean(axis=0))
    similarity = np.square(np.square((unit @ unit[:_MOST_TO_COVER].T).clip(0, 1)))
    uncovered, waiting = np.ones(similarity.shape[1], np.float32), np.ones(len(unit), np.bool_)
    for _ in range(len(unit)):
        best = int(np.where(waiting, similarity @ uncovered, -1).argmax())
        yield best
        waiting[best] = False
        uncovered *= 1 - similarity[best]
        uncovered[uncovered < 1e-12] = 0  # subnormal numbers are a hundred times slower


def _normalised(embeddings: Embeddings) -> Embeddings:
    unit: Embeddings = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(_TINY)
    return unit
