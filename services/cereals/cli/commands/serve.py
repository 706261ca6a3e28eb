"""Running one service by itself, as a pod does."""

import time
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from cereals.cli.terminal import ProjectDir, say

if TYPE_CHECKING:
    from cereals_common.project import Project

app = typer.Typer()
# A signal that lands on another thread is handled only when the main one next wakes.
_WAKE_SECONDS = 0.5


class Service(StrEnum):
    GATEWAY = "gateway"
    SELECTOR = "selector"
    COORDINATOR = "coordinator"
    CONSOLE = "console"
    LABELLER = "labeller"


@app.command()
def serve(service: Service, project: ProjectDir = Path()) -> None:
    """Run one service until it is told to stop, logging JSON lines."""
    import logging

    from cereals.telemetry import configure_logging, serve_metrics
    from cereals_common.project import Project
    from cereals_common.settings import load_settings

    configure_logging(json=True)
    settings, log = load_settings(project), logging.getLogger(__name__)
    if service is Service.SELECTOR:  # which needs no ledger
        opened = Project(project.resolve(), settings)
    else:
        opened = Project.create(project) if settings.classes else Project.open(project)
    ready = partial(serve_metrics, settings.metrics.host, settings.metrics.port)
    with suppress(KeyboardInterrupt), ExitStack() as started:
        if service is Service.COORDINATOR:
            from cereals.cli import wiring
            from cereals.project_metrics import ProjectMetrics

            coordinator = started.enter_context(wiring.coordinator(opened))
            ready(ProjectMetrics(opened))
            rounds = wiring.in_background(partial(coordinator.run, patient=True, forever=True))
            while not rounds.done():
                time.sleep(_WAKE_SECONDS)
            log.info("no more rounds: %s", rounds.result())
        else:
            address = _listen(service, opened, started)
            ready()
            log.info("the %s is listening on %s", service, address)
        while True:
            time.sleep(_WAKE_SECONDS)


def _listen(service: Service, project: "Project", started: ExitStack) -> str:
    """Start a service that answers calls, and return its address."""
    if service is Service.CONSOLE:
        from cereals.console import server as console

        pages = console.start(project)
        started.callback(pages.stop)
        if project.settings.console.token is None:  # one that was given stays out of logs
            say(f"Console  {pages.link}")
        return pages.address
    if service is Service.LABELLER:
        from cereals.cli import labelling

        return labelling.serve(project, started)
    if service is Service.GATEWAY:
        from cereals.gateway import server as gateway

        running = gateway.start(project)
    else:
        from cereals.selector import server as selector

        running = selector.start(project.settings.selector, project.store, project.internal_token)
    started.callback(running.stop)
    return running.address
