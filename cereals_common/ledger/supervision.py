"""Watching over vendors with no help from the owner: marking checks, and acting on the marks."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, select

from cereals_common.ledger import checks, recent, repeats, review, standings, tasks, vendors
from cereals_common.ledger.counters import changing
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.recent import MarkedWork
from cereals_common.ledger.schema.work import annotations
from cereals_common.ledger.standings import Standing, Worker
from cereals_common.quality import faults
from cereals_common.quality.faults import Count, Counts, Fault, FoundFault
from cereals_common.settings import Settings

log = logging.getLogger(__name__)
_BUSY_REST_SECONDS, _LONGEST_REST_SECONDS = 3, 30
_SUSPENDED = "Withdrawn while the project looks at this work."


@dataclass
class Supervisor:
    """Runs `supervise` when tasks have moved, so that it may be called as often as one likes."""

    ledger: Ledger
    settings: Settings
    _seen: object = field(default=None, init=False)
    _ran_at: float = field(default=-math.inf, init=False)

    def run(self) -> None:
        with self.ledger.read() as tx:
            counts, rested = tasks.counts(tx), time.monotonic() - self._ran_at
            state = counts, recent.newest_lease(tx)
        # With much work to read, a run holds SQLite's write lock for tens of milliseconds.
        least = _BUSY_REST_SECONDS if counts["done"] > recent.WINDOW // 2 else 0
        if rested >= (least if state != self._seen else _LONGEST_REST_SECONDS):
            with self.ledger.begin() as tx:
                supervise(tx, self.settings)
            self._seen, self._ran_at = state, time.monotonic()


def supervise(tx: Connection, settings: Settings) -> None:
    """Mark new work, name and suspend those who fail, and publish the checks that are due."""
    with changing(tx):
        new = recent.unseen(tx)
        checks.summarise(tx, {each.id: each.revision for each in new})
        unsettled = _mark(tx, new, settings)
        work = recent.by_worker(tx, standings.read(tx))
        if _update_standings(tx, work, settings):
            work = recent.by_worker(tx, standings.read(tx))
        _replace_blank_validation(tx, [row.id for row in new], settings)
        repeats.lift_exclusions(tx)
        if settings.tasks.check_share:
            repeats.publish(tx, work, unsettled, settings)


def suspend(
    tx: Connection, vendor_id: int, annotator: str, reason: str, settings: Settings
) -> None:
    """Stop a vendor's or an annotator's work until `standings.reinstate`.

    A vendor's leases end, and the tasks that it closed are reopened. Validation labels and blank
    work are withdrawn and offered afresh. All else waits for the owner.
    """
    standings.require_annotator(tx, vendor_id, annotator)
    with changing(tx):
        standings.record(tx, (vendor_id, annotator), "suspended", review.checked_reason(reason))
        if not annotator:
            vendors.end_leases(tx, vendor_id)
            tasks.reopen(tx, vendor_id)
        spoilt = recent.validation_or_blank(tx, vendor_id, annotator)
        review.withdraw(tx, spoilt, _SUSPENDED, settings)


def _mark(tx: Connection, new: Sequence[recent.Unseen], settings: Settings) -> list[int]:
    """Mark new checks, and withdraw work that they outvote.

    Returns the ids of the submissions that need another labelling to be judged.
    """
    by_answer, unsettled = defaultdict(list), []
    for annotation_id, revision, answer_id in new:
        if answer_id or revision:
            by_answer[answer_id or annotation_id].append(annotation_id)
    for answer_id, ids in by_answer.items():
        found = checks.mark(tx, answer_id, settings.tasks.check_tolerance, ids)
        answer = tx.execute(select(*annotations.c["verdict", "trusted"]).filter_by(id=answer_id))
        if not found or answer.one() != ("accepted", False):
            continue
        own = found.get(answer_id)
        if own and own.mark and own.mark.is_bad:
            _buy_again(
                tx, answer_id, "Others who labelled this task agree on other labels.", settings
            )
        elif any(each.disputed for each in found.values()) or not any(
            each.mark for each in found.values()
        ):
            unsettled.append(answer_id)
    return unsettled


def _update_standings(
    tx: Connection, work: Mapping[Worker, Sequence[MarkedWork]], settings: Settings
) -> bool:
    """Name, clear or suspend each vendor and annotator; returns whether any was suspended."""
    known = defaultdict(Standing, standings.read(tx))
    working, skips = standings.working(tx), recent.skips(tx, known)
    counts = {
        worker: recent.count_faults(work.get(worker, ()), skips.get(worker, ()))
        for worker in {*work, *skips}
        if worker[0] in working and known[worker].state != "suspended"
    }
    staff = Counter(vendor_id for vendor_id, annotator in work if annotator)
    stopped: Counter[int] = Counter()  # vendors of which someone was suspended just now
    # Annotators come first, so that one of them does not bring down a whole vendor.
    for worker in sorted(counts, key=lambda each: (not each[1], each)):
        vendor_id, annotator = worker
        exempt = "exempt" in (known[worker].state, known[vendor_id, ""].state)
        if (
            exempt
            or (annotator and staff[vendor_id] == 1)
            or (not annotator and stopped[vendor_id])
        ):
            continue
        peers = [c for w, c in counts.items() if w != worker and bool(w[1]) == bool(annotator)]
        finding = faults.assess(counts[worker], _total(peers))
        if _apply(tx, worker, known[worker], finding, settings):
            stopped[vendor_id] += 1
            if faults.is_worthless(counts[worker][Fault.WRONG]):
                _withdraw_unconfirmed(tx, work[worker], settings)
    barred = Counter(w[0] for w, s in standings.read(tx).items() if w[1] and s.state == "suspended")
    for vendor_id in +stopped:
        if 2 * barred[vendor_id] > staff[vendor_id] and vendor_id in standings.working(tx):
            reason = f"{barred[vendor_id]} of its {staff[vendor_id]} annotators are suspended"
            _apply(tx, (vendor_id, ""), Standing(), FoundFault(reason, suspend=True), settings)
    return bool(+stopped)


def _apply(
    tx: Connection, worker: Worker, before: Standing, finding: FoundFault | None, settings: Settings
) -> bool:
    """Record a finding, or that there is none, and return whether it suspends the worker."""
    if finding and finding.suspend and settings.quality.suspend:
        suspend(tx, *worker, finding.reason, settings)
        log.warning("%s", standings.concerns(tx, worker)[0])
        return True
    if (reason := finding.reason if finding else "") != before.reason:
        standings.record(tx, worker, "named" if finding else "active", reason)
    return False


def _withdraw_unconfirmed(tx: Connection, work: Sequence[MarkedWork], settings: Settings) -> None:
    """Withdraw those of these submissions that neither a check nor a reviewer has found right."""
    ids = [
        each.id for each in work if each.kind != "check" and not (each.judged and not each.wrong)
    ]
    in_use = [each for each in ids if review.get(tx, each).status == "unreviewed"]
    review.withdraw(tx, in_use, _SUSPENDED, settings)


def _total(counts: Sequence[Counts]) -> Counts:
    return {fault: sum((each[fault] for each in counts), Count()) for fault in Fault}


def _replace_blank_validation(tx: Connection, ids: Sequence[int], settings: Settings) -> None:
    """Offer once more each validation task that has just come back all unsure."""
    for annotation_id in recent.first_blank_validation(tx, ids):
        _buy_again(tx, annotation_id, "All of it is unsure, so another will try.", settings)


def _buy_again(tx: Connection, annotation_id: int, reason: str, settings: Settings) -> None:
    """Withdraw a submission, and keep its task for another vendor if there is one."""
    review.withdraw(tx, [annotation_id], reason, settings)
    found = review.get(tx, annotation_id)
    task = tasks.get(tx, found.task_id)
    repeats.Rivals.read(tx, settings).keep_from(task, task.round_number, [found.vendor_id])
