"""Rounds of questions back to back, for people who are answering as they come."""

import time
from dataclasses import dataclass, field

from sqlalchemy import Connection

from cereals.coordinator import upkeep
from cereals.coordinator.loop import Coordinator
from cereals.coordinator.training import retrain
from cereals_common.ledger import labels, models, rounds, tasks
from cereals_common.ledger.rounds import Round

_LEAST_QUEUED = 60
_CYCLES_AHEAD = 3
_FEWEST_QUESTIONS = 10
_FIRST_INDEX_SECONDS = 15
_REST_PER_FIT, _LONGEST_REST_SECONDS = 2, 8
"""A fit is followed by a rest this many times as long, unless the queue runs low."""


@dataclass
class LiveCoordinator(Coordinator):
    """Keeps the model up to date with the answers, and the queue of questions from running dry.

    New answers bring a fit, and the new model tops the queue up. Answers to validation questions
    bring none, since they would give the same model.
    """

    _target: int = field(default=_LEAST_QUEUED, init=False)
    """The questions to keep queued: as many as people take during a few rounds."""
    _queued: int = field(default=0, init=False)
    """As the last round left them."""
    _trained_on: object = field(default=None, init=False)
    _rest_until: float = field(default=0, init=False)
    _new_model: bool = field(default=False, init=False)
    """Whether a model was fitted since the last round."""

    def _waiting_for(self, tx: Connection, last: Round | None) -> str | None:
        if tasks.counts(tx)["held"]:
            return super()._waiting_for(tx, last)
        room = self._target - rounds.queued_questions(tx)
        needed = _FEWEST_QUESTIONS if self._new_model else self._target / 2
        return None if room >= needed else "waiting for answers"

    def _start_round(self, tx: Connection) -> None:
        """Start a round but withdraw nothing: the queue is short, and its oldest are next."""
        rounds.start(tx)

    def _run_round(self, round_: Round) -> None:
        with self.project.ledger.read() as tx:
            queued = rounds.queued_questions(tx)
        taken = max(0, self._queued - queued)
        self._target = max(_LEAST_QUEUED, _CYCLES_AHEAD * taken, round(0.8 * self._target))
        self._most_questions = max(_FEWEST_QUESTIONS, self._target - queued)
        self._index_seconds = _FIRST_INDEX_SECONDS if round_.number == 1 else 0
        super()._run_round(round_)
        self._queued, self._new_model = queued + self._most_questions, False

    def _while_waiting(self) -> bool:
        """Train on new answers, or else go on with the index."""
        began = time.monotonic()
        with self.project.ledger.read() as tx:
            given = labels.current(tx, validation=False), models.revisions(tx)
        if given == self._trained_on or began < self._rest_until:
            return super()._while_waiting()
        self._say("training")
        self._new_model = retrain(self.project, self.steps.fit) is not None
        upkeep.delete_old(self.project)
        self._trained_on, ended = given, time.monotonic()
        self._rest_until = ended + min(_REST_PER_FIT * (ended - began), _LONGEST_REST_SECONDS)
        return True
