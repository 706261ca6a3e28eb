"""Looking over vendors' work: accepting it, rejecting it, and withdrawing it."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, func, select, update

from cereals_common.errors import CerealsError, NotFoundError, UsageError
from cereals_common.ledger import charges, leases, tasks, vendors
from cereals_common.ledger.schema import work
from cereals_common.ledger.schema.work import annotations
from cereals_common.ledger.tally import Tally, changing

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
    """Newest first; `equal` names fields of `Submission` to match, and None matches anything."""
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
    with changing(tx) as tally:
        found = get(tx, annotation_id)
        if found.verdict == "late":
            token = tx.scalar(select(work.leases.c.token).filter_by(id=found.lease_id))
            lease = leases.find(tx, found.vendor_id, found.task.split("/")[1], token, lock=True)
            if lease.task.state != "queued":
                raise CerealsError(
                    f"submission {found.id} came late, and its task is {lease.task.state}; it can "
                    "be accepted only while the task is queued, as after rejecting the other work"
                )
            tally.move(lease.task, "done")
            charges.append(tally, lease.task, found.id, found.vendor_id, lease.charge(found.clicks))
        elif found.verdict != "accepted":
            raise CerealsError(f"submission {found.id} is {found.verdict}, which is final")
        tx.execute(
            update(annotations).filter_by(id=found.id).values(verdict="accepted", trusted=True)
        )


def reject(tx: Connection, annotation_id: int, reason: str, settings: "Settings") -> None:
    """Reverse the charge, and offer the task again with the shapes and the reason."""
    with changing(tx) as tally:
        found = get(tx, annotation_id)
        if found.verdict != "accepted":
            raise CerealsError(
                f"submission {found.id} is {found.verdict}; it is not being paid for"
            )
        _take_back(tally, found, "rejected", reason, settings)


def withdraw(tx: Connection, vendor: str, annotator: str, reason: str, settings: "Settings") -> int:
    """Stop using an annotator's work, which stays paid; offer it afresh, and return how much."""
    with changing(tx) as tally:
        vendor_id = vendors.named(tx, vendor).id
        found = listing(tx, None, vendor_id=vendor_id, annotator=annotator, verdict="accepted")
        for submission in reversed(found):
            _take_back(tally, submission, "withdrawn", reason, settings)
    return len(found)


def _take_back(
    tally: Tally, found: Submission, verdict: str, reason: str, settings: "Settings"
) -> None:
    reason = " ".join(reason.split())
    if not (0 < len(reason) <= MAX_REASON and reason.isprintable()):
        raise UsageError(f"give the vendor a reason, in up to {MAX_REASON} printable characters")
    tx = tally.tx
    task, charge = tasks.get(tx, found.task_id, lock=True), charges.first(tx, found.id)
    assert charge, "accepted work always has its charge"
    tx.execute(update(annotations).filter_by(id=found.id).values(verdict=verdict, reason=reason))
    if verdict == "rejected":
        charges.append(tally, task, found.id, found.vendor_id, charge, sign=-1)
    tally.write()

    # Where the full maximum no longer fits the budget, what the work earned the first time may.
    purse = charges.Purse(settings.price, charges.totals(tx, settings).left)
    for price, clicks in ((task.max_price, task.max_clicks), (charge.amount, charge.paid_clicks)):
        if purse.reserve(replace(task, max_price=price, max_clicks=clicks)):
            rework = found.id if verdict == "rejected" else None
            tally.move(task, "queued", max_price=price, max_clicks=clicks, rework_id=rework)
            break
    else:
        tally.move(task, "withdrawn")
    tally.write()
