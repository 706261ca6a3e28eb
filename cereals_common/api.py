"""For your own training loop: class probabilities in, regions to label out."""

import tempfile
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from pathlib import Path
from typing import Generic, Literal, TypeVar, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.records import Candidate, PoolImage
from cereals_common.scoring.predictions import CheckedPrediction, Prediction, read_prediction
from cereals_common.selection.diversity import diverse_order
from cereals_common.selection.maps import Maps
from cereals_common.selection.search import Query, find_candidates
from cereals_common.selection.shards import write_shard
from cereals_common.selection.sizing import side_for
from cereals_common.selection.strategies import STRATEGIES
from cereals_common.storage.store import FolderStore

__all__ = ["Pick", "Prediction", "Region", "select_regions"]

Image = TypeVar("Image", bound=Hashable)
Strategy = Literal["value-per-click", "cereals", "entropy"]

_SAMPLED_IMAGES = 64
_SHARD_IMAGES = 256
_CANDIDATES_PER_PICK = 4


@dataclass(frozen=True)
class Pick(Generic[Image]):
    """A region to label."""

    image: Image
    region: Region
    information: float
    """Summed over the region's pixels."""
    clicks: float
    """What drawing the predicted classes as polygons would cost, the region's border included."""


def select_regions(
    images: Iterable[Image],
    predict: Callable[[Image], Prediction | Tensor | NDArray[np.floating]],
    count: int,
    *,
    region_size: int | None = None,
    bought: Mapping[Image, Sequence[Region]] | None = None,
    strategy: Strategy = "value-per-click",
) -> list[Pick[Image]]:
    """The `count` best regions, which overlap neither each other nor `bought`; fewer if full.

    `predict` gives an image's class probabilities, (classes, height, width). It is called without
    gradients, up to three times an image, and no result is kept. Without `region_size`, regions
    are sized to the detail in the predictions.
    """
    if strategy not in get_args(Strategy):
        raise UsageError(f"strategy is {strategy!r}; it must be one of {get_args(Strategy)}")
    rule, pool = STRATEGIES[strategy], list(dict.fromkeys(images))
    query = Query(
        fusion=rule.fusion, region_size=1 if region_size is None else region_size, count=count
    )
    for image, regions in (bought or {}).items():
        if not (isinstance(regions, Collection) and all(isinstance(r, Region) for r in regions)):
            raise UsageError(
                f"bought is {regions!r} for image {image!r}; "
                "it must be a list of Region(top, left, bottom, right)"
            )
    if not (pool and count):
        return []

    def read(index: int, classes: int | None = None) -> CheckedPrediction:
        with torch.no_grad():
            given = predict(pool[index])
        try:
            return read_prediction(given, classes)
        except BadInputError as error:
            raise BadInputError(f"image {pool[index]!r}: {error}") from None

    survey = _survey(read, len(pool))
    side = region_size or survey.region_size
    diverse = rule.diverse and survey.has_features
    query = replace(query, region_size=side, count=count * (_CANDIDATES_PER_PICK if diverse else 1))

    def scored(index: int) -> tuple[PoolImage, Maps]:
        reading = read(index, len(survey.class_shares))
        maps = reading.maps(survey.class_shares if rule.measure == "class-weighted" else None, side)
        return PoolImage(index, "", "", *reading.size_hw), maps

    taken = {index: bought[image] for index, image in enumerate(pool) if bought and image in bought}
    with tempfile.TemporaryDirectory(prefix="cereals-maps-") as folder:
        store, indexes = FolderStore(Path(folder)), range(len(pool))
        shards = [
            write_shard(store, "", map(scored, indexes[first : first + _SHARD_IMAGES]), side)
            for first in indexes[::_SHARD_IMAGES]
        ]
        found = find_candidates(store, shards, query, taken).candidates
    if diverse and found:
        found = _diversify(found, read, survey.class_shares, count)
    return [Pick(pool[c.image_id], c.region, c.information, c.clicks) for c in found]


@dataclass(frozen=True)
class _Survey:
    """What a fixed random sample says of the pool."""

    class_shares: Tensor
    region_size: int
    has_features: bool


def _survey(read: Callable[[int, int | None], CheckedPrediction], pool_size: int) -> _Survey:
    shares: list[Tensor] = []
    vertices = pixels = 0
    for index in np.random.default_rng(0).permutation(pool_size)[:_SAMPLED_IMAGES].tolist():
        reading = read(index, len(shares[0]) if shares else None)
        shares.append(reading.probabilities.mean((0, 2, 3)))
        vertices += len(reading.vertices_xy())
        pixels += reading.size_hw[0] * reading.size_hw[1]
    side = side_for(vertices / pixels, pixels / len(shares), fee_clicks=0)
    return _Survey(torch.stack(shares).mean(0), side, reading.features is not None)


def _diversify(
    found: list[Candidate],
    read: Callable[[int], CheckedPrediction],
    class_shares: Tensor,
    count: int,
) -> list[Candidate]:
    found = sorted(found, key=lambda candidate: candidate.image_id)
    vectors = [
        read(index).embed([candidate.region for candidate in together], class_shares)
        for index, together in groupby(found, lambda candidate: candidate.image_id)
    ]
    order = diverse_order([candidate.score for candidate in found], np.concatenate(vectors))
    return [found[index] for index in islice(order, count)]
