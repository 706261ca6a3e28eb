"""Looking over vendors' work and imports: accepting, rejecting and withdrawing, and undoing."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any
from unicodedata import category

from sqlalchemy import Connection, case, func, select, update

from cereals_common.errors import CerealsError, NotFoundError, UsageError
from cereals_common.ledger import budget, charges, checks, imports, leases, pool, standings, tasks
from cereals_common.ledger.annotations import effort as stored_effort
from cereals_common.ledger.counters import Counters, changing
from cereals_common.ledger.schema import work
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.quality import marks
from cereals_common.ledger.schema.work import annotations
from cereals_common.ledger.task import Task

if TYPE_CHECKING:
    from cereals_common.settings import Settings

MAX_REASON = 500
_TAKEN_FROM = {False: ("accepted",), True: ("accepted", "withdrawn")}
"""The verdicts from which work can be withdrawn (False) or rejected (True)."""


@dataclass(frozen=True)
class Submission:
    """A vendor's annotation or an import, without its shapes.

    An import has no task, vendor or lease, so their names are empty and their ids 0. Its annotator
    is its file.
    """

    task: str
    vendor: str
    path: str
    """Of its image, or of a sheet's first, within the source."""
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

    @property
    def status(self) -> str:
        """The verdict as the owner sees it: "accepted" only once a reviewer has accepted it."""
        return "unreviewed" if self.verdict == "accepted" and not self.trusted else self.verdict

    @property
    def imported(self) -> bool:
        return not self.task_id


@dataclass(frozen=True)
class Requeued:
    """What became of the tasks of rejected or withdrawn work; `str` says it in sentences."""

    verdict: str
    submissions: int
    queued: int
    unaffordable: int
    reopened: int = 0
    imports: int = 0

    def __str__(self) -> str:
        parts = {
            "Tasks offered again": self.queued,
            "Tasks not offered again, as the budget has no room": self.unaffordable,
            "Imports no longer used, whose pixels can be bought again": self.imports,
            "Skipped tasks reopened": self.reopened,
        }
        said = (f" {words}: {count}." for words, count in parts.items() if count)
        return f"Submissions {self.verdict}: {self.submissions}.{''.join(said)}"


@dataclass(frozen=True)
class Skip:
    task: str
    image_id: int
    vendor: str
    reason: str
    path: str


_TASK = "tasks/" + work.tasks.c.name
_TASK_ID = func.coalesce(annotations.c.task_id, 0)
_OF_IMPORTS_TOO = {
    "task": func.coalesce(_TASK, ""),
    "vendor": func.coalesce(work.vendors.c.name, ""),
    "path": images.c.path,
    "task_id": _TASK_ID,
    "vendor_id": func.coalesce(annotations.c.vendor_id, 0),
    "lease_id": func.coalesce(annotations.c.lease_id, 0),
    "trusted": case((_TASK_ID == 0, annotations.c.reviewed), else_=annotations.c.trusted),
}
_COLUMNS = {**annotations.c, **_OF_IMPORTS_TOO}
# Outer joins and a test that no index serves, so that the planner walks the annotations from the
# newest and stops at the limit.
_SUBMISSIONS = (
    select(*(_COLUMNS[field.name] for field in fields(Submission)))
    .outerjoin_from(annotations, work.tasks)
    .outerjoin(images, images.c.id == annotations.c.image_id)
    .outerjoin(work.vendors, work.vendors.c.id == annotations.c.vendor_id)
    .order_by(annotations.c.id.desc())
)


def listing(
    tx: Connection,
    limit: int | None,
    before_id: int | None = None,
    disputed: bool = False,
    imported: bool | None = False,
    **equal: Any,
) -> list[Submission]:
    """List submissions, newest first, whose fields match `equal`; None matches anything.

    With `disputed`, only those that differ from another labelling, with no majority either way.
    `imported` chooses imports in place of vendors' work or, if None, as well.
    """
    columns = {**annotations.c, "trusted": _COLUMNS["trusted"]}
    query = _SUBMISSIONS.where(
        *(columns[name] == value for name, value in equal.items() if value is not None)
    )
    if imported is not None:
        query = query.where(annotations.c.task_id.is_(None) if imported else _TASK_ID > 0)
    if disputed:
        compared = select(marks.c.annotation_id).where(marks.c.judged.is_not(None))
        query = query.where(annotations.c.id.in_(compared.where(marks.c.disputed)))
    if before_id:
        query = query.where(annotations.c.id < before_id)
    return [Submission(*row) for row in tx.execute(query.limit(limit))]


