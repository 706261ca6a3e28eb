"""Rounds of questions back to back, for people who are answering as they come."""

import time
from dataclasses import dataclass, field

from sqlalchemy import Connection

from cereals.coordinator import upkeep
from cereals.coordinator.loop import Coordinator
from cereals.coordinator.training import retrain
from cereals_common.ledger import rounds, tasks
from cereals_common.ledger.rounds import Round

_LEAST_QUEUED = 60
_CYCLES_AHEAD = 3
_FEWEST_QUESTIONS = 10
_FIRST_INDEX_SECONDS = 15
_REFIT_SECONDS = 10


@dataclass
class LiveCoordinator(Coordinator):
    """Keeps the queue of questions from running dry, and the model up to date with the answers."""

    _target: int = field(default=_LEAST_QUEUED, init=False)
    """The questions to keep queued: as many as people take during a few rounds."""
    _queued: int = field(default=0, init=False)
    """As the last round left them."""
    _done: int | None = field(default=None, init=False)
    """The tasks that were done when the model was last brought up to date."""
    _fitted_at: float = field(default=0, init=False)

    def _waiting_for(self, tx: Connection, last: Round | None) -> str | None:
        if tasks.counts(tx)["held"]:
            return super()._waiting_for(tx, last)
        room = self._target - rounds.queued_questions(tx)
        return None if room >= _FEWEST_QUESTIONS else "waiting for answers"

    def _start_round(self, tx: Connection) -> None:
        """Start a round but withdraw nothing: the queue is short, and its oldest are next."""
        rounds.start(tx)

    def _run_round(self, round_: Round) -> None:
        with self.project.ledger.read() as tx:
            queued, self._done = rounds.queued_questions(tx), tasks.counts(tx)["done"]
        taken = max(0, self._queued - queued)
        self._target = max(_LEAST_QUEUED, _CYCLES_AHEAD * taken, round(0.8 * self._target))
        self._most_questions = max(_FEWEST_QUESTIONS, self._target - queued)
        self._index_seconds = _FIRST_INDEX_SECONDS if round_.number == 1 else 0
        super()._run_round(round_)
        self._queued, self._fitted_at = queued + self._most_questions, time.monotonic()

    def _while_waiting(self) -> bool:
        """Train on answers that no round has come for, or else go on with the index."""
        with self.project.ledger.read() as tx:
            done = tasks.counts(tx)["done"]
        if done == self._done or time.monotonic() < self._fitted_at + _REFIT_SECONDS:
            return super()._while_waiting()
        self._say("training")
        retrain(self.project, self.steps.fit)
        upkeep.delete_old(self.project)
        self._done, self._fitted_at = done, time.monotonic()
        return True
