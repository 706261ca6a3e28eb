"""Using the index to decide which images a round of regions has to encode."""

import math
from collections.abc import Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from cereals_common.learning.index import CellQuery, Index, outside
from cereals_common.records import PoolImage
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import draws, sizing
from cereals_common.selection.draws import Place
from cereals_common.settings import Settings

_CACHE_BYTES_PER_PIXEL = 64
"""Twice what the default encoders' features take, which leaves room for the validation images'."""
_POOL_SHARE = 0.04
_LEAST_CHOICE, _MOST_CHOICE = 8, 256
"""Bounds on the pixels that are scored for each one that is bought."""
_FEWEST_IMAGES, _FEWEST_FRAMES = 2, 48
"""Among only 16 images, rounds on aerial images lost about 2 points of mIoU."""
_RANDOM_SHARE = 0.25
"""These find what the model is wrongly sure of, and what the index has missed."""
_MOST_OF_INDEX = 0.25
"""An index that has only begun must not give every round the same few images."""
_SAMPLED_IMAGES = 256


def fits_cache(settings: Settings, pool: Sequence[PoolImage]) -> bool:
    """Whether the whole pool's features can stay cached, so that scoring it encodes nothing."""
    needed = len(pool) * _mean_pixels(pool) * _CACHE_BYTES_PER_PIXEL
    return needed <= settings.training.cache_gb * 1e9


def screen(state: CampaignState, plan: Plan, selector: Selector) -> list[int] | None:
    """The ids of the images that get maps, the promising and then the random; None for all."""
    count = _image_count(state, plan)
    if count >= len(state.pool):
        return None
    indexed = len(selector.index().image_ids)
    most = max(_MOST_OF_INDEX, count / len(state.pool)) * indexed
    wanted = int(min((1 - _RANDOM_SHARE) * count, most))
    query = CellQuery(count=wanted, per_image=True)
    best: list[int] = selector.uncertain(query).points[:, 0].tolist() if wanted else []
    chosen = dict.fromkeys(best)
    rng = np.random.default_rng([state.seed, 1])
    others = (
        image.id
        for image in draws.shuffled(state.pool, rng)
        if image.id not in chosen and _has_room(image, state)
    )
    return [*islice(chain(chosen, others), count)]


def _image_count(state: CampaignState, plan: Plan) -> int:
    settings, pool = state.settings, state.pool
    bought = plan.regions * min(1, plan.region_size**2 / _mean_pixels(pool))  # in whole images
    if share := settings.selection.scored_share:
        return math.ceil(max(share * len(pool), 2 * bought))
    if fits_cache(settings, pool):
        return len(pool)
    usual = min(_POOL_SHARE * len(pool), _MOST_CHOICE * bought)
    fewest = max(_FEWEST_IMAGES, _FEWEST_FRAMES * len(pool) / sizing.frame_count(pool))
    return math.ceil(max(usual, _LEAST_CHOICE * bought, fewest))


def _mean_pixels(pool: Sequence[PoolImage]) -> float:
    sample = (pool[at] for at in range(0, len(pool), 1 + len(pool) // _SAMPLED_IMAGES))
    return float(np.mean([image.height * image.width for image in sample] or [1]))


def _has_room(image: PoolImage, state: CampaignState) -> bool:
    taken = sum(region.pixels for region in state.bought.get(image.id, ()))
    return taken < image.height * image.width


def embed_from_index(index: Index, places: Sequence[Place]) -> NDArray[np.float32]:
    """(n, D): the mean features of the indexed cells in each region, or of the one nearest to it.

    They are the main encoder's. Every place's image must be in the index.
    """
    coarse = index.header(index.spec.keys[0]).coarse
    cells = index.cells(image.id for image, _ in places)
    vectors = np.empty((len(places), coarse), np.float32)
    for row, (image, region) in enumerate(places):
        own = cells[slice(*cells.image_ids.searchsorted([image.id, image.id + 1]))]
        rows = np.flatnonzero(~outside(own.points, {image.id: [region]}))
        if not len(rows):
            centre = (region.top + region.bottom) / 2, (region.left + region.right) / 2
            rows = np.square(own.points[:, 1:] - centre).sum(1).argsort()[:1]
        vectors[row] = own[rows].features()[:, :coarse].mean(0)
    return vectors
