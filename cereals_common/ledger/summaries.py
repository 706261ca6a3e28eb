"""Work summed by round, by vendor and by annotator, at a cost that does not grow with the tasks."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from operator import add

import numpy as np
from sqlalchemy import ColumnElement, Connection, case, func, select

from cereals_common.geometry.segments import SIZES, errors_by_size
from cereals_common.ledger import checks, labels
from cereals_common.ledger.recent import IS_CAPPED
from cereals_common.ledger.schema.work import STATES, annotations, tallies, tasks, vendors
from cereals_common.quality.marking import found_near

RECENT = 20_000
"""How many of the latest annotations are read."""
_MOST_CHECKS, _MOST_CHECK_PIXELS = 20, 1 << 19


@dataclass(frozen=True)
class RoundSums:
    tasks: int = 0
    held: int = 0
    done: int = 0
    clicks: int = 0
    spent: Decimal = Decimal(0)


@dataclass(frozen=True)
class WorkRecord:
    """How an annotator, or a whole vendor, has worked. Checks count from the project's start."""

    vendor: str
    annotator: str = ""
    submissions: int = 0
    rejected: int = 0
    clicks: int = 0
    seconds: float = 0
    timed_clicks: int = 0
    """The clicks of the submissions that said how long they took."""
    capped: int = 0
    """Submissions that took more than their task's maximum price pays for."""
    checks: int = 0
    agreed: float = 0
    """The sum of the checks' agreement."""

    @property
    def agreement(self) -> float | None:
        return self.agreed / self.checks if self.checks else None


@dataclass(frozen=True)
class SizeErrors:
    checks: int
    wrong: dict[float, float | None]
    """The share of pixels missed, by the upper end of each band of a segment's share of its region.
    None for a band that no check has."""


def by_round(tx: Connection, currency: str) -> dict[int, RoundSums]:
    counts = reduce(add, tallies.c[STATES]), *tallies.c["held", "done", "clicks"]
    spent = func.sum(tallies.c.spent).filter(tallies.c.currency == currency)
    query = select(tallies.c.round_number, spent, *(func.sum(each) for each in counts))
    return {
        number: RoundSums(int(tasks), int(held), int(done), int(clicks), paid or Decimal(0))
        for number, paid, tasks, held, done, clicks in tx.execute(query.group_by("round_number"))
    }


def by_annotator(tx: Connection) -> list[WorkRecord]:
    """Sum the work of each annotator who has recent work or any check, by vendor and name."""
    # The limit keeps the planner on the primary key, off the vendors' indexes.
    recent = (
        select(*annotations.c["vendor_id", "annotator", "verdict", "clicks", "seconds"])
        .add_columns(IS_CAPPED.label("capped"))
        .where(_is_recent(tx))
        .order_by(annotations.c.id.desc())
        .limit(RECENT)
        .subquery()
    )
    who = vendors.c.name, recent.c.annotator
    query = select(
        *who,
        func.count(),
        func.count().filter(recent.c.verdict == "rejected"),
        func.sum(recent.c.clicks),
        func.coalesce(func.sum(recent.c.seconds), 0),
        func.sum(case((recent.c.seconds > 0, recent.c.clicks), else_=0)),
        func.count().filter(recent.c.capped),
    ).join_from(recent, vendors, vendors.c.id == recent.c.vendor_id)
    rows = tx.execute(query.group_by(*who))
    found = {
        (vendor, name): WorkRecord(
            vendor, name, count, rejected, int(clicks), seconds, int(timed), capped
        )
        for vendor, name, count, rejected, clicks, seconds, timed, capped in rows
    }
    for marks in checks.quality(tx):
        if marks.annotator is not None:
            key, agreed = (marks.vendor, marks.annotator), marks.checks * marks.agreement
            found[key] = replace(
                found.get(key, WorkRecord(*key)), checks=marks.checks, agreed=agreed
            )
    return [found[key] for key in sorted(found)]


def of_vendor(vendor: str, annotators: list[WorkRecord]) -> WorkRecord:
    """Add up the records of one vendor's annotators."""
    own = [[*vars(record).values()][2:] for record in annotators if record.vendor == vendor]
    return WorkRecord(vendor, "", *map(sum, zip(*own, strict=True)))


def by_segment_size(
    tx: Connection, vendor_id: int, annotator: str | None, tolerance: int
) -> SizeErrors:
    """Measure the errors in a vendor's or an annotator's latest checks, by the segments' size."""
    query = (
        select(*annotations.c["id", "task_id", "pixels"])
        .filter_by(vendor_id=vendor_id, **({} if annotator is None else {"annotator": annotator}))
        .where(_is_recent(tx), annotations.c.agreement.is_not(None), annotations.c.is_check)
    )
    latest = tx.execute(query.order_by(annotations.c.id.desc()).limit(_MOST_CHECKS)).all()
    sums, count, room = np.zeros((2, len(SIZES)), np.int64), 0, _MOST_CHECK_PIXELS
    for annotation_id, task_id, pixels in latest:
        if pixels <= room:
            answer_id = tx.execute(select(tasks.c.answer_id).filter_by(id=task_id)).scalar_one()
            drawn = [*labels.patches(tx, [annotation_id], outdated=True)]
            known = checks.labels_at([*labels.patches(tx, [answer_id])], drawn)
            for patch, truth in zip(drawn, known, strict=True):
                sums += errors_by_size(truth, ~found_near(truth, patch.labels, tolerance))
            count, room = count + 1, room - pixels
    shares = [wrong / judged if judged else None for judged, wrong in sums.T.tolist()]
    return SizeErrors(count, dict(zip(SIZES, shares, strict=True)))


def _is_recent(tx: Connection) -> ColumnElement[bool]:
    return annotations.c.id > (tx.scalar(select(func.max(annotations.c.id))) or 0) - RECENT
