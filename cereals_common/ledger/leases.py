"""Vendors' exclusive, expiring holds on tasks. The database's clock alone decides expiry."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, bindparam, func, insert, select, update

from cereals_common.ledger.charges import Charge
from cereals_common.ledger.claims import LIVE, Claimant, claim
from cereals_common.ledger.claims import Empty as Empty
from cereals_common.ledger.counters import Counters, changing
from cereals_common.ledger.database import upsert
from cereals_common.ledger.requests import Request
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.work import exclusions, leases, tasks, vendors
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.settings.money import RateCard, Rates
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.refusals import Reason, RefusedError

if TYPE_CHECKING:
    from cereals_common.settings import Settings

_LEASE_COLUMNS = (
    *leases.c["id", "vendor_id", "token", "created_at"],
    Now(),
    *leases.c[Rates._fields],
)
_LEASES = SELECT_TASKS.add_columns(*_LEASE_COLUMNS).join(leases, leases.c.task_id == tasks.c.id)
_OWN = _LEASES.where(leases.c.vendor_id == bindparam("vendor"))
_LATEST = _OWN.where(tasks.c.name == bindparam("name")).order_by(leases.c.id.desc())
_NAMED = _LATEST.where(leases.c.token == bindparam("token"))
_NAMED_LOCKED = _NAMED.with_for_update(of=tasks, key_share=True)
_CURRENT = _OWN.where(tasks.c.lease_id == leases.c.id).order_by(tasks.c.id)
_INSERT = insert(leases).returning(leases.c.id)


@dataclass(frozen=True, slots=True)
class Lease:
    """A lease and its task, as they were at the database's time `seen_at`."""

    task: Task
    id: int
    vendor_id: int
    token: str
    created_at: float
    seen_at: float
    rates: Rates

    @classmethod
    def read(cls, row: Sequence[Any]) -> "Lease":
        """Make a lease from a row of a task's columns and then its own."""
        own, rates = row[-len(_LEASE_COLUMNS) : -len(Rates._fields)], row[-len(Rates._fields) :]
        return cls(Task.read(row), *own, rates=Rates(*rates))  # type: ignore[misc]

    @property
    def is_current(self) -> bool:
        """Whether it still has the task, expired or not."""
        return self.task.lease_id == self.id

    @property
    def is_live(self) -> bool:
        return self.is_current and (self.task.expires_at or 0) > self.seen_at

    @property
    def max_price(self) -> Decimal:
        """The most that the task earns under this lease, whose rates may be lower than its own."""
        most = self.task.task_type.effort_of(self.task.max_clicks)
        return min(self.rates.price(most), self.task.max_price)

    def charge(self, effort: Effort) -> Charge:
        """What work earns, at the lease's rates and up to the task's maximum."""
        paid = replace(effort, clicks=min(effort.clicks, self.task.max_clicks))
        amount = min(self.rates.price(paid), self.max_price)
        return Charge(amount, round(effort.all_clicks), round(paid.all_clicks))


@dataclass(frozen=True)
class Holder:
    """A vendor's live leases, summed."""

    vendor: str
    tasks: int
    oldest_seconds: float
    """How long it has had the one that it has had longest."""
    expires_in_seconds: float
    """When the last of them expires."""


def stale() -> RefusedError:
    """The refusal for a lease that no longer has its task."""
    return RefusedError(Reason.LEASE_STALE, "this lease has ended, or the task was leased again")


def take(
    tx: Connection,
    request: Request,
    count: int,
    seconds: float,
    settings: "Settings",
    types: Sequence[str] = ("regions",),
) -> list[Lease] | Empty:
    """Lease up to `count` tasks of these types: first those whose leases have expired."""
    if request.is_repeat(tx):
        repeated = _CURRENT.where(leases.c.request_id == request.id)
        rows = tx.execute(repeated, {"vendor": request.vendor_id})
        return [*map(Lease.read, rows)] or Empty.LEASES_ENDED
    who = Claimant.lock(tx, request.vendor_id)
    with changing(tx, request.vendor_id) as counters:
        claimed = claim(counters, who, types, count, settings)
        if isinstance(claimed, Empty):
            request.forget(tx)
            return claimed
        claimed.sort(key=lambda task: task.id)
        price, now = settings.price, who.now
        return [_grant(counters, task, request, price, now, seconds) for task in claimed]


def find(
    tx: Connection, vendor_id: int, name: str, token: str | None = None, lock: bool = False
) -> Lease:
    """The vendor's lease on a task, ended or not: the one with `token`, or else the latest."""
    query = _LATEST if token is None else _NAMED_LOCKED if lock else _NAMED
    row = tx.execute(query, {"vendor": vendor_id, "name": name, "token": token}).first()
    if row is None:
        raise RefusedError(Reason.NOT_YOUR_TASK, "you have no such lease on a task of that name")
    return Lease.read(row)


def require_live(lease: Lease) -> Lease:
    """Return a lease that still has its task and has not expired; refuse any other."""
    if not lease.is_current:
        raise stale()
    if not lease.is_live:
        raise RefusedError(Reason.LEASE_EXPIRED, "the lease has expired; renew it to go on")
    return lease


