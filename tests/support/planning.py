"""Made-up images, maps and embeddings."""

from types import SimpleNamespace

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.learning.index import IndexCells, open_index, put_shard
from cereals_common.records import PoolImage
from cereals_common.selection.maps import Maps
from cereals_common.storage.store import FolderStore
from cereals_common.strategies import strategy_of

CELL = 8


def image(image_id, size_hw=(96, 128), perceptual_hash=0):
    return PoolImage(image_id, f"{image_id:016x}" * 4, f"{image_id}.png", *size_hw, perceptual_hash)


def random_maps(of):
    grid_hw = (-(-of.height // CELL), -(-of.width // CELL))
    information, clicks = np.random.default_rng(of.id).random((2, *grid_hw), np.float32)
    return Maps(information, 2 * clicks, CELL)


def random_embeddings(places):
    seeds = ([of.id, region.top, region.left] for of, region in places)
    return np.array([np.random.default_rng(seed).normal(size=16) for seed in seeds], np.float32)


def index_of(folder, settings, pool, embed=random_embeddings):
    """An index with one cell of each image, at its corner."""
    store, edge = FolderStore(folder), np.zeros(1, np.float32)
    cells = {
        of.id: IndexCells.of(np.array([[of.id, 0, 0]]), edge, embed([(of, Region(0, 0, 1, 1))]))
        for of in pool
    }
    put_shard(store, open_index(store, settings, pool).spec.prefix, "", 16, cells)
    return open_index(store, settings, pool)


def next_tasks(state, find=None, embed=None):
    strategy = strategy_of(state.settings.selection)
    return strategy.select(state, strategy.plan(state), SimpleNamespace(find=find, embed=embed))
