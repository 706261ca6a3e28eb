import subprocess
import sys

import numpy as np
import pytest

from cereals.selector import server
from cereals.selector_client import SelectorClient
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.selection.search import Query, find_candidates
from cereals_common.selection.shards import Shard, write_shard
from cereals_common.settings.deployment import SelectorSettings
from cereals_common.storage.s3 import S3Store
from cereals_common.storage.store import FolderStore
from tests.support.selection import brute_force, random_scored, scored

QUERY = Query(fusion="information", region_size=4, count=1)


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path)


@pytest.fixture
def serve():
    running = []

    def start(store, token="secret"):
        running.append(server.start(SelectorSettings(port=0), store, "secret"))
        return SelectorClient(running[-1].address, token)

    yield start
    for each in running:
        each.stop()


def test_the_service_on_s3_equals_brute_force(serve, s3):
    store, rng = S3Store(s3.url, s3), np.random.default_rng(0)
    pool = [random_scored(rng, 2**40 + n, (37, 50)) for n in range(12)]
    shards = [write_shard(store, "maps/", pool[n::3], 14) for n in range(3)]
    bought = {image.id: [Region(3, 5, 20, 31)] for image, _ in pool[::2]}
    images = tuple(image.id for image, _ in pool[:7])
    query = Query(fusion="g3", alpha=0.7, region_size=14, count=20, images=images)
    found = serve(store).find_candidates(shards, query, bought)
    assert found.candidates == brute_force(pool, query, bought)
    assert found.opened == 7


def test_distinct_reaches_the_search(serve, store):
    shards = [write_shard(store, "maps/", [scored(n, [[1]], perceptual_hash=5) for n in (1, 2)], 4)]
    query = Query(fusion="information", region_size=4, count=2, distinct=True)
    assert len(serve(store).find_candidates(shards, query, {}).candidates) == 1


def test_a_request_with_many_shards_and_bought_regions_passes(serve, store):
    shards = [write_shard(store, "maps/", [scored(n, [[1, 2]])], 4) for n in range(2000)]
    bought = {n: [Region(0, 4, 4, 8), Region(500, 500, 600, 600)] for n in range(200_000)}
    query = Query(fusion="value-per-click", region_size=4, count=3, distinct=True)
    found = serve(store).find_candidates(shards, query, bought)
    assert [(c.image_id, c.region) for c in found.candidates] == [
        (n, Region(0, 0, 4, 4)) for n in range(3)
    ]


def test_a_reply_past_the_default_limit_of_4_mb_passes(serve, store):
    pool = [scored(n, np.ones((32, 32))) for n in range(100)]
    shards = [write_shard(store, "maps/", pool, 4)]
    query = Query(fusion="information", region_size=4, count=10**9)
    assert len(serve(store).find_candidates(shards, query, {}).candidates) == 102_400


@pytest.mark.parametrize("token", ["", "wrong"])
def test_a_call_without_the_token_is_refused(serve, store, token):
    with pytest.raises(CerealsError, match="token is missing or wrong"):
        serve(store, token).find_candidates([], QUERY, {})


def test_errors_keep_their_kind_and_cause(serve, store):
    client = serve(store)
    with pytest.raises(NotFoundError, match="gone/summary"):
        client.find_candidates([Shard("gone/maps", "gone/summary")], QUERY, {})
    with pytest.raises(UsageError, match="regions of 8 pixels, not 4"):
        client.find_candidates([write_shard(store, "maps/", [], 8)], QUERY, {})


def test_a_client_outlives_a_restart(store):
    shards = [write_shard(store, "maps/", [scored(1, [[1]])], 4)]
    first = server.start(SelectorSettings(port=0), store, "secret")
    client = SelectorClient(first.address, "secret")
    first.stop()
    with pytest.raises(UnavailableError):
        client.find_candidates(shards, QUERY, {})
    second = server.start(SelectorSettings(port=first.address.split(":")[1]), store, "secret")
    assert client.find_candidates(shards, QUERY, {}) == find_candidates(store, shards, QUERY, {})
    second.stop()


def test_the_selector_imports_neither_torch_nor_ray():
    code = "import sys, cereals.selector.server; print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
