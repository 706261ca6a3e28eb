"""Which parts of a validation image to have drawn, each small enough to do in one lease."""

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.records import Candidate, PlannedTask, PoolImage
from cereals_common.selection import sizing

_SHORTEST_SIDE, _LONGEST_SIDE, _TILE_SIDE = 64, 1024, 512


def tile_tasks(
    image: PoolImage, seed: int, vertex_density: float, most: int = 1
) -> list[PlannedTask]:
    """A task of a random quarter of an image; or of a large one, up to `most` tasks of a tile each.

    A large image gives at most one tile for each frame that it would fill.
    """
    frames = image.height * image.width // sizing.FRAME_PIXELS
    longest = _TILE_SIDE if image.height * image.width > sizing.FRAME_PIXELS else _LONGEST_SIDE
    parts = [
        max(2, -(-side // longest)) if side >= 2 * _SHORTEST_SIDE else 1 for side in image.size_hw
    ]
    height, width = (side // count for side, count in zip(image.size_hw, parts, strict=True))
    rng, regions = np.random.default_rng([seed, image.id]), dict[Region, None]()
    while len(regions) < max(1, min(most, frames)):
        top, left = (
            int(rng.integers(max(2, count))) * room // max(1, count - 1)
            for count, room in zip(parts, (image.height - height, image.width - width), strict=True)
        )
        regions[Region(top, left, top + height, left + width)] = None
    whole = (height, width) == image.size_hw
    clicks = sizing.expected_clicks(vertex_density * height * width, whole=whole)
    return [PlannedTask(image.id, (Candidate(image.id, each, 0, 0, clicks),)) for each in regions]
