"""Storing the maps of one shard."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from cereals_common.errors import BadInputError
from cereals_common.records import PoolImage
from cereals_common.selection.maps import Maps
from cereals_common.selection.shards import Shard, write_shard
from cereals_common.storage.store import Store


class Scored(BaseModel):
    shard: Shard
    set_aside: dict[int, str]
    """By image id, why it has no maps."""


def store_maps(
    store: Store,
    prefix: str,
    scored: Iterable[tuple[PoolImage, Maps | BadInputError]],
    region_size: int,
) -> Scored:
    """Write the maps and summary of the images that could be scored, and name the rest."""
    set_aside: dict[int, str] = {}

    def usable() -> Iterator[tuple[PoolImage, Maps]]:
        for image, maps in scored:
            if isinstance(maps, BadInputError):
                set_aside[image.id] = str(maps)
            else:
                yield image, maps

    return Scored(shard=write_shard(store, prefix, usable(), region_size), set_aside=set_aside)