def get(tx: Connection, annotation_id: int) -> Submission:
    if not (
        0 < annotation_id < 2**31 and (found := listing(tx, 1, imported=None, id=annotation_id))
    ):
        raise NotFoundError(f"there is no submission {annotation_id}")
    return found[0]


def by_id(tx: Connection, ids: Iterable[int]) -> dict[int, Submission]:
    """Read submissions and imports by their ids."""
    queries = (_SUBMISSIONS.where(annotations.c.id.in_(some)) for some in pool.batches(ids))
    return {row.id: Submission(*row) for query in queries for row in tx.execute(query)}


def skips(tx: Connection, limit: int) -> list[Skip]:
    """Why tasks were skipped, the newest tasks first."""
    query = (
        select(_TASK, work.tasks.c.image_id, work.vendors.c.name, work.leases.c.skip_reason)
        .add_columns(images.c.path)
        .select_from(work.leases.outerjoin(work.tasks).outerjoin(work.vendors).outerjoin(images))
        .where(work.leases.c.skip_reason.is_not(None))
        .order_by(work.leases.c.task_id.desc(), work.leases.c.id.desc())
    )
    return [Skip(*row) for row in tx.execute(query.limit(limit))]


def can_accept(tx: Connection, found: Submission) -> bool:
    """Whether `accept` would change anything: the work is unreviewed, or late for a queued task."""
    if found.verdict == "late":
        return tasks.get(tx, found.task_id).state == "queued"
    return found.status == "unreviewed"


def accept(tx: Connection, annotation_id: int, settings: "Settings") -> None:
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
            _pay(counters, lease.task, found, lease.charge(stored_effort(tx, found.id)))
        elif found.verdict != "accepted":
            raise CerealsError(
                f"submission {found.id} is {found.verdict}; `cereals review undo` takes that back"
            )
        _set(tx, found, settings, verdict="accepted", **_vouched(found, True))


def reject(tx: Connection, ids: Iterable[int], reason: str, settings: "Settings") -> Requeued:
    """Reverse the charges of submissions, and offer their tasks again as rework.

    A rejected import is no longer used, and its pixels can be selected again.
    """
    return _take_back(tx, ids, "rejected", reason, settings)


def withdraw(tx: Connection, ids: Iterable[int], reason: str, settings: "Settings") -> Requeued:
    """Stop using submissions, which stay paid, and offer their tasks afresh."""
    return _take_back(tx, ids, "withdrawn", reason, settings)


def withdraw_all(
    tx: Connection,
    vendor_id: int,
    annotator: str | None,
    reason: str,
    settings: "Settings",
    unpaid: bool = False,
) -> Requeued:
    """Withdraw, or if `unpaid` reject, all the unreviewed work of a vendor or of one annotator.

    For a vendor, the tasks that its skips closed are reopened too.
    """
    standings.require_annotator(tx, vendor_id, annotator)
    with changing(tx):
        theirs = listing(tx, None, vendor_id=vendor_id, annotator=annotator, trusted=False)
        ids = [each.id for each in theirs if each.verdict in _TAKEN_FROM[unpaid]]
        done = _take_back(tx, ids, "rejected" if unpaid else "withdrawn", reason, settings)
        return replace(done, reopened=0 if annotator else tasks.reopen(tx, vendor_id))


