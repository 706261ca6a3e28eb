"""The trainer and the scorer in this very process, which spares Ray's start-up and memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch

from cereals.coordinator.loop import report
from cereals.coordinator.steps import Steps
from cereals.local_ray import cores
from cereals.scorer.calls import Calls
from cereals.scorer_client import Call, ScorerClient
from cereals.selector import server as selector_server
from cereals.selector_client import SelectorClient
from cereals.trainer.fit import fit_ordered
from cereals_common.project import Project
from cereals_common.settings.deployment import SelectorSettings


@dataclass(frozen=True, kw_only=True)
class InProcessScorer(ScorerClient):
    """Answers each call as a replica would, one at a time."""

    calls: Calls
    lock: threading.Lock = field(default_factory=threading.Lock)

    def send(self, call: Call) -> bytes:
        with self.lock:
            return self.calls.answer(call.path, call.model_dump_json().encode())


@contextmanager
def in_process_steps(
    project: Project, scorer: type[InProcessScorer] = InProcessScorer
) -> Iterator[Steps]:
    """A project's trainer, scorer and selector, with no Ray."""
    token = project.internal_token
    selector = selector_server.start(SelectorSettings(port=0), project.store, token)
    try:
        yield Steps(
            project,
            partial(_fit, project),
            scorer("", "", calls=Calls(project)),
            SelectorClient(selector.address, token),
            partial(report, project),
        )
    finally:
        selector.stop(0)


def _fit(project: Project, model_id: int) -> None:
    torch.set_num_threads(max(1, cores() // 2))  # a head's small steps gain little from the rest
    fit_ordered(project, model_id, True, lambda _: None)
