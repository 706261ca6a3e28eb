"""Taking in a vendor's work: its labels, its charge and its receipt, in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select, update

from cereals_common.ledger import annotations, charges, classes, labels, leases, standings, tasks
from cereals_common.ledger.counters import changing
from cereals_common.ledger.requests import Request
from cereals_common.ledger.schema import work
from cereals_common.records import Candidate, Labels, Patch
from cereals_common.tasks.refusals import Reason, RefusedError
from cereals_common.tasks.regions import Drawing

_REVISION_SECONDS = 24 * 3600
_EARLIER = select(
    *work.annotations.c["id", "digest", "created_at", "verdict", "trusted"],
    *work.annotations.c["answer_count", "revision"],
).where(work.annotations.c.lease_id == bindparam("lease"))


@dataclass(frozen=True)
class Work:
    """What a vendor hands in, with the labels that it gives."""

    labels: Labels
    drawing: Drawing = Drawing(())  # noqa: RUF009
    rest: tuple[Candidate, ...] = ()
    """The questions that were left out."""
    revision: int = 0
    annotator: str = ""
    seconds: float | None = None


@dataclass(frozen=True)
class Receipt:
    annotation_id: int
    charge: charges.Charge
    created_at: float


def submit(tx: Connection, request: Request, name: str, token: str, done: Work) -> Receipt | None:
    """Accept and charge work, once. On a stale lease, only keep it for review, and return None."""
    request.is_repeat(tx)
    lease = leases.find(tx, request.vendor_id, name, token, lock=True)
    task = lease.task
    if not lease.is_current and (earlier := tx.execute(_EARLIER, {"lease": lease.id}).first()):
        if not (paid := charges.first(tx, earlier.id)):
            return None
        if done.revision > earlier.revision:
            _revise(tx, lease, earlier, done, request.digest)
        elif done.revision == earlier.revision and earlier.digest != request.digest:
            raise RefusedError(Reason.ALREADY_SUBMITTED, "this lease has a different annotation")
        return Receipt(earlier.id, paid, earlier.created_at)

    if done.annotator and lease.is_current:
        standings.refuse_suspended(tx, lease.vendor_id, done.annotator)
    effort = done.labels.effort
    charge = lease.charge(effort)
    annotation_id = annotations.record(
        tx,
        done.drawing.shapes,
        _as_paid(done.labels.patches, charge),
        image_id=task.image.id,
        clicks=charge.clicks,
        shape_count=round(effort.shapes),
        answer_count=len(done.labels.answers),
        class_count=classes.known_to(tx, lease.vendor_id, lease.created_at, done.labels),
        revision=done.revision,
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
    )
    if done.labels.answers:
        annotations.write_answers(tx, annotation_id, done.labels.answers)
    if not lease.is_current:
        return None
    with changing(tx, lease.vendor_id) as counters:
        counters.move(task, "done")
        charges.append(counters, task, annotation_id, lease.vendor_id, charge)
        if done.rest:
            tasks.queue_rest(counters, task, done.rest)
    return Receipt(annotation_id, charge, lease.seen_at)


def can_revise(tx: Connection, lease: leases.Lease) -> bool:
    """Whether a lease's answers are in, and may still be corrected."""
    earlier = tx.execute(_EARLIER, {"lease": lease.id}).first()
    return bool(
        earlier
        and earlier.answer_count
        and earlier.verdict == "accepted"
        and not earlier.trusted
        and lease.seen_at < earlier.created_at + _REVISION_SECONDS
    )


def _revise(
    tx: Connection, lease: leases.Lease, earlier: Row[Any], done: Work, digest: bytes
) -> None:
    """Replace the classes of a sheet's stored answers."""
    standings.refuse_suspended(tx, lease.vendor_id, done.annotator)
    if not can_revise(tx, lease):
        message = "the sheet was reviewed, or submitted over a day ago, so its answers are final"
        raise RefusedError(Reason.ALREADY_SUBMITTED, message)
    stored = labels.answers(tx, [earlier.id], usable_only=False)
    before, now = ([(a.image.id, a.y, a.x) for a in some] for some in (stored, done.labels.answers))
    if before != now:
        message = "a revision must answer the same questions as the first submission"
        raise RefusedError(Reason.BAD_REQUEST, message)
    annotations.write_answers(tx, earlier.id, done.labels.answers)
    revised = update(work.annotations).values(revision=done.revision, digest=digest)
    tx.execute(revised.filter_by(id=earlier.id))


def _as_paid(patches: Sequence[Patch], charge: charges.Charge) -> Sequence[Patch]:
    """Strip capped work of its vertices and unpaid clicks, so that it steers no later round."""
    if charge.paid_clicks == charge.clicks:
        return patches
    return [
        replace(patch, clicks=patch.clicks * charge.paid_clicks // charge.clicks, vertices_xy=None)
        for patch in patches
    ]