def undo(tx: Connection, annotation_id: int, settings: "Settings") -> Submission:
    """Take back the last verdict on a submission, and return it as it then stands.

    Rejected or withdrawn work is used again, and paid, unless its task has gone to someone else.
    """
    with changing(tx) as counters:
        found = get(tx, annotation_id)
        if found.status == "accepted":
            _set(tx, found, settings, **_vouched(found, False))
        elif found.imported and found.verdict == "rejected":
            if not imports.reclaim(tx, found.id):
                raise CerealsError(
                    f"it is too late to restore import {found.id}: its image has since been "
                    "given out, imported again or erased"
                )
            _set(tx, found, settings, verdict="accepted", reason="")
        elif found.verdict in ("rejected", "withdrawn") and not found.imported:
            task = tasks.get(tx, found.task_id, lock=True)
            if not checks.labelled(tx, found.id):
                raise CerealsError(f"submission {found.id} cannot be restored: its image is erased")
            if task.state in ("leased", "done") or _bought_again(tx, task):
                raise CerealsError(
                    f"it is too late to restore submission {found.id}: its task has been given "
                    "out again"
                )
            owed = charges.first(tx, found.id) if found.verdict == "rejected" else None
            _pay(counters, task, found, owed)
            _set(tx, found, settings, verdict="accepted", reason="")
        else:
            raise CerealsError(f"submission {found.id} is {found.status}: there is nothing to undo")
    return get(tx, annotation_id)


def checked_reason(reason: str) -> str:
    """A reason on one line, refusing one that is empty, too long or has control characters."""
    reason = " ".join(reason.split())
    if not 0 < len(reason) <= MAX_REASON or any(category(c) in ("Cc", "Cs") for c in reason):
        raise UsageError(f"give a reason, in up to {MAX_REASON} characters of text")
    return reason


def _take_back(
    tx: Connection, ids: Iterable[int], verdict: str, reason: str, settings: "Settings"
) -> Requeued:
    reason, ids, rejecting = checked_reason(reason), sorted(set(ids)), verdict == "rejected"
    queued = unaffordable = dropped = 0
    with changing(tx) as counters:
        for found in (get(tx, each) for each in ids):
            if found.imported and found.verdict == "accepted":
                _set(tx, found, settings, verdict=verdict, reason=reason)
                _withdraw_checks(counters, found.id)
                dropped += 1
                continue
            charge = charges.first(tx, found.id)
            if found.verdict not in _TAKEN_FROM[rejecting] or not charge:
                raise CerealsError(f"submission {found.id} is {found.status}, and stays so")
            task = tasks.get(tx, found.task_id, lock=True)
            _set(tx, found, settings, verdict=verdict, reason=reason)
            if rejecting:
                charges.append(counters, task, found.id, found.vendor_id, charge, sign=-1)
            if found.verdict == "withdrawn":  # its task was offered again then
                continue
            if found.is_check:
                counters.move(task, "withdrawn")
            elif tasks.requeue(counters, task, settings, found.id if rejecting else None):
                queued += 1
            else:
                unaffordable += 1
            _withdraw_checks(counters, found.id)
    return Requeued(verdict, len(ids), queued, unaffordable, imports=dropped)


def _withdraw_checks(counters: Counters, annotation_id: int) -> None:
    for check in checks.set_on(counters.tx, annotation_id):
        if (check := tasks.get(counters.tx, check.id, lock=True)).state in ("held", "queued"):
            counters.move(check, "withdrawn")


def _vouched(found: Submission, value: bool) -> dict[str, bool]:
    """The column that records a reviewer's acceptance; an import is trusted from the start."""
    return {"reviewed" if found.imported else "trusted": value}


def _set(tx: Connection, found: Submission, settings: "Settings", **values: Any) -> None:
    """Change a submission's verdict, and with it the marks that rest on it."""
    tx.execute(update(annotations).filter_by(id=found.id).values(values))
    answer_id = None if found.imported else tasks.get(tx, found.task_id).answer_id
    only = [found.id] if answer_id else None
    checks.mark(tx, answer_id or found.id, settings.tasks.check_tolerance, only)


def _pay(counters: Counters, task: Task, found: Submission, charge: charges.Charge | None) -> None:
    """Finish a task with a submission, paying any charge if the budget has room."""
    if charge:
        counters.write()
        budget.require_room(counters.tx, task, charge)
        charges.append(counters, task, found.id, found.vendor_id, charge)
    counters.move(task, "done", rework_id=None)


def _bought_again(tx: Connection, task: Task) -> bool:
    """Whether a task that gave its pixels back has since lost some of them to another."""
    if task.state != "withdrawn" or task.kind == "check":
        return False
    others = tasks.bought(tx, [task.image.id]).get(task.image.id, ())
    return any(own.overlap(other) for own in task.footprint for other in others)
