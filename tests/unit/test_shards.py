import numpy as np
import pyarrow.parquet as pq
import pytest

from cereals_common.errors import BadInputError, CerealsError, NotFoundError, UsageError
from cereals_common.selection.shards import read_maps, read_summary, write_shard
from cereals_common.storage.store import FolderStore
from tests.support.selection import random_scored, scored


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path)


@pytest.fixture
def shard(store):
    return write_shard(store, "maps/", [scored(1, np.ones((4, 4)))], 8)


def test_maps_come_back_within_the_stated_precision(store):
    rng = np.random.default_rng(0)
    pool = [random_scored(rng, n, size) for n, size in enumerate([(275, 800), (129, 127), (1, 1)])]
    shard = write_shard(store, "maps/", iter(pool), 32)
    for image, maps in pool:
        back = read_maps(store, shard, image.id)
        step = maps.information.max() / 500
        np.testing.assert_allclose(back.information, maps.information, atol=step)
        floor = maps.clicks.max() / 60_000
        np.testing.assert_allclose(back.clicks, maps.clicks, rtol=0.025, atol=4 * floor)


def test_a_large_frame_takes_under_70_kb(store):
    rng = np.random.default_rng(0)
    write_shard(store, "maps/", (random_scored(rng, n, (1024, 2048), 8) for n in range(10)), 128)
    assert sum(each.size for each in store.list("maps/")) < 10 * 70_000


def test_writing_again_gives_the_same_objects(store, shard):
    assert write_shard(store, "maps/", [scored(1, np.ones((4, 4)))], 8) == shard


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
def test_a_bad_value_is_refused_and_nothing_is_stored(store, value):
    with pytest.raises(BadInputError, match="image 7: the click map has NaN"):
        write_shard(store, "maps/", [scored(7, [[1, 1]], [[1, value]])], 8)
    assert not list(store.list("maps/"))


def test_a_map_of_the_wrong_shape_is_refused(store):
    with pytest.raises(BadInputError, match=r"is \(1, 1\).* needs \(2, 1\)"):
        write_shard(store, "maps/", [scored(7, [[1]], size_hw=(5, 4))], 8)


def test_another_region_size_is_refused(store, shard):
    with pytest.raises(UsageError, match="regions of 8 pixels, not 16"):
        read_summary(store, shard, 16)


def test_an_image_of_another_shard_is_not_found(store, shard):
    with pytest.raises(NotFoundError, match="image 2"):
        read_maps(store, shard, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [({b"format": b"2"}, "format 2"), ({b"oldest_reader": b"9.0.0"}, "needs CEREALS 9.0.0")],
)
def test_a_summary_from_a_later_release_is_refused(store, shard, change, message):
    path = store.root / shard.summary_key
    table = pq.read_table(path)
    pq.write_table(table.replace_schema_metadata(table.schema.metadata | change), path)
    with pytest.raises(CerealsError, match=message):
        read_summary(store, shard)


def test_a_map_in_an_unknown_format_is_refused(store, shard):
    store.put(shard.maps_key, b"\x02" + store.get(shard.maps_key, 1))
    with pytest.raises(BadInputError, match="format 2"):
        read_maps(store, shard, 1)


@pytest.mark.parametrize("length", [0, 40])
@pytest.mark.parametrize("key", ["maps_key", "summary_key"])
def test_an_object_cut_short_is_reported(store, shard, key, length):
    store.put(getattr(shard, key), store.get(getattr(shard, key), 0, length))
    with pytest.raises(BadInputError, match="score its shard again"):
        read_maps(store, shard, 1)
