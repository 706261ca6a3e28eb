"""Looking over vendors' work: accepting it, rejecting it, and withdrawing it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, func, select, update

from cereals_common.errors import CerealsError, NotFoundError, UsageError
from cereals_common.ledger import budget, charges, leases, tasks
from cereals_common.ledger.annotations import effort as stored_effort
from cereals_common.ledger.counters import changing
from cereals_common.ledger.schema import work
from cereals_common.ledger.schema.work import annotations

if TYPE_CHECKING:
    from cereals_common.settings import Settings

MAX_REASON = 500


@dataclass(frozen=True)
class Submission:
    """A vendor's annotation, without its shapes."""

    task: str
    vendor: str
    id: int
    task_id: int
    vendor_id: int
    lease_id: int
    image_id: int
    annotator: str
    verdict: str
    reason: str
    trusted: bool
    """A reviewer has accepted it."""
    is_check: bool
    agreement: float | None
    clicks: int
    seconds: float | None
    created_at: float


@dataclass(frozen=True)
class Skip:
    task: str
    image_id: int
    vendor: str
    reason: str


_TASK = "tasks/" + work.tasks.c.name
# Outer joins and a test that no index serves, so that the planner walks the annotations from the
# newest and stops at the limit.
_SUBMISSIONS = (
    select(_TASK, work.vendors.c.name, *(annotations.c[f.name] for f in fields(Submission)[2:]))
    .outerjoin_from(annotations, work.tasks)
    .outerjoin(work.vendors, work.vendors.c.id == annotations.c.vendor_id)
    .where(func.coalesce(annotations.c.task_id, 0) > 0)
    .order_by(annotations.c.id.desc())
)


def listing(
    tx: Connection, limit: int | None, before_id: int | None = None, **equal: Any
) -> list[Submission]:
    """List submissions, newest first, whose fields match `equal`; None matches anything."""
    query = _SUBMISSIONS.where(
        *(annotations.c[name] == value for name, value in equal.items() if value is not None)
    )
    if before_id:
        query = query.where(annotations.c.id < before_id)
    return [Submission(*row) for row in tx.execute(query.limit(limit))]


def get(tx: Connection, annotation_id: int) -> Submission:
    if not (0 < annotation_id < 2**31 and (found := listing(tx, 1, id=annotation_id))):
        raise NotFoundError(f"there is no submission {annotation_id}")
    return found[0]


def skips(tx: Connection, limit: int) -> list[Skip]:
    """Why tasks were skipped, the newest tasks first."""
    query = (
        select(_TASK, work.tasks.c.image_id, work.vendors.c.name, work.leases.c.skip_reason)
        .select_from(work.leases.outerjoin(work.tasks).outerjoin(work.vendors))
        .where(work.leases.c.skip_reason.is_not(None))
        .order_by(work.leases.c.task_id.desc(), work.leases.c.id.desc())
    )
    return [Skip(*row) for row in tx.execute(query.limit(limit))]


def accept(tx: Connection, annotation_id: int) -> None:
    """Vouch for work, which makes it a known answer. Late work is paid, if its task is queued."""
    with changing(tx) as counters:
        found = get(tx, annotation_id)
        if found.verdict == "late":
            token = tx.scalar(select(work.leases.c.token).filter_by(id=found.lease_id))
            lease = leases.find(tx, found.vendor_id, found.task.split("/")[1], token, lock=True)
            if lease.task.state != "queued":
                raise CerealsError(
                    f"submission {found.id} came late, and its task is {lease.task.state}; it can "
                    "be accepted only while the task is queued, as after rejecting the other work"
                )
            charge = lease.charge(stored_effort(tx, found.id))
            budget.require_room(tx, lease.task, charge)
            counters.move(lease.task, "done")
            charges.append(counters, lease.task, found.id, found.vendor_id, charge)
        elif found.verdict != "accepted":
            raise CerealsError(f"submission {found.id} is {found.verdict}, which is final")
        tx.execute(
            update(annotations).filter_by(id=found.id).values(verdict="accepted", trusted=True)
        )


def reject(tx: Connection, ids: Iterable[int], reason: str, settings: "Settings") -> int:
    """Reverse the charges, and return how many tasks the budget let back in the queue as rework."""
    return _take_back(tx, ids, "rejected", reason, settings)


def withdraw(tx: Connection, ids: Iterable[int], reason: str, settings: "Settings") -> int:
    """Stop using work, which stays paid, and return how many tasks could be queued afresh."""
    return _take_back(tx, ids, "withdrawn", reason, settings)


def _take_back(
    tx: Connection, ids: Iterable[int], verdict: str, reason: str, settings: "Settings"
) -> int:
    reason = " ".join(reason.split())
    if not (0 < len(reason) <= MAX_REASON and reason.isprintable()):
        raise UsageError(f"give the vendor a reason, in up to {MAX_REASON} printable characters")
    with changing(tx) as counters:
        undone = []
        for found in (get(tx, each) for each in sorted(set(ids))):
            if found.verdict != "accepted" or not (charge := charges.first(tx, found.id)):
                raise CerealsError(f"submission {found.id} is {found.verdict}, not accepted")
            verdicts = update(annotations).values(verdict=verdict, reason=reason)
            tx.execute(verdicts.filter_by(id=found.id))
            task = tasks.get(tx, found.task_id, lock=True)
            if verdict == "rejected":
                charges.append(counters, task, found.id, found.vendor_id, charge, sign=-1)
            undone.append((task, found.id if verdict == "rejected" else None))
        return sum(tasks.requeue(counters, task, settings, rework_id) for task, rework_id in undone)
