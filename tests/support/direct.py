"""A coordinator whose trainer and scorer run in this process, for tests that are not about Ray.

Their code is the real one, as are the selector, the gateway and the robot, over gRPC.
"""

import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from cereals.cli.in_process import InProcessScorer, in_process_steps
from cereals.coordinator.loop import Coordinator
from cereals.gateway import server as gateway_server
from cereals.vendor import robot
from cereals_common.ledger import tasks, vendors
from tests.support.servers import wait_for


@dataclass(frozen=True)
class RecordingScorer(InProcessScorer):
    sent: list = field(default_factory=list)

    def send(self, call):
        self.sent.append(call)
        return super().send(call)


@contextmanager
def direct_coordinator(project, kind=Coordinator):
    stop = threading.Event()
    with in_process_steps(project, RecordingScorer) as steps:
        try:
            yield kind(project, steps, stop)
        finally:
            stop.set()


@contextmanager
def robot_working(project, dataset):
    with project.ledger.begin() as tx:
        token = (
            vendors.rotate if any(v.name == "robot" for v in vendors.listing(tx)) else vendors.add
        )(tx, "robot")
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
