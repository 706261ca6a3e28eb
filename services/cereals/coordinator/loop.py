"""Round after round: when to start one, what to wait for, and what to do about a failure."""

import logging
import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from sqlalchemy import Connection

from cereals import metrics
from cereals.coordinator import upkeep
from cereals.coordinator.steps import INDEX_SECONDS, Steps
from cereals_common.errors import CerealsError, CrashError, NotFoundError, UnavailableError
from cereals_common.ledger import (
    activity,
    budget,
    charges,
    classes,
    pool,
    rounds,
    standings,
    steering,
    tasks,
)
from cereals_common.ledger.rounds import Round
from cereals_common.ledger.supervision import Supervisor
from cereals_common.project import Project
from cereals_common.round import Ending

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 60
_MOST_CRASHES = 3
_FILES_PER_RESCAN = 100_000
_NEXT_ROUND_TAKES = 1.5
"""Times as long as the last one, since it has more labels."""


class _Interrupted(Exception):
    """The project was paused, or the coordinator told to stop, between two stages of a round."""


def report(project: Project, doing: str, done: int = 0, total: int = 0) -> None:
    """Record what the coordinator is doing, for `status` and the console."""
    with suppress(UnavailableError), project.ledger.begin() as tx:
        activity.report(tx, doing, done, total)


@dataclass
class Coordinator:
    """Runs a project's rounds and watches its vendors, until `stop` is set."""

    project: Project
    steps: Steps
    stop: threading.Event
    _rescan_at: float = field(default=0, init=False)
    _idle: tuple[object, Ending] | None = field(default=None, init=False)
    """How things stood when a round last had nothing to publish, and why it had not."""
    _said: str = field(default="", init=False)
    _most_questions: int | None = field(default=None, init=False)
    _index_seconds: float = field(default=INDEX_SECONDS, init=False)

    def run(
        self, rounds_to_do: int | None = None, *, patient: bool = False, forever: bool = False
    ) -> str:
        """Work until told to stop, or until there is no more to do; returns which.

        A dependency that is down is waited for, and lost maps or models are remade once. A
        `patient` coordinator tries again after any failure but a round's third crash, and waits
        for new images when the pool is exhausted. `forever`, it also waits for a larger budget.
        """
        threading.Thread(target=self._beat, daemon=True).start()
        last, retry_seconds, remade, crashes = None, 1, False, 0
        adopted = False
        while not self.stop.is_set():
            try:
                if not adopted:
                    with self.project.ledger.begin() as tx:
                        budget.adopt(tx, self.project.settings)
                    adopted = True
                if last is None and rounds_to_do is not None:
                    with self.project.ledger.read() as tx:
                        last = rounds.published_count(tx) + rounds_to_do
                with self.project.ledger.exclusive("coordinator"):
                    end, wait = self._act(last, patient, forever)
                if end:
                    return end
                if wait:  # not after any step, since a round that fails may start over
                    retry_seconds, remade, crashes = 1, False, 0
                    self.stop.wait(_POLL_SECONDS)
            except Exception as error:
                if self.stop.is_set():
                    break
                metrics.ROUND_FAILURES.inc()
                if isinstance(error, NotFoundError) and not remade:
                    remade = True
                elif not (patient or isinstance(error, UnavailableError)):
                    raise
                crashes += isinstance(error, CrashError)
                self._wait_after(error, retry_seconds if crashes < _MOST_CRASHES else None)
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
        return "stopped"

    @cached_property
    def _supervisor(self) -> Supervisor:
        return Supervisor(self.project.ledger, self.project.settings)

    def _wait_after(self, error: Exception, seconds: int | None) -> None:
        """Report a failure and wait; without `seconds` for good, as a pod would only restart."""
        doing = f"waiting to try again: {error}"
        if seconds is None:
            doing = f"gave up until the coordinator is restarted: {error}"
        log.warning("%s", doing, exc_info=not isinstance(error, CerealsError))
        self._say(doing)
        self.stop.wait(seconds)

    def _act(self, last: int | None, patient: bool, forever: bool) -> tuple[str | None, bool]:
        """Do the next thing. Returns why to end, if it is time, and whether to wait a moment."""
        project = self.project
        if time.monotonic() >= self._rescan_at and not self._rescan_can_wait():
            self._rescan()
        self._supervisor.run()
        with project.ledger.read() as tx:
            round_, paused = rounds.latest(tx), activity.get(tx).paused
            under_way = round_ if round_ and round_.step != "published" else None
            if last is not None and rounds.published_count(tx) >= last:
                return "the rounds are published", False
            waiting = "paused until `cereals resume`" if paused else None
            spent = budget.is_spent(tx, project.settings)  # then no open task will come back
            if not (waiting or under_way or spent):
                waiting = self._waiting_for(tx, round_)
            if not (waiting or under_way) and self._idle and self._idle[0] == self._standing(tx):
                reason, out = self._idle[1], 0 if spent else open_tasks(tasks.counts(tx))
                awaited = _awaited(reason, out, patient, forever)
                if not awaited:
                    self._say(reason)
                    return reason, False
                waiting = f"{reason}; waiting for {awaited}"
        if waiting:
            if time.monotonic() >= self._rescan_at:
                self._rescan()
                return None, False
            if not paused and self._while_waiting():
                self._said = ""
                return None, False
            self._say(waiting)
        elif under_way:
            self._run_round(under_way)
        else:
            with project.ledger.begin() as tx:
                self._start_round(tx)
        return None, bool(waiting)

    def _rescan(self) -> None:
        self._say("looking for new images")
        listed = upkeep.rescan(self.project, partial(report, self.project, "reading new images"))
        minutes = self.project.settings.round.rescan_minutes * max(1, listed / _FILES_PER_RESCAN)
        self._rescan_at = time.monotonic() + 60 * minutes

    def _rescan_can_wait(self) -> bool:
        """Whether the pool takes so long to list that a round which is due should go first."""
        with self.project.ledger.read() as tx:
            large = pool.newest_id(tx) > _FILES_PER_RESCAN
        return large and upkeep.all_ingested(self.project)

    def _waiting_for(self, tx: Connection, last: Round | None) -> str | None:
        return waiting_for(tx, self.project, last)

    def _while_waiting(self) -> bool:
        """Do a little of what later rounds will need, and return whether there was any."""
        return self.steps.indexer.extend()

    def _start_round(self, tx: Connection) -> None:
        next_number = rounds.published_count(tx) + 1
        tasks.withdraw_stale(tx, next_number - self.project.settings.round.stale_rounds)
        rounds.start(tx)

    def _run_round(self, round_: Round) -> None:
        ledger, started, self._said = self.project.ledger, time.monotonic(), ""
        with ledger.read() as tx:
            standing = self._standing(tx)

        def after_stage(stage: str) -> None:
            nonlocal started
            metrics.STEP_SECONDS.labels(stage).observe(time.monotonic() - started)
            started = time.monotonic()
            with ledger.read() as tx:
                if stage == "select":
                    count = sum(tasks.counts(tx, round_.number).values())
                    log.info("round %d: published %d tasks", round_.number, count)
                elif self.stop.is_set() or activity.get(tx).paused:
                    raise _Interrupted

        with suppress(_Interrupted):
            if ending := self.steps.run(
                round_, after_stage, self._most_questions, self._index_seconds
            ):
                self._idle = standing, ending
                with ledger.begin() as tx:
                    rounds.discard(tx, round_.number)
                    tasks.set_over(tx, ending is not Ending.POOL_EXHAUSTED)
            else:
                upkeep.delete_old(self.project)

    def _standing(self, tx: Connection) -> object:
        """A summary that changes when a round that found nothing is worth trying again."""
        out, settings = open_tasks(tasks.counts(tx)), self.project.settings
        # While tasks are out, each halving of them is worth a new model.
        work = out.bit_length() or charges.totals(tx, settings)
        return (
            pool.newest_id(tx),
            pool.set_aside_count(tx),
            work,
            charges.total_in_force(tx, settings),
            steering.summary(tx),
            classes.revision(tx),
        )

    def _say(self, doing: str) -> None:
        if doing != self._said:
            report(self.project, doing)
            self._said = doing

    def _beat(self) -> None:
        """Show that the coordinator is alive, and check vendors, whatever else it is doing."""
        while not self.stop.wait(activity.HEARTBEAT_SECONDS):
            with suppress(UnavailableError), self.project.ledger.begin() as tx:
                activity.heartbeat(tx)
                if not activity.get(tx).doing:  # as `cereals train` beside it leaves it
                    activity.report(tx, self._said)
            try:
                self._supervisor.run()  # vendors work on while a round trains
            except CerealsError as error:
                log.debug("checks wait: %s", error)


