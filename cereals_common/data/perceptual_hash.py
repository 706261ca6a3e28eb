"""A 64-bit hash of how an image looks, in which near-duplicates differ in few bits."""

import numpy as np
from numpy.typing import NDArray

SIDE = 32
_NEAR_BITS = 6
_WAVES = np.cos(np.pi * np.outer(np.arange(1, 9), np.arange(SIDE) + 0.5) / SIDE)


def perceptual_hash(grey: NDArray[np.uint8]) -> int:
    """Hash a `SIDE` × `SIDE` thumbnail by the signs of its low DCT frequencies; 0 if blank."""
    spectrum = (_WAVES @ grey @ _WAVES.T).round(3)
    return int(np.packbits(spectrum > np.median(spectrum)).view("<i8")[0])


def near_duplicates(hashes: NDArray[np.int64], perceptual_hash: int) -> NDArray[np.bool_]:
    """Flag the `hashes` within a few bits of `perceptual_hash`. 0 is unknown, and near nothing."""
    distance = np.bitwise_count((hashes ^ np.int64(perceptual_hash)).view(np.uint64))
    near: NDArray[np.bool_] = (distance <= _NEAR_BITS) & (hashes != 0) & (perceptual_hash != 0)
    return near
