"""Vendors' exclusive, expiring holds on tasks. The database's clock alone decides expiry."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, bindparam, func, insert, select, update

from cereals_common.ledger.charges import Charge
from cereals_common.ledger.counters import Counters, changing
from cereals_common.ledger.requests import Request
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.work import leases, tasks, vendors
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.ledger.tasks import counts
from cereals_common.settings.money import RateCard
from cereals_common.tasks.refusals import Reason, RefusedError

if TYPE_CHECKING:
    from cereals_common.settings import Settings

_LEASE_COLUMNS = (*leases.c["id", "vendor_id", "token", "fee", "per_click"], Now())
_LEASES = SELECT_TASKS.add_columns(*_LEASE_COLUMNS).join(leases, leases.c.task_id == tasks.c.id)
_OWN = _LEASES.where(leases.c.vendor_id == bindparam("vendor"))
_LATEST = _OWN.where(tasks.c.name == bindparam("name")).order_by(leases.c.id.desc())
_NAMED = _LATEST.where(leases.c.token == bindparam("token"))
_NAMED_LOCKED = _NAMED.with_for_update(of=tasks, key_share=True)
_CURRENT = _OWN.where(tasks.c.lease_id == leases.c.id).order_by(tasks.c.id)

_LOCK_VENDOR = select(vendors.c.revoked, Now()).where(vendors.c.id == bindparam("vendor"))
_LOCK_VENDOR = _LOCK_VENDOR.with_for_update(key_share=True)
_LAPSED = tasks.c.expires_at <= bindparam("now")
_LIVE = (tasks.c.expires_at > bindparam("now")) & (tasks.c.vendor_id == bindparam("vendor"))
_SURVEY = select(
    select(func.count()).where(_LIVE).scalar_subquery(),
    # The earliest expiry. Asked whether one has passed, PostgreSQL would read the whole table.
    select(func.min(tasks.c.expires_at)).where(tasks.c.expires_at.is_not(None)).scalar_subquery(),
)
_CLAIM = SELECT_TASKS.limit(bindparam("count")).with_for_update(
    of=tasks, key_share=True, skip_locked=True
)
_CLAIM_LAPSED = _CLAIM.where(_LAPSED).order_by(tasks.c.expires_at)
_CLAIM_QUEUED = _CLAIM.where(tasks.c.state == "queued").order_by(tasks.c.skips, tasks.c.id)
_INSERT = insert(leases).returning(leases.c.id)


class Empty(Enum):
    """Why no task was given."""

    NO_TASKS = auto()
    ALL_LEASED = auto()
    AWAITING_APPROVAL = auto()
    LEASE_LIMIT = auto()
    LEASES_ENDED = auto()


@dataclass(frozen=True, slots=True)
class Lease:
    """A lease and its task, as they were at the database's time `seen_at`."""

    task: Task
    id: int
    vendor_id: int
    token: str
    fee: Decimal
    per_click: Decimal
    seen_at: float

    @classmethod
    def read(cls, row: Sequence[Any]) -> "Lease":
        return cls(Task.read(row), *row[-len(_LEASE_COLUMNS) :])

    @property
    def is_current(self) -> bool:
        """Whether it still has the task, expired or not."""
        return self.task.lease_id == self.id

    @property
    def is_live(self) -> bool:
        return self.is_current and (self.task.expires_at or 0) > self.seen_at

    def charge(self, clicks: int) -> Charge:
        """What work of this many clicks earns, at the lease's rates and up to the maximum."""
        paid = min(clicks, self.task.max_clicks)
        return Charge(min(self.fee + self.per_click * paid, self.task.max_price), clicks, paid)


def stale() -> RefusedError:
    """The refusal for a lease that no longer has its task."""
    return RefusedError(Reason.LEASE_STALE, "this lease has ended, or the task was leased again")


def take(
    tx: Connection, request: Request, count: int, seconds: float, settings: "Settings"
) -> list[Lease] | Empty:
    """Lease up to `count` tasks: first those whose leases have expired, then the queue's."""
    who = {"vendor": request.vendor_id}
    if request.is_repeat(tx):
        rows = tx.execute(_CURRENT.where(leases.c.request_id == request.id), who)
        return [*map(Lease.read, rows)] or Empty.LEASES_ENDED
    now, room, any_lapsed = _room(tx, request.vendor_id, settings)
    claimed: list[Task] = []
    for claim in (_CLAIM_LAPSED, _CLAIM_QUEUED) if any_lapsed else (_CLAIM_QUEUED,):
        if (wanted := min(count, room) - len(claimed)) > 0:
            claimed += map(Task.read, tx.execute(claim, {"count": wanted, "now": now}))
    if not claimed:
        request.forget(tx)
        return _why_none(tx) if room > 0 else Empty.LEASE_LIMIT
    with changing(tx, request.vendor_id) as counters:
        claimed.sort(key=lambda task: task.id)
        return [_grant(counters, task, request, settings.price, now, seconds) for task in claimed]


