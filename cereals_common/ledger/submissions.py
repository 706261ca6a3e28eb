"""Taking in a vendor's work: its labels, its charge and its receipt, in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, select

from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.raster import covered
from cereals_common.geometry.shapes import load_shapes
from cereals_common.ledger import annotations, charges, checks, leases
from cereals_common.ledger.annotations import Drawing
from cereals_common.ledger.counters import changing
from cereals_common.ledger.requests import Request
from cereals_common.ledger.schema import work
from cereals_common.ledger.task import Task
from cereals_common.records import NO_LABEL, Patch
from cereals_common.tasks.refusals import Reason, RefusedError

_EARLIER = select(*work.annotations.c["id", "digest", "created_at"]).where(
    work.annotations.c.lease_id == bindparam("lease")
)


@dataclass(frozen=True)
class Work:
    """What a vendor hands in, with the patches that it gives."""

    drawing: Drawing
    patches: Sequence[Patch]
    annotator: str = ""
    seconds: float | None = None

    @property
    def clicks(self) -> int:
        return sum(patch.clicks for patch in self.patches)


@dataclass(frozen=True)
class Receipt:
    annotation_id: int
    charge: charges.Charge
    created_at: float


def patches_of(task: Task, drawing: Drawing, background: int | None) -> list[Patch]:
    """Label and price each region, refusing gaps unless there is a background to fill them."""
    prelabel = load_shapes(task.prelabel) if task.prelabel else ()
    fill = NO_LABEL if background is None else background
    patches, problems = [], []
    for position, region in enumerate(task.regions):
        shapes = drawing.within(position)
        patches.append(make_patch(task.image, region, shapes, fill, prelabel))
        if background is None and (patches[-1].labels == NO_LABEL).any():
            rows, columns = (~covered(shapes, region)).nonzero()
            if len(rows):
                inside = region.shifted(-task.picture.top, -task.picture.left)
                problems.append(
                    f"region {position} has {len(rows)} unlabelled pixels, the first at "
                    f"x={inside.left + columns[0]}, y={inside.top + rows[0]}"
                )
    if problems:
        message = "cover every pixel of each region, with 'unsure' where need be"
        raise RefusedError(Reason.REGION_UNLABELLED, message, problems)
    return patches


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
        done.patches,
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
        agreement=answer and checks.mark(tx, answer, done.patches[0], tolerance),
    )
    if not lease.is_current:
        return None
    charge = lease.charge(done.clicks)
    with changing(tx, lease.vendor_id) as counters:
        counters.move(task, "done")
        charges.append(counters, task, annotation_id, lease.vendor_id, charge)
    return Receipt(annotation_id, charge, lease.seen_at)
