"""What every gRPC service shares: tokens, statuses, metrics, health and reflection."""

import hmac
import ipaddress
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from grpc_status import rpc_status

from cereals import metrics
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.settings.deployment import host_and_port
from cereals_common.tasks.refusals import Reason, RefusedError

log = logging.getLogger(__name__)
Code = grpc.StatusCode

Authenticate = Callable[[str], Any]
"""Says who holds a bearer token, or raises `RefusedError`."""
CALLER: ContextVar[Any] = ContextVar("caller")
"""Inside a call, what `Authenticate` said."""

_CODES = {
    Reason.BAD_TOKEN: Code.UNAUTHENTICATED,
    Reason.NOT_YOUR_TASK: Code.PERMISSION_DENIED,
    Reason.LEASE_STALE: Code.FAILED_PRECONDITION,
    Reason.LEASE_EXPIRED: Code.FAILED_PRECONDITION,
    Reason.ALREADY_SUBMITTED: Code.FAILED_PRECONDITION,
    Reason.IMAGE_UNREADABLE: Code.FAILED_PRECONDITION,
    Reason.RATE_LIMITED: Code.RESOURCE_EXHAUSTED,
}
_TRANSIENT = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)
_STREAM_THREADS = 1024  # started only as they are needed
_HEALTH_CALLS = 64


@dataclass(frozen=True)
class RunningServer:
    address: str
    server: grpc.Server

    def stop(self, grace: float = 10) -> None:
        """Take no more calls, and give those in flight `grace` seconds to finish."""
        self.server.stop(grace).wait()


def serve(
    register: Callable[[grpc.Server], None],
    service: ServiceDescriptor,
    host: str,
    port: int,
    authenticate: Authenticate,
    *,
    credentials: grpc.ServerCredentials | None = None,
    threads: int = 4,
    max_message_bytes: int = -1,
    public: bool = False,
) -> RunningServer:
    """Start a gRPC server that checks tokens, and works on up to `threads` unary calls at once.

    A `public` one shows its callers no error's message but that of a `RefusedError`.
    """
    server = grpc.server(
        ThreadPoolExecutor(threads + _STREAM_THREADS, thread_name_prefix=service.name),
        interceptors=[_Guard(authenticate, public, threads)],
        options=[
            ("grpc.max_receive_message_length", max_message_bytes),
            # By default a second server could share the port unnoticed, and take half the calls.
            ("grpc.so_reuseport", 0),
            # By default the calls of a client that has vanished keep their threads for two hours.
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.keepalive_timeout_ms", 120_000),
            # Behind a layer-4 balancer, a client finds new replicas only when it connects again.
            ("grpc.max_connection_age_ms", 600_000),
        ],
    )
    register(server)
    checks = health.HealthServicer()
    checks.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([service.full_name, health.SERVICE_NAME], server)
    address = host_and_port(host, port)
    try:
        if credentials:
            port = server.add_secure_port(address, credentials)
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        name = "gateway" if public else "selector"
        raise CerealsError(
            f"the {name} cannot listen on {address}; if the port is in use, change {name}.port"
        ) from None
    server.start()
    return RunningServer(host_and_port(host, port), server)


def shared_token(expected: str) -> Authenticate:
    """An `Authenticate` that accepts only the `expected` token."""

    def authenticate(token: str) -> None:
        if not (token and hmac.compare_digest(token.encode(), expected.encode())):
            raise RefusedError(Reason.BAD_TOKEN, "the bearer token is missing or wrong")

    return authenticate


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def bearer(token: str) -> tuple[tuple[str, str]]:
    """The metadata that carries a token."""
    return (("authorization", f"Bearer {token}"),)


@contextmanager
def calling(server: str) -> Iterator[None]:
    """On a client, turn a status back into the error that it stands for."""
    try:
        yield
    except grpc.RpcError as error:
        code, message = error.code(), f"{server}: {error.details()}"
        status, info = rpc_status.from_call(error), error_details_pb2.ErrorInfo()
        if status and status.details and status.details[0].Unpack(info):  # noqa: SIM102
            if info.reason in Reason.__members__:
                raise RefusedError(Reason[info.reason], message) from None
        if code in _TRANSIENT:
            raise UnavailableError(message) from None
        kinds = {Code.NOT_FOUND: NotFoundError, Code.INVALID_ARGUMENT: UsageError}
        raise kinds.get(code, CerealsError)(message) from None


