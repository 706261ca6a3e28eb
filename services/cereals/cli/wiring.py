"""Starting the services that settings do not place elsewhere, and stopping them again."""

import fcntl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TypeVar

from cereals.cli.terminal import Report
from cereals.coordinator.loop import Coordinator, report
from cereals.coordinator.steps import Steps
from cereals.coordinator.training import fit_model
from cereals.local_ray import local_ray
from cereals.scorer_client import ScorerClient
from cereals.selector import server as selector_server
from cereals.selector_client import SelectorClient
from cereals_common.errors import UnavailableError, UsageError
from cereals_common.ledger import activity
from cereals_common.project import Project

T = TypeVar("T")


@contextmanager
def coordinator(project: Project) -> Iterator[Coordinator]:
    """A coordinator, with a local Ray, scorer and selector if it needs them."""
    settings, token, stop = project.settings, project.internal_token, threading.Event()
    with ExitStack() as started:
        started.callback(report, project, "")
        if not (settings.scorer.url and settings.kubernetes.job_template):
            started.enter_context(local_ray(settings.trainer.workers))
        scorer_url, selector_address = settings.scorer.url, settings.selector.address
        if scorer_url is None:
            # Ray may be imported only once `local_ray` has set it up.
            from cereals.scorer import app

            scorer_url = app.start(project)
        if selector_address is None:
            own = settings.selector.model_copy(update={"host": "127.0.0.1", "port": 0})
            selector = selector_server.start(own, project.store, token)
            started.callback(selector.stop, 0)
            selector_address = selector.address
        started.callback(stop.set)
        scorer = ScorerClient(scorer_url, token, settings.scorer.max_replicas)
        steps = Steps(
            project,
            partial(fit_model, project, scorer),
            scorer,
            SelectorClient(selector_address, token),
            partial(report, project),
        )
        yield Coordinator(project, steps, stop)


@contextmanager
def only_run(project: Project) -> Iterator[None]:
    project.state.mkdir(mode=0o700, exist_ok=True)
    with (project.state / "run.lock").open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"`cereals run` is already running in {project.folder}; see `cereals status`"
            ) from None
        yield


def in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's threads, this one does not keep an interrupted process alive."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def watch(project: Project, work: Callable[[], T], show: Report, *helpers: Future[None]) -> T:
    """Do `work`, showing the project's activity. It fails as soon as one of its helpers does."""
    future = in_background(work)
    while not wait([future], timeout=0.25).done:
        for helper in helpers:
            if helper.done():
                helper.result()
        with suppress(UnavailableError), project.ledger.read() as tx:
            now = activity.get(tx)
            show(now.doing, now.done, now.total)
    return future.result()
