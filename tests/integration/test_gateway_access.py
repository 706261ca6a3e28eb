"""Tokens, TLS and rate limits."""

import subprocess
import threading
from contextlib import ExitStack

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from grpc_status import rpc_status
from sqlalchemy import select

from cereals.gateway import server, tls
from cereals.gateway.throttle import MAX_IMAGE_STREAMS, Throttle
from cereals.rpc import bearer
from cereals.v1 import labeling_pb2 as pb
from cereals_common.errors import CerealsError, UnavailableError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.ledger import vendors
from cereals_common.ledger.schema import work
from cereals_common.settings.tasks import GatewaySettings
from tests.support.labeling import blanket, failure, noise, planned, refusal, tiles
from tests.support.labeling import embedded as embedded
from tests.support.labeling import office as office
from tests.support.servers import program


def certificate(folder, name):
    """The paths of a new self-signed certificate and its key."""
    chain, key = folder / f"{name}.pem", folder / f"{name}.key"
    make = ["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    command = [program("openssl"), *make, *names, "-out", chain, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return chain, key


def trusting(authority, own=None):
    identity = (own[1].read_bytes(), own[0].read_bytes()) if own else ()
    return grpc.ssl_channel_credentials(authority.read_bytes(), *identity)


def test_every_call_but_health_needs_a_token(embedded):
    stub = embedded.open().vendor().stub
    for method in pb.DESCRIPTOR.services_by_name["LabelingService"].methods:
        for token in ("", "cereals_wrong"):
            error = failure(
                getattr(stub, method.name), getattr(pb, method.input_type.name)(), token
            )
            assert error.code().name == "UNAUTHENTICATED"
    with grpc.insecure_channel(embedded.address) as channel:
        reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
        ask = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
        assert failure(reflect, ask, "").code().name == "UNAUTHENTICATED"
        health, ask = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
        for reply in (health.Check(ask), next(health.Watch(ask, timeout=10))):
            assert reply.status == reply.SERVING


def test_stalled_calls_without_a_token_hold_up_no_vendor(embedded, monkeypatch):
    monkeypatch.setattr(server, "THREADS", 2)
    vendor, over = embedded.open().vendor(), threading.Event()
    service = pb.DESCRIPTOR.services_by_name["LabelingService"].full_name

    def silence():
        over.wait(30)
        yield b""

    with grpc.insecure_channel(embedded.address) as channel, ExitStack() as stack:
        stack.callback(over.set)
        paths = 2 * ["/grpc.health.v1.Health/Check"] + 2 * [f"/{service}/GetProject"]
        calls = [channel.stream_unary(path).future(silence()) for path in paths]
        assert calls[-1].exception(10).code().name == "UNAUTHENTICATED"
        reply = vendor.stub.GetProject(
            pb.GetProjectRequest(), metadata=bearer(vendor.token), timeout=10
        )
        assert reply.classes


def test_pictures_that_are_read_slowly_hold_up_no_other_call(embedded, monkeypatch):
    monkeypatch.setattr(server, "THREADS", 2)
    large = embedded.add_image("large.bmp", noise(1600, 1600))
    embedded.open(tasks={"whole_image": True}).publish(
        [planned(Region(0, 0, 8, 8), image=large.id)]
    )
    vendor = embedded.vendor()
    [task], terms = vendor.lease(1).tasks, {"metadata": bearer(vendor.token), "timeout": 20}

    unread = [vendor.stub.ReadImage(pb.ReadImageRequest(name=task.name), **terms) for _ in "abc"]
    assert all(next(stream).chunk for stream in unread)
    assert vendor.stub.GetProject(pb.GetProjectRequest(), **terms).classes
    assert all(stream.cancel() for stream in unread), "they were still open"


def test_tokens_are_hashed_rotated_with_overlap_and_revoked_at_once(office):
    old = office.open().vendor()
    office.publish(tiles(1))
    [task] = old.lease(1).tasks
    assert old.token not in str(office.ask(lambda tx: tx.execute(select(work.tokens)).all()))

    new = office.client(office.do(vendors.rotate, "acme", 3600))
    assert [*old.leases()] == [*new.leases()] == [task]
    newest = office.client(office.do(vendors.rotate, "acme", 0))
    assert refusal(old.project).reason == refusal(new.project).reason == "BAD_TOKEN"

    assert office.do(vendors.revoke, "acme") == 1
    assert refusal(newest.submit, task, [blanket()]).reason == "BAD_TOKEN"
    assert office.vendor("other").lease(1).tasks[0].name == task.name
    assert office.client(office.do(vendors.rotate, "acme", 3600)).project().classes
    assert refusal(newest.project).reason == "BAD_TOKEN"


def test_one_vendors_rate_limit_spares_the_others(embedded):
    eager = embedded.open(gateway={"requests_per_second": 2}).vendor()
    with pytest.raises(CerealsError, match="2 calls a second"):
        for _ in range(50):
            eager.project()
    with pytest.raises(grpc.RpcError) as caught:
        for _ in range(50):
            eager.stub.GetProject(pb.GetProjectRequest(), metadata=bearer(eager.token))
    assert caught.value.code().name == "RESOURCE_EXHAUSTED"
    assert rpc_status.from_call(caught.value).details[1].Is(RetryInfo.DESCRIPTOR)
    assert embedded.vendor("other").project().classes
    assert embedded.client(eager.token, patience=30).project().classes


def test_open_streams_are_counted_by_vendor():
    throttle = Throttle(1)
    with ExitStack() as streams:
        for vendor_id in [*MAX_IMAGE_STREAMS * [1], 2]:
            streams.enter_context(throttle.stream(vendor_id))
        assert refusal(streams.enter_context, throttle.stream(1)).reason == "RATE_LIMITED"
    with throttle.stream(1):
        throttle.admit(1)


def test_plaintext_is_refused_off_loopback_unless_a_proxy_ends_tls():
    with pytest.raises(UsageError, match=r"in the clear on 0\.0\.0\.0"):
        tls.credentials(GatewaySettings(host="0.0.0.0"))
    assert tls.credentials(GatewaySettings(host="0.0.0.0", behind_tls_proxy=True)) is None
    assert tls.credentials(GatewaySettings(host="::1")) is None


def test_a_port_in_use_is_named(embedded):
    port = embedded.open().address.split(":")[1]
    with pytest.raises(CerealsError, match=f"{port}; if the port is in use, change gateway.port"):
        embedded.open(gateway={"port": port})


def test_a_changed_certificate_is_used_without_a_restart(embedded, tmp_path):
    first, second, served = (certificate(tmp_path, name) for name in ("a", "b", "served"))
    with pytest.raises(UsageError, match="not a matching set"):
        embedded.open(gateway={"certificate": first[0], "private_key": second[1]})
    for source, target in zip(first, served, strict=True):
        target.write_bytes(source.read_bytes())
    embedded.open(gateway={"certificate": served[0], "private_key": served[1]})
    early = embedded.vendor(tls=trusting(first[0]))
    assert early.project().classes
    with pytest.raises(UnavailableError):
        embedded.client(early.token).project()

    served[0].write_bytes(second[0].read_bytes())  # half renewed
    assert embedded.client(early.token, tls=trusting(first[0])).project().classes
    served[1].write_bytes(second[1].read_bytes())
    assert embedded.client(early.token, tls=trusting(second[0])).project().classes
    with pytest.raises(UnavailableError):
        embedded.client(early.token, tls=trusting(first[0])).project()
    assert early.project().classes


def test_client_certificates_are_required_besides_the_token(embedded, tmp_path):
    own, known, stranger = (certificate(tmp_path, name) for name in ("own", "known", "stranger"))
    embedded.open(gateway={"certificate": own[0], "private_key": own[1], "client_ca": known[0]})
    client = embedded.vendor(tls=trusting(own[0], known))
    assert client.project().classes
    assert refusal(embedded.client("x", tls=trusting(own[0], known)).project).reason == "BAD_TOKEN"
    for identity in (None, stranger):
        with pytest.raises(UnavailableError):
            embedded.client(client.token, tls=trusting(own[0], identity)).project()

    known[0].write_bytes(stranger[0].read_bytes())
    assert embedded.client(client.token, tls=trusting(own[0], stranger)).project().classes
