"""A 64-bit hash of how an image looks, in which near-duplicates differ in few bits."""

import numpy as np
from numpy.typing import NDArray

SIDE = 32
_NEAR_BITS = 6
_WAVES = np.cos(np.pi * np.outer(np.arange(1, 9), np.arange(SIDE) + 0.5) / SIDE)


def look_of(grey: NDArray[np.uint8]) -> int:
    """The signs of the low frequencies of a `SIDE` × `SIDE` thumbnail; 0 for a blank one."""
    spectrum = (_WAVES @ grey @ _WAVES.T).round(3)
    return int(np.packbits(spectrum > np.median(spectrum)).view("<i8")[0])


def near_duplicates(looks: NDArray[np.int64], look: int) -> NDArray[np.bool_]:
    """Which of `looks` are near `look`. An unknown look, 0, is near nothing."""
    distance = np.bitwise_count((looks ^ np.int64(look)).view(np.uint64))
    near: NDArray[np.bool_] = (distance <= _NEAR_BITS) & (looks != 0) & (look != 0)
    return near
