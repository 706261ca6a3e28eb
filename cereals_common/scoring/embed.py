"""Embeddings of regions, for choosing diverse ones."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.tiles import Tile, TileReader
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.models.tiles import cut
from cereals_common.records import Load, PoolImage
from cereals_common.scoring.feed import ImageWindows
from cereals_common.scoring.information import class_weighted
from cereals_common.scoring.pipeline import Pipeline, window_side
from cereals_common.settings.model import SMALL_IMAGE
from cereals_common.settings.scoring import ScoringSettings

MARGIN = 48
"""The context around a region of a large image, in the encoder's pixels."""
LEAST_WEIGHT = 1e-3
"""Where the model has no uncertainty, the weighted mean becomes a plain one."""


def embed_regions(
    model: Segmenter,
    regions: Sequence[tuple[PoolImage, Region]],
    load: Load,
    settings: ScoringSettings,
    cache: FeatureCache | None = None,
) -> NDArray[np.float32]:
    """(n, D): each region's information-weighted mean features; zeros if its image is unreadable.

    A small image is encoded once for all its regions, or comes from `cache`. Of a large one, only
    the regions' surroundings are encoded: on a CPU with a cache, their tiles, which scoring or
    training has just left there. No vector depends on what else is asked for.
    """
    rows: dict[PoolImage, dict[Region, list[int]]] = defaultdict(lambda: defaultdict(list))
    tiled: dict[PoolImage, list[int]] = defaultdict(list)
    by_tile = cache and model.frozen and model.device.type == "cpu"
    for row, (image, region) in enumerate(regions):
        if by_tile and not _is_small(model, image):
            tiled[image].append(row)
        else:
            rows[image][_window(model, image, region)].append(row)
    vectors = np.zeros((len(regions), _width(model)), np.float32)
    reader = TileReader(model, load, cache)
    for image, own in tiled.items():
        with suppress(BadInputError):
            vectors[own] = _from_tiles(reader, image, [regions[row][1] for row in own])
    pipeline = Pipeline(model, partial(_weighted_features, model), load, settings, cache)
    for job, results in pipeline.run(ImageWindows(image, list(at)) for image, at in rows.items()):
        if isinstance(results, BadInputError):
            continue
        for window, result in zip(job.windows, results, strict=True):
            for row in rows[job.image][window]:
                vectors[row] = region_mean(result, window, regions[row][1])
    return vectors


@torch.inference_mode()
def _width(model: Segmenter) -> int:
    return model.embedding(model.encode(model.as_batch(np.zeros((32, 32, 3), np.uint8)))).shape[1]


def _is_small(model: Segmenter, image: PoolImage) -> bool:
    return prod(image.size_hw) <= SMALL_IMAGE and max(image.size_hw) <= window_side(model)


@torch.no_grad()
def _from_tiles(
    reader: TileReader, image: PoolImage, regions: Sequence[Region]
) -> list[NDArray[np.float32]]:
    """The vectors of one image's regions, from the tiles that they touch."""
    sums: list[list[NDArray[np.float32]]] = [[] for _ in regions]
    for tile in cut(image.size_hw, reader.model.tile_side):
        if parts := {
            at: part for at, region in enumerate(regions) if (part := tile.overlap(region))
        }:
            result = _weighted_features(reader.model, reader.features(Tile(image, tile)))[0].numpy()
            for at, part in parts.items():
                sums[at].append(_region_sums(result, tile, part))
    return [total[:-1] / total[-1] for total in (np.sum(own, axis=0) for own in sums)]


def _window(model: Segmenter, image: PoolImage, region: Region) -> Region:
    """The part of the image to encode for a region; equal regions get equal sizes, which batch."""
    if _is_small(model, image):
        return Region.whole(image.size_hw)

    def span(start: int, stop: int, side: int) -> tuple[int, int]:
        length = min(stop - start + round(2 * MARGIN / model.scale), side, window_side(model))
        first = min(max(0, (start + stop - length) // 2), side - length)
        return first, first + length

    top, bottom = span(region.top, region.bottom, image.height)
    left, right = span(region.left, region.right, image.width)
    return Region(top, left, bottom, right)


def _weighted_features(model: Segmenter, features: Features, *_: object) -> Tensor:
    """(B, D + 1, h, w): the embedding, and last its weight, both on the encoder's coarse grid."""
    embedding = model.embedding(features).float()
    logits = model.logits(features, (embedding.shape[2], embedding.shape[3]))
    weight = class_weighted(logits.softmax(1), model.class_shares) + LEAST_WEIGHT
    return torch.cat([embedding, weight[:, None]], 1)


def region_mean(result: NDArray[np.float32], window: Region, region: Region) -> NDArray[np.float32]:
    """The weighted mean over a region of (D + 1, h, w) on a window, whose last is the weight."""
    sums = _region_sums(result, window, region)
    return sums[:-1] / float(sums[-1])


def _region_sums(
    result: NDArray[np.float32], window: Region, region: Region
) -> NDArray[np.float32]:
    """(D + 1,): the weighted sum of the features over a region, and last the sum of the weights."""
    inside = region.shifted(-window.top, -window.left)
    rows, tall = _cover(inside.top, inside.bottom, window.size_hw[0], result.shape[1])
    columns, wide = _cover(inside.left, inside.right, window.size_hw[1], result.shape[2])
    weights = result[-1, rows, columns] * np.outer(tall, wide)
    total: NDArray[np.float32] = np.einsum("dhw,hw->d", result[:-1, rows, columns], weights)
    return np.append(total, weights.sum()).astype(np.float32)


def _cover(start: int, stop: int, side: int, cells: int) -> tuple[slice, NDArray[np.float32]]:
    """The cells that a span of pixels touches, and how many pixels of each."""
    edges = np.arange(cells + 1, dtype=np.float32) * side / cells
    covered = np.diff(edges.clip(start, stop))
    touched = np.flatnonzero(covered)
    return slice(touched[0], touched[-1] + 1), covered[touched]
