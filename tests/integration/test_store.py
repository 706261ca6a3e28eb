import json

import pytest

from cereals_common.deployment import StoreSettings
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError
from cereals_common.s3 import S3Store
from cereals_common.store import FolderStore
from tests.support.servers import Server, free_port, program, wait_for

AWKWARD = "pool/a b+c%20é.png"


class Seaweed(Server):
    def start(self):
        keys = {"access_key": "cereals", "secret_key": "cereals-test-key"}
        credentials = [{"accessKey": keys["access_key"], "secretKey": keys["secret_key"]}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        parts = ("master", "volume", "filer")
        ports = [f"-{p}.port{kind}={free_port()}" for p in parts for kind in ("", ".grpc")]
        s3 = ["-s3", "-s3.config=s3.json", f"-s3.port={self.port}", f"-s3.port.grpc={free_port()}"]
        local = ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        self.launch([program("weed"), "server", *local, *ports, *s3, "-s3.port.iceberg=0"])
        settings = StoreSettings(endpoint=f"http://127.0.0.1:{self.port}", **keys)
        self.store = S3Store("s3://test/project", settings)
        wait_for(
            lambda: (self.store.create_bucket(), self.store.put("up", b"1")), errors=CerealsError
        )


@pytest.fixture(params=["folder", "minio", "seaweedfs"])
def store(request, tmp_path):
    if request.param == "seaweedfs":
        with Seaweed() as server:
            yield server.store
    elif request.param == "minio":
        settings = request.getfixturevalue("s3")
        yield S3Store(settings.url, settings)
    else:
        yield FolderStore(tmp_path)


def test_every_store_behaves_alike(store):
    store.put(AWKWARD, b"0123456789")
    store.put(AWKWARD, b"0123456789")
    store.put("pool/deep/er", b"")
    store.put("pooled", b"x")

    assert store.get(AWKWARD) == b"0123456789"
    assert (store.get(AWKWARD, 2, 3), store.get(AWKWARD, 7), store.get(AWKWARD, 4, 0)) == (
        b"234",
        b"789",
        b"",
    )
    assert {(e.key, e.size) for e in store.list("pool/")} == {(AWKWARD, 10), ("pool/deep/er", 0)}
    assert [*store.list("nothing/")] == []
    assert store.exists(AWKWARD)

    store.delete(AWKWARD)
    store.delete(AWKWARD)
    assert not store.exists(AWKWARD)
    with pytest.raises(NotFoundError):
        store.get(AWKWARD)


def test_a_write_that_was_cut_short_is_no_object(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/.5f0c").write_bytes(b"half")
    assert [*FolderStore(tmp_path).list("")] == []


def test_wrong_keys_are_named_and_are_not_taken_for_an_outage(s3):
    wrong = StoreSettings(**dict(s3) | {"secret_key": "wrong"})
    with pytest.raises(CerealsError, match="SignatureDoesNotMatch") as caught:
        S3Store(s3.url, wrong).get("anything")
    assert type(caught.value) is CerealsError


def test_a_server_that_is_down_is_an_outage():
    settings = StoreSettings(endpoint=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UnavailableError, match="does not answer"):
        S3Store("s3://test", settings).get("anything")
