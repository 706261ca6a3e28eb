"""Taking in a vendor's work: its labels, its charge and its receipt, in one transaction."""

from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from cereals_common.ledger import annotations, charges, checks, leases
from cereals_common.ledger.counters import changing
from cereals_common.ledger.requests import Request
from cereals_common.ledger.schema import work
from cereals_common.records import Labels
from cereals_common.tasks.refusals import Reason, RefusedError
from cereals_common.tasks.regions import Drawing

_EARLIER = select(*work.annotations.c["id", "digest", "created_at"]).where(
    work.annotations.c.lease_id == bindparam("lease")
)


@dataclass(frozen=True)
class Work:
    """What a vendor hands in, with the labels that it gives."""

    labels: Labels
    drawing: Drawing
    annotator: str = ""
    seconds: float | None = None

    @property
    def clicks(self) -> int:
        return round(self.labels.effort.clicks)


@dataclass(frozen=True)
class Receipt:
    annotation_id: int
    charge: charges.Charge
    created_at: float


def submit(
    tx: Connection, request: Request, name: str, token: str, done: Work, tolerance: int
) -> Receipt | None:
    """Accept and charge work, once. On a stale lease, only keep it for review, and return None."""
    request.is_repeat(tx)
    lease = leases.find(tx, request.vendor_id, name, token, lock=True)
    task = lease.task
    if not lease.is_current and (earlier := tx.execute(_EARLIER, {"lease": lease.id}).first()):
        if not (paid := charges.first(tx, earlier.id)):
            return None
        if earlier.digest != request.digest:
            raise RefusedError(Reason.ALREADY_SUBMITTED, "this lease has a different annotation")
        return Receipt(earlier.id, paid, earlier.created_at)

    answer = task.answer_id
    annotation_id = annotations.record(
        tx,
        done.drawing.shapes,
        done.labels.patches,
        scopes=done.drawing.scopes,
        verdict="accepted" if lease.is_current else "late",
        created_at=lease.seen_at,
        task_id=task.id,
        lease_id=lease.id,
        vendor_id=lease.vendor_id,
        annotator=done.annotator,
        seconds=done.seconds,
        digest=request.digest,
        is_check=task.kind == "check",
        agreement=answer and checks.mark(tx, answer, done.labels.patches[0], tolerance),
    )
    if not lease.is_current:
        return None
    charge = lease.charge(done.clicks)
    with changing(tx, lease.vendor_id) as counters:
        counters.move(task, "done")
        charges.append(counters, task, annotation_id, lease.vendor_id, charge)
    return Receipt(annotation_id, charge, lease.seen_at)
