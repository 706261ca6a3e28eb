import json
import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
import urllib3

from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.settings.deployment import StoreSettings
from cereals_common.storage.s3 import S3Store, _workload_identity
from cereals_common.storage.store import FolderStore
from tests.support.servers import Minio, Server, free_port, program, wait_for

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


@contextmanager
def relayed(s3, port, sending=lambda data: data, answering=lambda data: data):
    """The store behind a link that may change what passes, or break off by giving nothing."""

    def carry(source, target, change):
        with suppress(OSError):
            while data := change(source.recv(1 << 16)):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Link(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                back = (far, self.request, answering)
                threading.Thread(target=carry, args=back, daemon=True).start()
                carry(self.request, far, sending)

    with ThreadingTCPServer(("127.0.0.1", 0), Link) as link:
        link.daemon_threads = True
        threading.Thread(target=link.serve_forever, args=(0.02,)).start()
        endpoint = f"http://127.0.0.1:{link.server_address[1]}"
        try:
            yield S3Store(s3.url, s3.model_copy(update={"endpoint": endpoint}))
        finally:
            link.shutdown()


def refusing(status, code):
    body = f"<Error><Code>{code}</Code><Message>No</Message></Error>"
    head = f"Content-Type: application/xml\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"HTTP/1.1 {status} No\r\n{head}\r\n\r\n{body}".encode()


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
    store.put("pool/.thumbnails/a.png", b"x")
    if isinstance(store, S3Store):
        store.put("pool/folder/", b"")  # as a web console makes one

    assert store.get(AWKWARD) == b"0123456789"
    assert (store.get(AWKWARD, 2, 3), store.get(AWKWARD, 7), store.get(AWKWARD, 4, 0)) == (
        b"234",
        b"789",
        b"",
    )
    assert {(e.key, e.size) for e in store.list("pool/")} == {(AWKWARD, 10), ("pool/deep/er", 0)}
    assert [*store.list("nothing/")] == []
    assert (store.get("pool/deep/er"), store.get(AWKWARD, 8, 99)) == (b"", b"89")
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
    with pytest.raises(UsageError, match="SignatureDoesNotMatch"):
        S3Store(s3.url, wrong).get("anything")
    with pytest.raises(CerealsError, match=r"AccessDenied.*access_key"):
        S3Store(s3.url, StoreSettings(endpoint=s3.endpoint)).exists("anything")


def test_a_server_that_is_down_is_an_outage():
    settings = StoreSettings(endpoint=f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UnavailableError, match="does not answer"):
        S3Store("s3://test", settings).get("anything")


def test_a_listing_goes_on_past_a_thousand_keys(s3):
    store, keys = S3Store(s3.url, s3), [f"{n:04} +&é" for n in range(1002)]
    with ThreadPoolExecutor(8) as threads:
        [*threads.map(store.put, keys, [b""] * len(keys))]
    assert sorted(entry.key for entry in store.list("")) == keys


def test_a_bucket_is_found_in_another_region(monkeypatch):
    monkeypatch.setenv("MINIO_SITE_REGION", "eu-west-1")
    with Minio() as server:
        settings = server.new_bucket()
        S3Store(settings.url, settings).put("a", b"1")
        assert (settings.region, S3Store(settings.url, settings).get("a")) == ("us-east-1", b"1")


def test_a_read_that_is_cut_off_or_told_to_slow_down_is_made_again(s3, minio):
    faults = [b"", refusing(503, "SlowDown")]
    S3Store(s3.url, s3).put("a", content := b"x" * (1 << 20))

    def answering(data):
        cut, slow = data.startswith(b"xxxx"), data.startswith(b"HTTP") and len(faults) == 1
        return faults.pop(0) if faults and (slow or (cut and not faults[0])) else data

    with relayed(s3, minio.port, answering=answering) as store:
        assert store.get("a") == content
    assert not faults


def test_a_refusal_that_will_pass_is_an_outage(s3, minio):
    with (
        relayed(s3, minio.port, answering=lambda _: refusing(400, "ExpiredToken")) as store,
        pytest.raises(UnavailableError, match="ExpiredToken"),
    ):
        store.get("a")


def test_an_upload_may_take_longer_than_connecting_may(s3, minio, monkeypatch):
    monkeypatch.setattr("cereals_common.storage.s3._TIMEOUT", urllib3.Timeout(connect=1, read=60))
    with relayed(s3, minio.port, sending=lambda data: time.sleep(0.002) or data) as store:
        store.put("a", content := os.urandom(65 << 20))
    assert S3Store(s3.url, s3).get("a") == content


def test_a_platform_that_gives_no_credentials_is_an_outage_that_shows_no_token(s3, monkeypatch):
    for name in ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"):
        monkeypatch.delenv(name, raising=False)
    _workload_identity.cache_clear()
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{s3.endpoint}/?Token=secret")
    with pytest.raises(UnavailableError, match=r"workload identity.*403") as caught:
        S3Store(s3.url, StoreSettings(endpoint=s3.endpoint, workload_identity=True)).get("a")
    assert "secret" not in str(caught.value)
