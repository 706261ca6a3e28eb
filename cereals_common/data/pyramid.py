"""A huge image as one object of small tiles, at full size and at each halving, to read parts of.

The object is a table of where each tile starts, and then the tiles, level by level and row by row.
Those of a JPEG are JPEGs, and all others are lossless.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from math import prod

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.data.images import encode_jpeg, encode_photo_png
from cereals_common.geometry.regions import Region

Pixels = NDArray[np.uint8]
ReadRange = Callable[[int, int], bytes]
"""Gives an object's bytes, from a start and a length."""

_SIDE, _QUALITY = 256, 95
_OFFSET = np.dtype("<u8")


def dump_pyramid(pixels: Pixels, lossless: bool, first_level: int = 0) -> bytes:
    """Cut RGB pixels into the tiles of every level; those before `first_level` are left empty."""
    encode, tiles = encode_photo_png if lossless else partial(encode_jpeg, quality=_QUALITY), []
    for level, (height, width) in enumerate(_level_sizes(pixels.shape[:2])):
        pixels = _halve(pixels) if level else pixels
        for top in range(0, height, _SIDE):
            for left in range(0, width, _SIDE):
                tile = pixels[top : top + _SIDE, left : left + _SIDE]
                tiles.append(encode(tile) if level >= first_level else b"")
    starts = accumulate(map(len, tiles), initial=(len(tiles) + 1) * _OFFSET.itemsize)
    return b"".join([np.array([*starts], _OFFSET).tobytes(), *tiles])


def level_for(image_hw: tuple[int, int], box: Region, size_hw: tuple[int, int]) -> int:
    """The most halvings after which a box of an image still has this size, and two pixels."""
    ratio = min(side // max(2, wanted) for side, wanted in zip(box.size_hw, size_hw, strict=True))
    return min(ratio.bit_length() or 1, len(_level_sizes(image_hw))) - 1


def read_box(read: ReadRange, image_hw: tuple[int, int], box: Region, level: int) -> Pixels:
    """A box of the image at one level. No pixel outside the box has any part in it."""
    sizes = _level_sizes(image_hw)
    box = Region(
        -(-box.top >> level), -(-box.left >> level), box.bottom >> level, box.right >> level
    )
    rows = range(box.top // _SIDE, -(-box.bottom // _SIDE))
    columns = range(box.left // _SIDE, -(-box.right // _SIDE))
    before, across = sum(prod(_grid(size)) for size in sizes[:level]), _grid(sizes[level])[1]
    first, count = before + rows[0] * across, len(rows) * across + 1
    table = np.frombuffer(read(first * _OFFSET.itemsize, count * _OFFSET.itemsize), _OFFSET)
    pixels = np.empty((*box.size_hw, 3), np.uint8)
    for row in rows:
        starts = table[(row - rows[0]) * across + columns[0] :][: len(columns) + 1].astype(int)
        data = np.frombuffer(read(int(starts[0]), int(starts[-1] - starts[0])), np.uint8)
        for column, file in zip(columns, np.split(data, starts[1:-1] - starts[0]), strict=True):
            tile = cv2.imdecode(file, cv2.IMREAD_COLOR_RGB)
            top, left = row * _SIDE, column * _SIDE
            part = box.overlap(Region(top, left, top + _SIDE, left + _SIDE))
            assert part and tile is not None
            shown = tile[part.shifted(-top, -left).slices]
            pixels[part.shifted(-box.top, -box.left).slices] = shown
    return pixels


def shrink(pixels: Pixels, size_hw: tuple[int, int]) -> Pixels:
    """A new array of the pixels at a size no larger, by halvings, which are quick."""
    while pixels.shape[0] >= 2 * size_hw[0] and pixels.shape[1] >= 2 * size_hw[1]:
        pixels = _halve(pixels)
    return np.asarray(cv2.resize(pixels, size_hw[::-1]), np.uint8)


def _halve(pixels: Pixels) -> Pixels:
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    even = pixels[: 2 * height, : 2 * width]
    return np.asarray(cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA), np.uint8)


def _level_sizes(size_hw: tuple[int, ...]) -> list[tuple[int, int]]:
    sizes = [(size_hw[0], size_hw[1])]
    while max(sizes[-1]) > _SIDE and min(sizes[-1]) > 1:
        sizes.append((sizes[-1][0] // 2, sizes[-1][1] // 2))
    return sizes


def _grid(size_hw: tuple[int, int]) -> tuple[int, int]:
    return -(-size_hw[0] // _SIDE), -(-size_hw[1] // _SIDE)