def find(
    tx: Connection, vendor_id: int, name: str, token: str | None = None, lock: bool = False
) -> Lease:
    """The vendor's lease on a task, ended or not: the one with `token`, or else the latest."""
    query = _LATEST if token is None else _NAMED_LOCKED if lock else _NAMED
    row = tx.execute(query, {"vendor": vendor_id, "name": name, "token": token}).first()
    if row is None:
        raise RefusedError(Reason.NOT_YOUR_TASK, "you have no such lease on a task of that name")
    return Lease.read(row)


def live(tx: Connection, vendor_id: int, name: str) -> Lease:
    """The vendor's unexpired lease on a task; without one, raise `RefusedError`."""
    lease = find(tx, vendor_id, name)
    if not lease.is_current:
        raise stale()
    if not lease.is_live:
        raise RefusedError(Reason.LEASE_EXPIRED, "the lease has expired; renew it to go on")
    return lease


def listing(tx: Connection, vendor_id: int, after_task_id: int, limit: int) -> list[Lease]:
    """A vendor's live leases, in task order."""
    now = tx.execute(select(Now())).scalar_one()
    held = tx.scalars(select(tasks.c.id).where(_LIVE), {"vendor": vendor_id, "now": now})
    page = sorted(task_id for task_id in held if task_id > after_task_id)[:limit]
    rows = tx.execute(_CURRENT.where(tasks.c.id.in_(page)), {"vendor": vendor_id})
    return [*map(Lease.read, rows)]


def renew(
    tx: Connection, vendor_id: int, name: str, token: str, seconds: float, settings: "Settings"
) -> Lease:
    """Make a lease expire `seconds` from now, unless its task has been leased again."""
    now, room, _ = _room(tx, vendor_id, settings)
    lease = replace(find(tx, vendor_id, name, token, lock=True), seen_at=now)
    if not lease.is_current:
        raise stale()
    if not lease.is_live and room <= 0:
        limit = settings.tasks.max_leases
        raise RefusedError(Reason.LIMIT_EXCEEDED, f"you already hold the limit of {limit} leases")
    tx.execute(update(tasks).filter_by(id=lease.task.id).values(expires_at=now + seconds))
    return replace(lease, task=replace(lease.task, expires_at=now + seconds))


def release(tx: Connection, vendor_id: int, name: str, token: str) -> None:
    """Put a leased task back in the queue; on a lease that has ended, do nothing."""
    if (lease := find(tx, vendor_id, name, token, lock=True)).is_current:
        with changing(tx, vendor_id) as counters:
            counters.move(lease.task, "queued")


def skip(tx: Connection, vendor_id: int, name: str, token: str, reason: str, limit: int) -> None:
    """Send a task to the back of the queue or, at the `limit` of skips, close it."""
    if (lease := find(tx, vendor_id, name, token, lock=True)).is_current:
        tx.execute(update(leases).filter_by(id=lease.id).values(skip_reason=reason))
        skips = lease.task.skips + 1
        with changing(tx, vendor_id) as counters:
            counters.move(lease.task, "skipped" if skips >= limit else "queued", skips=skips)


def oldest_age(tx: Connection) -> float:
    """Seconds since the oldest live lease was given; 0 with none."""
    now = tx.execute(select(Now())).scalar_one()
    oldest = select(func.min(tasks.c.lease_id)).where(tasks.c.expires_at > now).scalar_subquery()
    return now - (tx.scalar(select(leases.c.created_at).filter_by(id=oldest)) or now)


def _room(tx: Connection, vendor_id: int, settings: "Settings") -> tuple[float, int, bool]:
    """Lock a vendor; give the time, how many more it may hold, and whether any lease has lapsed."""
    revoked, now = tx.execute(_LOCK_VENDOR, {"vendor": vendor_id}).one()
    if revoked:
        raise RefusedError(Reason.BAD_TOKEN, "the token has been revoked")
    held, earliest = tx.execute(_SURVEY, {"vendor": vendor_id, "now": now}).one()
    return now, settings.tasks.max_leases - held, earliest is not None and earliest <= now


def _grant(
    counters: Counters, task: Task, request: Request, price: RateCard, now: float, seconds: float
) -> Lease:
    # Rates in another currency would not go with the task's maximum price.
    rates = price if price.currency == task.currency else task
    terms: dict[str, Any] = {
        "vendor_id": request.vendor_id,
        "token": secrets.token_hex(8),
        "fee": rates.fee,
        "per_click": rates.per_click,
    }
    row = terms | {"task_id": task.id, "request_id": request.id}
    lease_id = counters.tx.execute(_INSERT, row).scalar_one()
    hold = {"lease_id": lease_id, "vendor_id": request.vendor_id, "expires_at": now + seconds}
    return Lease(counters.move(task, "leased", **hold), lease_id, seen_at=now, **terms)


def _why_none(tx: Connection) -> Empty:
    found = counts(tx)
    if found["held"]:
        return Empty.AWAITING_APPROVAL
    return Empty.ALL_LEASED if found["leased"] + found["queued"] else Empty.NO_TASKS