class _Guard(grpc.ServerInterceptor):
    """Checks each call's token, limits the calls in progress, and turns errors into statuses."""

    def __init__(self, authenticate: Authenticate, public: bool, threads: int) -> None:
        self._authenticate, self._public = authenticate, public
        self._unary_slots = threading.Semaphore(threads)
        self._health_slots = threading.Semaphore(_HEALTH_CALLS)

    def intercept_service(self, continuation: Any, details: grpc.HandlerCallDetails) -> Any:
        if (handler := continuation(details)) is None:
            return None
        is_health = details.method.startswith(f"/{health.SERVICE_NAME}/")
        guard = self._health_call if is_health else self._call

        def answer(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
            if handler.request_streaming:
                return (handler.stream_unary or handler.stream_stream)(requests, context)
            request = next(requests, handler.request_deserializer(b""))
            return (handler.unary_unary or handler.unary_stream)(request, context)

        def unary(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
            with guard(details.method, context), nullcontext() if is_health else self._unary_slots:
                return answer(requests, context)

        def stream(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            with guard(details.method, context):
                yield from answer(requests, context)

        # gRPC holds a thread for a single request until it comes, before any token is checked.
        # A stream of one looks the same on the wire, and is read only afterwards.
        codecs = handler.request_deserializer, handler.response_serializer
        if handler.response_streaming:
            return grpc.stream_stream_rpc_method_handler(stream, *codecs)
        return grpc.stream_unary_rpc_method_handler(unary, *codecs)

    @contextmanager
    def _health_call(self, path: str, context: grpc.ServicerContext) -> Iterator[None]:
        """Admit a few health calls without a token, so that they cannot use up the threads."""
        if not self._health_slots.acquire(blocking=False):
            context.abort(Code.RESOURCE_EXHAUSTED, f"too many calls of {path} are open")
        try:
            yield
        finally:
            self._health_slots.release()

    @contextmanager
    def _call(self, path: str, context: grpc.ServicerContext) -> Iterator[None]:
        """Authenticate a call, record its metrics, and abort it with the status of any error."""
        _, service, method = path.split("/")
        started, code = time.perf_counter(), Code.CANCELLED
        try:
            header = str(dict(context.invocation_metadata()).get("authorization", ""))
            scheme, _, token = header.partition(" ")
            CALLER.set(self._authenticate(token.strip() if scheme.lower() == "bearer" else ""))
            yield
            code = Code.OK
        except grpc.RpcError:  # the caller has gone
            raise
        except Exception as error:
            status = _status(error, self._public)
            code = status.code
            context.abort_with_status(status)
        finally:
            metrics.GRPC_REQUESTS.labels(service, method, code.name).inc()
            metrics.GRPC_SECONDS.labels(service, method).observe(time.perf_counter() - started)


def _status(error: Exception, public: bool) -> grpc.Status:
    message, reason, problems = str(error), "", []
    if isinstance(error, RefusedError):
        code = _CODES.get(error.reason, Code.INVALID_ARGUMENT)
        reason, problems = error.reason.value, error.problems
    elif isinstance(error, UnavailableError):
        log.warning("%s", error)
        code = Code.UNAVAILABLE
        message = "storage is not answering; send the same request again" if public else message
    elif isinstance(error, CerealsError) and not public:
        code = Code.NOT_FOUND if isinstance(error, NotFoundError) else Code.INVALID_ARGUMENT
    else:
        log.error("a call failed", exc_info=error)
        code, message = Code.INTERNAL, "the call failed; the server's log says why"

    status = status_pb2.Status(code=code.value[0], message=message[:1000])
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=reason or code.name, domain="cereals")
    )
    if problems:
        violations = [{"field": "shapes", "description": problem} for problem in problems]
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=violations))
    if code in (Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED):
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 1}))
    result: grpc.Status = rpc_status.to_status(status)
    return result
