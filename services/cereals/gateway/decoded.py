"""Keeping the latest decoded images, so that several pictures come from one decoding."""

import threading
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from cereals_common.records import Load, PoolImage

_SMALL_PIXELS, _SMALL_KEPT = 6_000_000, 4


class DecodedImages:
    """A `Load` that keeps a few small images, and one large one. Its pixels must not be changed."""

    def __init__(self, load: Load) -> None:
        self._load, self._load_small = load, lru_cache(_SMALL_KEPT)(load)
        self._large: dict[PoolImage, NDArray[np.uint8]] = {}
        self._one_at_a_time = threading.Lock()

    def __call__(self, image: PoolImage) -> NDArray[np.uint8]:
        if image.height * image.width <= _SMALL_PIXELS:
            return self._load_small(image)
        with self._one_at_a_time:
            if image not in self._large:
                self._large.clear()  # first, so that two are never in memory
                self._large[image] = self._load(image)
            return self._large[image]
