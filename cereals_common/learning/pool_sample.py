"""The pool images that training looks at. The coordinator picks them, so there is no torch here."""

import heapq
from collections.abc import Iterable
from hashlib import blake2b

from cereals_common.settings.training import TrainingSettings


def pool_sample(ids: Iterable[int], settings: TrainingSettings, seed: int) -> list[int]:
    """Sample image ids at random, sorted. It changes little as the pool grows, so stays cached."""

    def rank(image_id: int) -> bytes:
        return blake2b(b"%d %d" % (seed, image_id), digest_size=8).digest()

    return sorted(heapq.nsmallest(settings.pool_images, ids, key=rank))
