"""Vendors' latest submissions and skips, read once and counted by fault."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, exists, func, select

from cereals_common.ledger.checks import BLANK
from cereals_common.ledger.schema.quality import marks
from cereals_common.ledger.schema.work import annotations, charges, leases, tasks
from cereals_common.ledger.standings import Standing, Worker
from cereals_common.quality.faults import Count, Fault, count

WINDOW = 5000
"""How many of the project's latest submissions, comparisons and skips are read."""
_LAST_TASKS, _LAST_MARKS = 50, 100


class MarkedWork(NamedTuple):
    """A submission, with its row of `marks`."""

    id: int
    vendor_id: int
    annotator: str
    created_at: float
    verdict: str
    trusted: bool
    task_id: int
    kind: str
    capped: bool
    has_check: bool
    classes: int
    unsure: float
    judged: int | None
    wrong: int
    usual: float
    independent: bool
    disputed: bool
    overpriced: bool | None


class Unseen(NamedTuple):
    id: int
    revision: int
    answer_id: int | None
    """Of its task, if that is a check."""


IS_CAPPED = exists().where(
    charges.c.annotation_id == annotations.c.id, charges.c.clicks > charges.c.paid_clicks
)
"""Whether a row of `annotations` took more than its task's maximum price pays for."""
_CHECKS = tasks.alias()
_WORK = (
    select(*annotations.c[MarkedWork._fields[:7]], tasks.c.kind)
    .add_columns(
        IS_CAPPED,
        exists().where(_CHECKS.c.answer_id == annotations.c.id),
        *marks.c[MarkedWork._fields[10:]],
    )
    .select_from(marks.join(annotations).join(tasks))
    .order_by(marks.c.annotation_id.desc())
)


def unseen(tx: Connection) -> list[Unseen]:
    """The recent submissions that are new to the supervisor, or revised since it saw them."""
    newest = tx.scalar(select(func.max(annotations.c.id))) or 0
    query = (
        select(annotations.c.id, annotations.c.revision, tasks.c.answer_id)
        .select_from(annotations.join(tasks).outerjoin(marks))
        .where(annotations.c.id > newest - WINDOW)
        .where(marks.c.revision.is_distinct_from(annotations.c.revision))
    )
    return [Unseen(*row) for row in tx.execute(query.order_by(annotations.c.id))]


def by_worker(tx: Connection, known: Mapping[Worker, Standing]) -> dict[Worker, list[MarkedWork]]:
    """Each vendor's and each annotator's work since it was last reinstated, newest first.

    A suspended or exempt annotator's work is not counted as its vendor's.
    """
    queries = _WORK, _WORK.where(marks.c.judged.is_not(None))
    latest = {MarkedWork(*row) for query in queries for row in tx.execute(query.limit(WINDOW))}
    found, clear = defaultdict(list), Standing()
    for work in sorted(latest, key=lambda each: -each.id):
        vendor, person = (work.vendor_id, ""), (work.vendor_id, work.annotator)
        own = known.get(person, clear)
        if work.created_at > max(own.since, known.get(vendor, clear).since):
            if work.annotator:
                found[person].append(work)
            if not work.annotator or own.state in ("active", "named"):
                found[vendor].append(work)
    return dict(found)


def skips(tx: Connection, known: Mapping[Worker, Standing]) -> dict[Worker, list[float]]:
    """When each vendor last took each task that it skipped, since it was last reinstated."""
    query = (
        select(*leases.c["vendor_id", "task_id", "created_at"])
        .where(leases.c.skip_reason.is_not(None))
        .order_by(leases.c.task_id.desc(), leases.c.id.desc())
    )
    found: defaultdict[Worker, dict[int, float]] = defaultdict(dict)
    for vendor_id, task_id, time in tx.execute(query.limit(WINDOW)):
        if time > known.get((vendor_id, ""), Standing()).since:
            found[vendor_id, ""].setdefault(task_id, time)
    return {worker: [*times.values()] for worker, times in found.items()}


def count_faults(
    work: Sequence[MarkedWork], skipped_at: Collection[float] = ()
) -> dict[Fault, Count]:
    """Count each fault in the latest of someone's work, which is given newest first."""
    last, compared = work[:_LAST_TASKS], [w for w in work if w.judged is not None][:_LAST_MARKS]
    turns = [(time, 1) for time in skipped_at] + [(each.created_at, 0) for each in last]
    outcomes: dict[Fault, Iterable[float]] = {
        Fault.UNSURE: (each.unsure for each in last),
        Fault.SKIPS: (skipped for _, skipped in sorted(turns)[-_LAST_TASKS:]),
        Fault.CAPPED: (each.capped for each in last),
        Fault.OVERPRICED: (each.overpriced for each in compared if each.overpriced is not None),
        Fault.DISPUTED: (each.disputed for each in compared),
    }
    wrong = sum((Count(each.wrong, each.judged or 0, each.usual) for each in compared), Count())
    return {Fault.WRONG: wrong} | {fault: count(fault, some) for fault, some in outcomes.items()}


def validation_or_blank(tx: Connection, vendor_id: int, annotator: str) -> list[int]:
    """The ids of someone's unreviewed submissions that are for validation, or all unsure."""
    query = (
        select(annotations.c.id)
        .filter_by(vendor_id=vendor_id, verdict="accepted", trusted=False, is_check=False)
        .filter_by(**{"annotator": annotator} if annotator else {})
        .select_from(annotations.join(tasks).outerjoin(marks))
        .where((tasks.c.kind == "validation") | (marks.c.unsure > BLANK))
    )
    return [*tx.scalars(query)]


def first_blank_validation(tx: Connection, ids: Sequence[int]) -> list[int]:
    """Those of these submissions that are all unsure, and the first for a validation task."""
    other = annotations.alias()
    earlier = (other.c.task_id == tasks.c.id) & (other.c.id < annotations.c.id)
    query = (
        select(annotations.c.id)
        .filter_by(verdict="accepted", trusted=False)
        .select_from(annotations.join(tasks).join(marks))
        .where(annotations.c.id.in_(ids), tasks.c.kind == "validation", marks.c.unsure > BLANK)
        .where(~exists().where(earlier))
    )
    return [*tx.scalars(query)]


def newest_lease(tx: Connection) -> int:
    """The id of the latest lease, or 0."""
    return tx.scalar(select(func.max(leases.c.id))) or 0


def last_rounds(tx: Connection) -> dict[tuple[int, str], int]:
    """By vendor and type of task, the latest round of which it has recently leased one."""
    keys = leases.c.vendor_id, tasks.c.type
    query = select(*keys, func.max(tasks.c.round_number)).join_from(leases, tasks)
    rows = tx.execute(query.where(leases.c.id > newest_lease(tx) - WINDOW).group_by(*keys))
    return {(vendor_id, type_): number for vendor_id, type_, number in rows}
