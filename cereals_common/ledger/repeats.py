"""Choosing which finished tasks are labelled again, and by whom."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

import numpy as np
from sqlalchemy import Connection, delete, exists, func, select

from cereals_common.ledger import charges, checks, leases, recent, review, rounds, standings, tasks
from cereals_common.ledger.recent import MarkedWork
from cereals_common.ledger.schema import work as tables
from cereals_common.ledger.standings import Standing, Worker
from cereals_common.ledger.task import OPEN, Task
from cereals_common.quality.faults import is_doubtful
from cereals_common.settings import Settings

_NEW_VENDOR, _NEW_ANNOTATOR = 40, 12
"""How many classes of a newcomer's work are marked. A region has two or three."""
_MOST_FROM_ONE_TASK = 15
_AT_A_TIME = 30
"""How many more classes are marked while the checks so far leave a doubt."""
_OWN_WORD = 0.25
"""What a vendor's agreement with itself is worth, where another vendor could have checked it."""
_TASKS_AHEAD = 500
"""With no budget to go by, a campaign is taken to have this many tasks to come, for each vendor."""


@dataclass(frozen=True)
class Rivals:
    """The vendors at work, to whom a task can go in place of the one that has had it."""

    tx: Connection
    last_rounds: Mapping[tuple[int, str], int]
    until: float

    @classmethod
    def read(cls, tx: Connection, settings: Settings) -> "Rivals":
        working = standings.working(tx)
        last = {key: number for key, number in recent.last_rounds(tx).items() if key[0] in working}
        return cls(tx, last, rounds.now(tx) + 60 * settings.quality.wait_minutes)

    def at_work(self, round_number: int, task_type: str | None = None) -> set[int]:
        """The vendors that have taken a task of this round or a later one."""
        return {
            vendor_id
            for (vendor_id, type_), number in self.last_rounds.items()
            if number >= round_number and task_type in (None, type_)
        }

    def keep_from(self, task: Task, round_number: int, authors: Sequence[int]) -> None:
        """Keep a task for those at work since a round who are least often among `authors`."""
        turns = Counter(authors)
        if at_work := self.at_work(round_number, task.type):
            fewest = min(turns[vendor_id] for vendor_id in at_work)
            for vendor_id in (each for each in turns if turns[each] > fewest):
                leases.exclude(self.tx, task.id, vendor_id, self.until)


def lift_exclusions(tx: Connection) -> None:
    """Stop keeping tasks from vendors where the time is up, or nobody is left to take them."""
    exclusions, other = tables.exclusions, tables.exclusions.alias()
    barred = exists().where(
        other.c.task_id == exclusions.c.task_id, other.c.vendor_id == tables.vendors.c.id
    )
    anyone = exists().where(standings.WORKING, ~barred.correlate_except(other))
    tx.execute(
        delete(exclusions).where(
            (exclusions.c.until < rounds.now(tx)) | ~anyone.select_from(tables.vendors)
        )
    )


def publish(
    tx: Connection,
    work: Mapping[Worker, Sequence[MarkedWork]],
    unsettled: Sequence[int],
    settings: Settings,
) -> None:
    """Publish the checks that are due: on `unsettled` submissions, on newcomers, and at random."""
    rivals, number = Rivals.read(tx, settings), rounds.published_count(tx)
    random = np.random.default_rng([settings.seed, recent.newest_lease(tx)])

    def offer(annotation_id: int, known: Sequence[int] = ()) -> None:
        task = tasks.get(tx, review.get(tx, annotation_id).task_id)
        like = known and checks.known_answer_like(tx, task, int(random.choice(known)), random)
        new = like or checks.repeat(task, annotation_id, task.round_number)
        new = replace(new, round_number=max(number, task.round_number))
        for check in tasks.offer(tx, [new], settings):
            if not like:
                rivals.keep_from(check, task.round_number, checks.authors(tx, annotation_id))

    for annotation_id in unsettled:
        states = [check.state for check in checks.set_on(tx, annotation_id)]
        if len(states) < checks.MOST_CHECKS and not set(states) & set(OPEN):
            offer(annotation_id)
    due = _due(tx, work, rivals.at_work(number), settings.tasks.check_share, random)
    for annotation_id, known in islice(due, _room(tx, settings)):
        offer(annotation_id, known)


