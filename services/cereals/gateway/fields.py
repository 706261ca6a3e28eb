"""Checking the plain fields of a request."""

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import Any

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from cereals.v1 import labeling_pb2 as pb
from cereals_common.ledger.charges import Period
from cereals_common.ledger.requests import Request
from cereals_common.settings.tasks import TaskSettings
from cereals_common.tasks.refusals import Reason, RefusedError
from cereals_common.tasks.types import TYPES

_TYPE_NAMES: dict[int, str] = {pb.TaskType.Value(f"TASK_TYPE_{n.upper()}"): n for n in TYPES}


def bad(message: str) -> RefusedError:
    return RefusedError(Reason.BAD_REQUEST, message)


def text(field: str, value: str, limit: int) -> str:
    if len(value) > limit or not value.isprintable():
        raise bad(f"{field} must be one line of up to {limit} printable characters")
    return value


def task_name(name: str) -> str:
    if not (match := re.fullmatch(r"tasks/([\w-]{1,64})", name)):
        raise bad(f"name is {name[:80]!r}; give a task's name, such as 'tasks/0a1b2c3d4e5f6a7b'")
    return match[1]


def lease_of(request: Any) -> tuple[str, str]:
    """The task's name and the lease's token."""
    if not request.lease_token:
        raise bad("lease_token is empty; give the task's lease.token")
    return task_name(request.name), text("lease_token", request.lease_token, 64)


def count(field: str, value: int, default: int, limit: int) -> int:
    """A requested count, with 0 read as `default` and cut to `limit`."""
    if value < 0:
        raise bad(f"{field} is {value}; it cannot be negative")
    return min(value or default, limit)


def seconds(field: str, duration: Duration) -> float:
    if (value := duration.seconds + duration.nanos / 1e9) < 0:
        raise bad(f"{field} is {value} s; it cannot be negative")
    return value


def lease_seconds(duration: Duration, settings: TaskSettings) -> float:
    asked = seconds("lease_duration", duration) or settings.lease_seconds
    return min(asked, settings.max_lease_seconds)


def task_types(asked: Sequence[int]) -> list[str]:
    """The names of the types that a vendor takes. One that names none takes regions."""
    if unknown := set(asked) - set(_TYPE_NAMES):
        raise bad(f"task_types has {min(unknown)}; expected some of {sorted(_TYPE_NAMES)}")
    return [_TYPE_NAMES[each] for each in dict.fromkeys(asked or [pb.TASK_TYPE_REGIONS])]


def period(request: pb.GetStatementRequest) -> Period:
    start, end = (t.seconds + t.nanos / 1e9 for t in (request.start_time, request.end_time))
    asked = Period(start, end if request.HasField("end_time") else Period.end)
    if asked.end < asked.start:
        raise bad("end_time is before start_time")
    return asked


def identify(vendor_id: int, request: Any) -> Request:
    """A request's id with a hash of the rest, by which a repeat is known. It clears the id."""
    request_id = text("request_id", request.request_id, 64)
    request.ClearField("request_id")
    return Request(vendor_id, request_id, _digest(request)[:16])


class Pages:
    """Page tokens that hold a position, and serve only the query that they were made for."""

    def __init__(self, request: Any, limit: int) -> None:
        self.size = count("page_size", request.page_size, 100, limit)
        given = request.page_token
        request.page_size, request.page_token = 0, ""
        self._query = _digest(request)
        self.position = 0
        if re.fullmatch(r"[\w-]{16}", given, re.ASCII):
            self.position = int.from_bytes(base64.urlsafe_b64decode(given)[:6])
        if given and given != self.token(self.position):
            raise bad("page_token was not given for this query; start again without one")

    def token(self, position: int) -> str:
        raw = position.to_bytes(6)
        check = hashlib.sha256(self._query + raw).digest()[:6]
        return base64.urlsafe_b64encode(raw + check).decode()


def _digest(request: Message) -> bytes:
    body = request.SerializeToString(deterministic=True)
    return hashlib.sha256(request.DESCRIPTOR.name.encode() + body).digest()
