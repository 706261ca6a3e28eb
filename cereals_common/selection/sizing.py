"""How large regions and rounds are, and what a region costs when no model can say."""

import math
from collections.abc import Sequence

import numpy as np

from cereals_common.geometry.clicks import CORNER_CLICKS
from cereals_common.records import Bought, PoolImage
from cereals_common.selection.draws import tiles, unbought

WHOLE_IMAGES = 1 << 20
"""A region size that no image exceeds."""

FRAME_PIXELS = 2048 * 1024
"""An image that is larger than this counts as several."""

_SMALLEST_SIDE = 16
_MEASURED_IMAGES = 64
_VERTICES_PER_REGION = 16
"""Enough that a region's border is the lesser part of its cost, few enough to aim well."""
_GUESSED_VERTICES_PER_IMAGE = 1000
_GUESSED_LEAST_DENSITY = 1 / 2000
_PAPER_SIDE_SHARE = 128 / math.sqrt(FRAME_PIXELS)
_PAPER_SEED_SHARE, _PAPER_SEED_IMAGES = 0.017, 50
_GROWTH = 0.4
_LARGEST_ROUND_CLICKS = 100_000


def typical_pixels(images: Sequence[PoolImage]) -> float:
    """The median area of the images."""
    return float(np.median([image.height * image.width for image in images] or [1]))


def frame_count(pool: Sequence[PoolImage]) -> int:
    """Estimate a pool's size in images, counting a large one as the frames that it would fill."""
    sample = [pool[at] for at in range(0, len(pool), 1 + len(pool) // _MEASURED_IMAGES)]
    frames = [max(1, image.height * image.width / FRAME_PIXELS) for image in sample]
    return round(len(pool) * float(np.mean(frames or [0])))


def vertex_density(vertices: int, pixels: int, image_pixels: float) -> float:
    """Estimate vertices per pixel from labelled totals, with a prior worth one region."""
    guess = max(_GUESSED_VERTICES_PER_IMAGE / image_pixels, _GUESSED_LEAST_DENSITY)
    return (vertices + _VERTICES_PER_REGION) / (pixels + _VERTICES_PER_REGION / guess)


def expected_clicks(vertices: float, *, whole: bool) -> float:
    """Estimate a region's clicks: its vertices, and unless it is a whole image, its border's."""
    if whole:
        return max(vertices, CORNER_CLICKS)
    return vertices + 2 * math.sqrt(vertices) + CORNER_CLICKS


def side_for(density: float, image_pixels: float, fee_clicks: float) -> int:
    """Choose the side, in pixels, at which a region holds enough vertices to be worth its border.

    An image is bought whole when a few regions would fill it, or when the fee is most of its price.
    """
    if density * image_pixels < max(3 * _VERTICES_PER_REGION, fee_clicks):
        return WHOLE_IMAGES
    return _rounded(math.sqrt(_VERTICES_PER_REGION / density))


def paper_side(image_pixels: float) -> int:
    """Scale the paper's region side, 128 pixels on 2048x1024 images, to images of this area."""
    return _rounded(_PAPER_SIDE_SHARE * math.sqrt(image_pixels))


def side_with_room(side: int, sample: Sequence[PoolImage], bought: Bought) -> int:
    """Halve `side` until over a tenth of the sampled images have space for an unbought region."""
    rng = np.random.default_rng(0)
    while sample and side > _SMALLEST_SIDE:
        roomy = sum(
            any(unbought(tiles(image.size_hw, side, rng), bought.get(image.id, ())))
            for image in sample
        )
        if roomy > len(sample) // 10:
            break
        side = _rounded(min(side, max(max(image.size_hw) for image in sample)) // 2)
    return side


def round_clicks(pool_frames: int, clicks_so_far: int) -> int:
    """Choose how many clicks a round aims to buy.

    It grows with the labels, as a model needs a share more to change, and with the pool to score.
    """
    first = 50 * math.sqrt(pool_frames)
    return round(min(max(first, _GROWTH * clicks_so_far), _LARGEST_ROUND_CLICKS))


def paper_seed_images(pool_size: int) -> int:
    """How many whole images the paper's rule labels in its first round."""
    return min(max(1, round(_PAPER_SEED_SHARE * pool_size)), _PAPER_SEED_IMAGES)


def paper_round_pixels(seed_pixels: float, pixels_so_far: int) -> int:
    """Choose a round's pixels by the paper's rule: the first round's, or 40% of all so far."""
    return round(max(seed_pixels, _GROWTH * pixels_so_far))


def _rounded(side: float) -> int:
    return max(_SMALLEST_SIDE, 8 * round(side / 8))
