"""Scoring one shard into the store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cereals_common.errors import BadInputError
from cereals_common.learning.features import FeatureCache
from cereals_common.models.segmenter import Segmenter
from cereals_common.records import Load, PoolImage
from cereals_common.scoring.feed import Read
from cereals_common.scoring.maps import score_images
from cereals_common.selection.maps import Maps
from cereals_common.selection.shards import Shard, write_shard
from cereals_common.settings.scoring import Scoring, ScoringSettings
from cereals_common.storage.store import Store


@dataclass(frozen=True)
class Scored:
    shard: Shard
    set_aside: dict[int, str]
    """By image id, why it has no maps."""


def score_shard(
    model: Segmenter,
    images: Iterable[PoolImage],
    load: Load,
    request: Scoring,
    settings: ScoringSettings,
    store: Store,
    prefix: str,
    cache: FeatureCache | None = None,
    read: Read | None = None,
) -> Scored:
    """Write the maps and summary of the images that can be scored, and name the rest."""
    set_aside: dict[int, str] = {}

    def usable() -> Iterator[tuple[PoolImage, Maps]]:
        for image, maps in score_images(model, images, load, request, settings, cache, read):
            if isinstance(maps, BadInputError):
                set_aside[image.id] = str(maps)
            else:
                yield image, maps

    return Scored(write_shard(store, prefix, usable(), request.region_size), set_aside)
