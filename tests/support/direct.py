"""A coordinator whose trainer and scorer run in this process, for tests that are not about Ray.

Their code is the real one, as are the selector, the gateway and the robot, over gRPC.
"""

import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial

from cereals.coordinator.loop import Coordinator, report
from cereals.coordinator.steps import Steps
from cereals.gateway import server as gateway_server
from cereals.scorer.calls import Calls
from cereals.scorer_client import ScorerClient
from cereals.selector import server as selector_server
from cereals.selector_client import SelectorClient
from cereals.trainer.fit import fit_ordered
from cereals.vendor import robot
from cereals_common.ledger import tasks, vendors
from cereals_common.settings.deployment import SelectorSettings
from tests.support.servers import wait_for


@dataclass(frozen=True)
class DirectScorer(ScorerClient):
    calls: Calls = None
    sent: list = field(default_factory=list)

    def send(self, call):
        self.sent.append(call)
        return self.calls.answer(call.path, call.model_dump_json())


@contextmanager
def direct_coordinator(project):
    token, stop = project.internal_token, threading.Event()
    selector = selector_server.start(SelectorSettings(port=0), project.store, token)
    steps = Steps(
        project,
        lambda model_id: fit_ordered(project, model_id, True, lambda _: None),
        DirectScorer("", "", calls=Calls(project)),
        SelectorClient(selector.address, token),
        partial(report, project),
    )
    try:
        yield Coordinator(project, steps, stop)
    finally:
        stop.set()
        selector.stop(0)


@contextmanager
def robot_working(project, dataset):
    with project.ledger.begin() as tx:
        token = vendors.add(tx, f"robot {len(vendors.listing(tx))}")
    gateway, stop = gateway_server.start(project), threading.Event()
    thread = threading.Thread(target=robot.work, args=(gateway.address, token, dataset, stop))
    with ExitStack() as stack:
        stack.callback(gateway.stop, 0)
        thread.start()
        stack.callback(thread.join)
        stack.callback(stop.set)
        yield


def task_counts(project, round_number=None):
    with project.ledger.read() as tx:
        return tasks.counts(tx, round_number)


def wait_until_answered(project):
    wait_for(lambda: not any(map(task_counts(project).get, ("queued", "leased"))))