def _awaited(ending: Ending, open_count: int, patient: bool, forever: bool) -> str | None:
    """What could still change after a round that had nothing to publish; None if it is the end."""
    if open_count:
        return f"{open_count} tasks"
    if patient and ending is Ending.POOL_EXHAUSTED:
        return "new images"
    return "`cereals budget set`" if forever and ending is Ending.BUDGET_SPENT else None


def waiting_for(tx: Connection, project: Project, last: Round | None) -> str | None:
    """What keeps the round after `last` from starting."""
    if last is None:
        return None
    settings, counts = project.settings.round, tasks.counts(tx, last.number)
    if counts["held"]:
        return f"waiting for `cereals approve` of round {last.number}'s {counts['held']} tasks"
    checks = rounds.check_counts(tx, last.number)  # they teach the next model nothing
    total = sum(counts.values()) - checks.total()
    back = total - open_tasks(counts) + open_tasks(checks)
    needed = math.ceil(settings.returned_share * total)
    if rounds.now(tx) > last.step_started_at + 3600 * settings.deadline_hours:
        return None
    if _mostly_skipped(counts) and _mostly_skipped(tasks.counts(tx, last.number - 1)):
        return (
            f"vendors skipped most of rounds {last.number - 1} and {last.number}; waiting for "
            "`cereals reopen`, or for round.deadline_hours"
        )
    may_hurry = settings.start_early and settings.returned_share < 1 and 2 * back >= total
    if back >= needed or (may_hurry and _running_dry(tx, last, total - back)):
        return None
    suspended = sum(concern.suspended for concern in standings.concerns(tx))
    return f"waiting for vendors to return {needed - back} more of round {last.number}'s tasks" + (
        f"; {suspended} of them or their annotators are suspended" if suspended else ""
    )


def _running_dry(tx: Connection, last: Round, out: int) -> bool:
    """Whether, at vendors' latest rate, the tasks that are out end before a new round would."""
    took = last.step_started_at - last.started_at
    return rounds.seconds_for_latest(tx, out) < _NEXT_ROUND_TAKES * took


def _mostly_skipped(counts: dict[str, int]) -> bool:
    return 2 * counts["skipped"] > sum(counts.values())


def open_tasks(counts: dict[str, int]) -> int:
    """How many of the counted tasks are held, queued or leased."""
    return counts["held"] + counts["queued"] + counts["leased"]
