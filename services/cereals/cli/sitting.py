"""One sitting: the question page and the console, while a model learns from the answers."""

import logging
import os
import shlex
import sys
import threading
import webbrowser
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import NoReturn

from cereals.cli import labelling, wiring
from cereals.cli.model_panel import previews, read_progress
from cereals.cli.terminal import progress, say
from cereals.console import server as console_server
from cereals.coordinator.loop import report
from cereals.labeller.server import OwnerPanel
from cereals.scorer_client import ScorerClient
from cereals.telemetry import configure_logging
from cereals_common.errors import UsageError
from cereals_common.ledger import pool, standings, vendors
from cereals_common.project import Project
from cereals_common.tasks.refusals import RefusedError

OWN_VENDOR = "question-page"
_NICENESS = 10


def run_sitting(project: Project, open_browser: bool) -> NoReturn:
    """Serve the page and the console, and run rounds of questions, until Ctrl-C exits."""
    if (strategy := project.settings.selection.strategy) != "questions":
        say(f"This sitting asks questions; `cereals run` goes on with {strategy}.")
        asking = project.settings.selection.model_copy(update={"strategy": "questions"})
        project = Project(project.folder, project.settings.model_copy(update={"selection": asking}))
    with project.ledger.read() as tx:
        if not pool.count(tx):
            raise UsageError("there are no images to ask about")
    scorer, stop = Future[ScorerClient](), threading.Event()
    predict = console_server.once_started(scorer)
    with suppress(KeyboardInterrupt), ExitStack() as started:
        started.enter_context(wiring.only_run(project))
        report(project, "starting")
        started.callback(report, project, "")
        token = _owners_token(project)
        panel = OwnerPanel(
            token, partial(read_progress, project), partial(previews, project, predict)
        )
        link = f"http://{labelling.serve(project, started, panel)}/#{token}"
        console = console_server.start(project, predict)
        started.callback(console.stop)
        say(f"Questions  {link}\nConsole    {console.link}\nCtrl-C stops; your answers are kept.")
        if open_browser and _has_desktop():
            wiring.in_background(partial(webbrowser.open, link))
        show = started.enter_context(progress())
        configure_logging(json=False)
        logging.getLogger("cereals").setLevel(logging.WARNING)  # a round every few seconds

        # PyTorch loads only now, so that the page is up meanwhile, and it yields to the browser.
        os.nice(_NICENESS)
        from cereals.cli.in_process import in_process_steps
        from cereals.coordinator.live import LiveCoordinator

        steps = started.enter_context(in_process_steps(project))
        steps.indexer.shard_seconds = 4
        started.callback(stop.set)
        scorer.set_result(steps.scorer)
        rounds = partial(LiveCoordinator(project, steps, stop).run, patient=True, forever=True)
        wiring.watch(project, rounds, show)
    say(
        "\nThe same command goes on from here. To save the model: "
        f"cereals train --out model.onnx --project {shlex.quote(str(project.folder))}"
    )
    # Python would abort if it shut down around a thread that is in PyTorch. Every step can be
    # repeated, so none is waited for.
    sys.stdout.flush()
    os._exit(0)


def _owners_token(project: Project) -> str:
    """The token of the owner's own vendor. It is kept, so that an open page outlives a restart."""
    path = project.state / "labeller-token"
    path.touch(0o600)
    with project.ledger.begin() as tx:
        with suppress(RefusedError):
            vendors.authenticate(tx, kept := path.read_text())
            return kept
        token = vendors.add_or_rotate(tx, OWN_VENDOR)
        standings.reinstate(tx, vendors.named(tx, OWN_VENDOR).id, exempt=True)
    path.write_text(token)
    return token


def _has_desktop() -> bool:
    """Whether a browser would open in a window. Without one, a text browser takes the terminal."""
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & {*os.environ})
