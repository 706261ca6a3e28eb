"""Running one service by itself, as a pod does."""

import threading
from contextlib import ExitStack, suppress
from enum import StrEnum
from functools import partial
from pathlib import Path

import typer

from cereals.cli.terminal import ProjectDir

app = typer.Typer()


class Service(StrEnum):
    GATEWAY = "gateway"
    SELECTOR = "selector"
    COORDINATOR = "coordinator"
    CONSOLE = "console"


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
            end = wiring.in_background(partial(coordinator.run, patient=True)).result()
            log.info("no more rounds: %s", end)
        else:
            if service is Service.GATEWAY:
                from cereals.gateway import server as gateway

                running = gateway.start(opened)
            else:
                from cereals.selector import server as selector

                running = selector.start(settings.selector, opened.store, opened.internal_token)
            started.callback(running.stop)
            ready()
            log.info("the %s is listening on %s", service, running.address)
        threading.Event().wait()