def _due(
    tx: Connection,
    work: Mapping[Worker, Sequence[MarkedWork]],
    at_work: set[int],
    share: float,
    random: np.random.Generator,
) -> Iterator[tuple[int, Sequence[int]]]:
    """Yield the submissions to check, with any known answers to use in place of a repeat."""
    known, working = standings.read(tx), standings.working(tx)
    on = select(tables.tasks.c.answer_id).where(tables.tasks.c.answer_id.is_not(None))
    open_checks = [*tx.scalars(on.where(tables.tasks.c.state.in_(OPEN)))]
    chosen, answers = set(open_checks), checks.answers(tx)
    for (vendor_id, annotator), own in sorted(work.items(), key=lambda each: not each[0][1]):
        states = {known.get((vendor_id, name), Standing()).state for name in ("", annotator)}
        if vendor_id not in working or states & {"suspended", "exempt"}:
            continue
        alone = not at_work - {vendor_id}
        lacking = _lacking(own, _NEW_ANNOTATOR if annotator else _NEW_VENDOR, chosen, alone)
        # Only a known answer shows up a lone vendor that always makes the same mistake.
        instead = answers if alone and not annotator else []
        lacking -= 2 * sum(map(set(instead).__contains__, open_checks))
        # Validation tasks are large, so they are taken last.
        for each in sorted(filter(_can_repeat, own), key=lambda each: each.kind == "validation"):
            if lacking > 0 and each.id not in chosen:
                lacking -= min(each.classes, _MOST_FROM_ONE_TASK)
                chosen.add(each.id)
                yield each.id, instead
        if not annotator:
            yield from ((id_, ()) for id_ in _sample(own, chosen, share, random))


def _lacking(
    own: Sequence[MarkedWork], wanted: int, pending: Collection[int], alone: bool
) -> float:
    """How many more classes of someone's work should be marked, beyond the `pending` ones."""
    marked = sum(
        min(each.judged or 0, _MOST_FROM_ONE_TASK) * (1 if each.independent or alone else _OWN_WORD)
        for each in own
    )
    doubtful = is_doubtful(recent.count_faults(own))
    coming = sum(min(each.classes, _MOST_FROM_ONE_TASK) for each in own if each.id in pending)
    return max(wanted - marked, _AT_A_TIME if doubtful else 0) - coming


def _sample(
    own: Sequence[MarkedWork], chosen: Collection[int], share: float, random: np.random.Generator
) -> Iterator[int]:
    """Yield `share` of the submissions since a vendor's last check, a random distance apart."""
    unchecked = takewhile(lambda w: not (w.has_check or w.judged or w.id in chosen), own)
    ids = [each.id for each in unchecked if _can_repeat(each)][::-1]
    reach = math.ceil(2 / share) - 1
    while len(ids) >= reach:
        at = random.integers(reach)
        yield ids[at]
        ids = ids[at + 1 :]


def _can_repeat(work: MarkedWork) -> bool:
    plain = work.verdict == "accepted" and work.kind != "check" and not work.trusted
    return plain and work.classes > 0 and not work.has_check


def _room(tx: Connection, settings: Settings) -> int:
    """How many more checks `quality.max_check_share` allows."""
    counted = select(func.count()).where(tables.tasks.c.answer_id.is_not(None))
    checks_so_far = tx.execute(counted).scalar_one()
    done, totals = tasks.counts(tx)["done"], charges.totals(tx, settings)
    in_all: float = done + _TASKS_AHEAD * len(standings.working(tx))
    if totals.total and totals.left and (paid := totals.total.amount - totals.left.amount):
        in_all = min(in_all, done * float(totals.total.amount / paid))
    share = max(settings.quality.max_check_share, settings.tasks.check_share)
    return max(0, int(share * in_all) - checks_so_far)
