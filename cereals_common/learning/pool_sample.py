"""The pool images that training looks at. The coordinator picks them, so there is no torch here."""

import heapq
from collections.abc import Iterable
from hashlib import blake2b

from cereals_common.settings.training import TrainingSettings


def pool_sample(ids: Iterable[int], settings: TrainingSettings, seed: int) -> list[int]:
    """A sorted random sample, which changes little as the pool grows, so it stays cached."""

    def lot(image_id: int) -> bytes:
        return blake2b(b"%d %d" % (seed, image_id), digest_size=8).digest()

    return sorted(heapq.nsmallest(settings.pool_images, ids, key=lot))
