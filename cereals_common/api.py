"""For your own training loop: class probabilities in, regions to label out."""

import tempfile
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby, islice
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.records import Bought, Candidate, PoolImage
from cereals_common.round import CampaignState, LabelTotals, Plan
from cereals_common.scoring.information import checked, find_measure
from cereals_common.scoring.predictions import CheckedPrediction, Prediction, read_prediction
from cereals_common.selection.draws import Place
from cereals_common.selection.maps import Maps
from cereals_common.selection.search import Query, find_candidates
from cereals_common.selection.shards import Shard, write_shard
from cereals_common.selection.sizing import side_for
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.storage.store import FolderStore, Store
from cereals_common.strategies import STRATEGIES, Shortlist, Strategy, find_strategy

__all__ = ["STRATEGIES", "Pick", "Prediction", "Region", "Shortlist", "Strategy", "select_regions"]

Image = TypeVar("Image", bound=Hashable)

_SAMPLED_IMAGES = 64
_SHARD_IMAGES = 256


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
    strategy: str | Strategy = "value-per-click",
) -> list[Pick[Image]]:
    """The `count` best regions, which overlap neither each other nor `bought`; fewer if full.

    `predict` gives an image's class probabilities, (classes, height, width). It is called without
    gradients, up to three times an image, and no result is kept. Without `region_size`, regions
    are sized to the detail in the predictions.
    """
    rule, pool = _rule(strategy), list(dict.fromkeys(images))
    # A query refuses a wrong size or count, before any prediction is made.
    Query(fusion=rule.fusion, region_size=1 if region_size is None else region_size, count=count)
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
    side, classes = region_size or survey.region_size, len(survey.class_prior)
    assert rule.measure
    measure = find_measure(rule.measure) if isinstance(rule.measure, str) else checked(rule.measure)
    known: list[PoolImage] = []

    def scored(index: int) -> tuple[PoolImage, Maps]:
        prediction = read(index, classes)
        known.append(PoolImage(index, "", "", *prediction.size_hw))
        return known[-1], prediction.maps(measure, survey.class_prior, side)

    taken = {index: bought[image] for index, image in enumerate(pool) if bought and image in bought}
    plan = Plan(
        scoring=None,
        region_size=side,
        allowance=Budget(Decimal(0), "pixels"),
        regions=count,
        regions_per_task=1,
        vertex_density=0,
        fusion=rule.fusion,
    )
    with tempfile.TemporaryDirectory(prefix="cereals-maps-") as folder:
        store, indexes = FolderStore(Path(folder)), range(len(pool))
        shards = [
            write_shard(store, "", map(scored, indexes[first : first + _SHARD_IMAGES]), side)
            for first in indexes[::_SHARD_IMAGES]
        ]
        state = CampaignState(Settings(), 1, known, taken, LabelTotals())
        ranked = rule.rank(state, plan, _PredictionSelector(store, shards, taken, read, survey))
        return [
            Pick(pool[c.image_id], c.region, c.information, c.clicks) for c in islice(ranked, count)
        ]


def _rule(strategy: str | Strategy) -> Strategy:
    """The strategy to follow, if it can rank regions from probabilities alone."""
    rule = find_strategy(strategy) if isinstance(strategy, str) else strategy
    if not (isinstance(rule, Strategy) and rule.ranks_regions and rule.measure != "vote-entropy"):
        raise UsageError(
            f"strategy is {strategy!r}; it must be value-per-click, cereals, entropy, "
            "or your own with a measure"
        )
    return rule


@dataclass(frozen=True)
class _Survey:
    """What a fixed random sample says of the pool."""

    class_prior: Tensor
    region_size: int
    has_features: bool


def _survey(read: Callable[[int, int | None], CheckedPrediction], pool_size: int) -> _Survey:
    means: list[Tensor] = []
    vertices = pixels = 0
    for index in np.random.default_rng(0).permutation(pool_size)[:_SAMPLED_IMAGES].tolist():
        prediction = read(index, len(means[0]) if means else None)
        means.append(prediction.probabilities.mean((0, 2, 3)))
        vertices += len(prediction.vertices_xy())
        pixels += prediction.size_hw[0] * prediction.size_hw[1]
    side = side_for(vertices / pixels, pixels / len(means), fee_clicks=0)
    return _Survey(torch.stack(means).mean(0), side, prediction.features is not None)


@dataclass(frozen=True)
class _PredictionSelector:
    """Searches the maps of a user's predictions, and embeds regions with their features."""

    store: Store
    shards: Sequence[Shard]
    bought: Bought
    read: Callable[[int], CheckedPrediction]
    survey: _Survey

    def find(self, query: Query) -> list[Candidate]:
        return find_candidates(self.store, self.shards, query, self.bought).candidates

    def embed(self, places: Sequence[Place]) -> NDArray[np.float32]:
        if not self.survey.has_features:  # then no region is like any other
            return np.zeros((len(places), 1), np.float32)
        order = sorted(range(len(places)), key=lambda at: places[at][0].id)
        vectors = [
            self.read(image.id).embed([region for _, region in own], self.survey.class_prior)
            for image, own in groupby((places[at] for at in order), lambda place: place[0])
        ]
        return np.concatenate(vectors)[np.argsort(order)]