def listing(
    tx: Connection, vendor_id: int, types: Sequence[str], after_task_id: int, limit: int
) -> list[Lease]:
    """A vendor's live leases on tasks of these types, in task order."""
    now = tx.execute(select(Now())).scalar_one()
    held = tx.execute(select(*tasks.c["id", "type"]).where(LIVE), {"vendor": vendor_id, "now": now})
    page = sorted(row.id for row in held if row.id > after_task_id and row.type in types)[:limit]
    rows = tx.execute(_CURRENT.where(tasks.c.id.in_(page)), {"vendor": vendor_id})
    return [*map(Lease.read, rows)]


def renew(
    tx: Connection, vendor_id: int, name: str, token: str, seconds: float, settings: "Settings"
) -> Lease:
    """Make a lease expire `seconds` from now, unless its task has been leased again."""
    who, terms = Claimant.lock(tx, vendor_id), settings.tasks
    lease = replace(find(tx, vendor_id, name, token, lock=True), seen_at=who.now)
    if not lease.is_current:
        raise stale()
    if not lease.is_live and who.held >= terms.max_leases:
        message = f"you already hold the limit of {terms.max_leases} leases"
        raise RefusedError(Reason.LIMIT_EXCEEDED, message)
    end = who.now + seconds
    if (
        who.others_waiting
        and (end := min(end, lease.created_at + terms.max_lease_seconds)) <= who.now
    ):
        message = (
            f"other vendors are waiting, and you have had the task for {terms.max_lease_seconds} s"
        )
        raise RefusedError(Reason.LIMIT_EXCEEDED, message)
    tx.execute(update(tasks).filter_by(id=lease.task.id).values(expires_at=end))
    return replace(lease, task=replace(lease.task, expires_at=end))


def release(tx: Connection, vendor_id: int, name: str, token: str) -> None:
    """Put a leased task back in the queue; on a lease that has ended, do nothing."""
    if (lease := find(tx, vendor_id, name, token, lock=True)).is_current:
        with changing(tx, vendor_id) as counters:
            counters.move(lease.task, "queued")


def skip(
    tx: Connection, vendor_id: int, name: str, token: str, reason: str, settings: "Settings"
) -> None:
    """Send a task to the back of the queue, for another vendor, or close it at `max_skips`."""
    if (lease := find(tx, vendor_id, name, token, lock=True)).is_current:
        tx.execute(update(leases).filter_by(id=lease.id).values(skip_reason=reason))
        exclude(tx, lease.task.id, vendor_id, lease.seen_at + 3600 * settings.round.deadline_hours)
        skips = lease.task.skips + 1
        state = "skipped" if skips >= settings.tasks.max_skips else "queued"
        with changing(tx, vendor_id) as counters:
            counters.move(lease.task, state, skips=skips)


def exclude(tx: Connection, task_id: int, vendor_id: int, until: float) -> None:
    """Keep a task from a vendor until a time, unless it is the only vendor that may work."""
    new = upsert(tx, exclusions).values(task_id=task_id, vendor_id=vendor_id, until=until)
    key = exclusions.primary_key
    tx.execute(new.on_conflict_do_update(index_elements=[*key], set_={"until": until}))


def holders(tx: Connection) -> list[Holder]:
    """Who holds live leases, the vendor with the most first."""
    now = tx.execute(select(Now())).scalar_one()
    query = (
        select(
            vendors.c.name,
            func.count(),
            func.min(leases.c.created_at),
            func.max(tasks.c.expires_at),
        )
        .join_from(tasks, leases, leases.c.id == tasks.c.lease_id)
        .join(vendors)
        .where(tasks.c.expires_at > now)
        .group_by(vendors.c.name)
        .order_by(func.count().desc(), vendors.c.name)
    )
    return [Holder(name, n, now - first, last - now) for name, n, first, last in tx.execute(query)]


def oldest_age(tx: Connection) -> float:
    """Seconds since the oldest live lease was given; 0 with none."""
    now = tx.execute(select(Now())).scalar_one()
    oldest = select(func.min(tasks.c.lease_id)).where(tasks.c.expires_at > now).scalar_subquery()
    return now - (tx.scalar(select(leases.c.created_at).filter_by(id=oldest)) or now)


def _grant(
    counters: Counters, task: Task, request: Request, price: RateCard, now: float, seconds: float
) -> Lease:
    # Rates in another currency would not go with the task's maximum price.
    rates = price.rates if price.currency == task.currency else task.rates
    token, vendor_id = secrets.token_hex(8), request.vendor_id
    row = {"task_id": task.id, "request_id": request.id, "vendor_id": vendor_id, "token": token}
    lease_id = counters.tx.execute(_INSERT, row | rates._asdict()).scalar_one()
    hold = {"lease_id": lease_id, "vendor_id": vendor_id, "expires_at": now + seconds}
    return Lease(counters.move(task, "leased", **hold), lease_id, vendor_id, token, now, now, rates)
