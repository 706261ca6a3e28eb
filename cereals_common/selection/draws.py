"""Regions chosen without a model: random tiles, and the blocks of Block Annotation."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.records import Bought, PoolImage

Place = tuple[PoolImage, Region]


def shuffled(pool: Sequence[PoolImage], rng: np.random.Generator) -> Iterator[PoolImage]:
    """Yield the pool's images in random order, fetching each only when it is reached."""
    return (pool[int(index)] for index in rng.permutation(len(pool)))


def by_id(pool: Sequence[PoolImage], ids: Iterable[int]) -> dict[int, PoolImage]:
    """Look up images by id in a pool that is sorted by id, leaving out ids that it lacks.

    It takes about one fetch each, since ids rise by at least one a place, and mostly by just one.
    """
    found, index, image = {}, 0, pool[0]
    for wanted in sorted(ids):
        if wanted > image.id:
            start, index = index, min(index + wanted - image.id, len(pool) - 1)
            if (image := pool[index]).id > wanted:
                start = max(start, index - (image.id - wanted))
                index = bisect_left(pool, wanted, start, index, key=lambda other: other.id)
                image = pool[index]
        if image.id == wanted:
            found[wanted] = image
    return found


def bought_sample(pool: Sequence[PoolImage], bought: Bought, count: int) -> list[Place]:
    """Sample up to `count` bought regions, the same whatever order they were bought in."""
    sampled_ids = heapq.nsmallest(4 * count, bought, key=lambda image_id: crc32(b"%d" % image_id))
    images = by_id(pool, sampled_ids)
    places = [(image, region) for image in images.values() for region in sorted(bought[image.id])]
    return [places[index] for index in np.random.default_rng(0).permutation(len(places))[:count]]


def unbought(regions: Iterable[Region], bought: Sequence[Region]) -> Iterator[Region]:
    """Yield the regions that overlap no bought one."""
    return (region for region in regions if not any(map(region.overlap, bought)))


def tiles(size_hw: tuple[int, int], side: int, rng: np.random.Generator) -> Iterator[Region]:
    """Yield an image's square tiles in random order, from a grid at a random offset."""
    shape = np.minimum(size_hw, side)
    rows, columns = np.array(size_hw) // shape
    top, left = rng.integers(np.array(size_hw) % shape + 1).tolist()
    height, width = shape.tolist()
    first = Region(top, left, top + height, left + width)
    for index in rng.permutation(rows * columns):
        row, column = divmod(int(index), int(columns))
        yield first.shifted(row * height, column * width)


def random_regions(
    images: Iterable[PoolImage],
    side: int,
    bought: Bought,
    rng: np.random.Generator,
    per_image: int = 1,
) -> Iterator[Place]:
    """Yield unbought random tiles, `per_image` from each image in turn, until none is left."""
    waiting: Iterable[tuple[PoolImage, Iterator[Region]]] = (
        (image, unbought(tiles(image.size_hw, side, rng), bought.get(image.id, ())))
        for image in images
    )
    while waiting:
        unfinished = []
        for image, free in waiting:
            if regions := [*islice(free, per_image)]:
                unfinished.append((image, free))
                yield from ((image, region) for region in regions)
        waiting = unfinished


def block_grid(size_hw: tuple[int, int], grid: tuple[int, int]) -> list[list[Region]]:
    """Split an image into rows of blocks, whose sides differ by at most a pixel."""
    rows, columns = (
        [*pairwise(sorted({length * step // count for step in range(count + 1)}))]
        for length, count in zip(size_hw, grid, strict=True)
    )
    return [[Region(top, left, bottom, right) for left, right in columns] for top, bottom in rows]


def blocks(
    size_hw: tuple[int, int],
    grid: tuple[int, int],
    share: float,
    rng: np.random.Generator,
    *,
    checkerboard: bool,
) -> list[Region]:
    """Choose a share of an image's blocks, at least one: evenly spread, or at random."""
    board = block_grid(size_hw, grid)
    rows, columns = len(board), len(board[0])
    count = max(1, round(share * rows * columns))
    order = (
        _even_order(rows, columns, count, rng) if checkerboard else rng.permutation(rows * columns)
    )
    return [board[index // columns][index % columns] for index in sorted(order[:count])]


def _even_order(rows: int, columns: int, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Choose `count` evenly spread squares of a grid, one checkerboard colour before the other.

    Each is the farthest from those before it. Distances wrap round, or edges would be favoured.
    """
    row, column = np.divmod(np.arange(rows * columns), columns)
    order = [int(rng.integers(rows * columns))]
    colour = (row + column) % 2
    # On an odd grid the colours differ by a square, and half of the grid must be exactly one.
    if rows * columns % 2 and count in np.bincount(colour):
        order = [int(rng.choice(np.flatnonzero(np.bincount(colour)[colour] == count)))]
    crowding = 2.0 * count * (colour != colour[order[0]])
    while len(order) < count:
        down, across = np.abs(row - row[order[-1]]), np.abs(column - column[order[-1]])
        distance = np.hypot(np.minimum(down, rows - down), np.minimum(across, columns - across))
        crowding += np.maximum(distance, 1) ** -4.0
        crowding[order[-1]] = np.inf
        order.append(int(crowding.argmin()))
    return np.array(order)
