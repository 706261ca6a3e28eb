"""The whole system in one process, shown in a terminal."""

from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

from cereals.cli import labelling, wiring
from cereals.cli.commands.status import print_rounds
from cereals.cli.terminal import progress, say
from cereals.console import server as console_server
from cereals.coordinator.loop import Coordinator, open_tasks, report
from cereals.coordinator.training import retrain
from cereals.gateway import server as gateway_server
from cereals.project_metrics import ProjectMetrics
from cereals.scorer_client import ScorerClient
from cereals.telemetry import configure_logging, serve_metrics
from cereals.vendor import robot
from cereals_common.data.dataset import Dataset
from cereals_common.errors import UsageError
from cereals_common.ledger import budget, pool, tasks, vendors
from cereals_common.project import Project
from cereals_common.strategies import strategy_of

ROBOT = "robot"


def run_campaign(project: Project, rounds: int | None, answers: Dataset | None) -> None:
    """Run rounds, with a robot vendor if there are `answers` for it."""
    if answers:  # a robot has no stragglers, and whole rounds make its run repeatable
        whole = project.settings.round.model_copy(update={"returned_share": 1})
        project = Project(project.folder, project.settings.model_copy(update={"round": whole}))
    settings = project.settings
    with project.ledger.read() as tx:
        if not (pool.count(tx) or settings.sources):
            raise UsageError("the pool is empty; add images with `cereals ingest SOURCE`")
    with ExitStack() as started:
        started.enter_context(wiring.only_run(project))
        gateway = gateway_server.start(project)
        started.callback(gateway.stop, 2)
        metrics = serve_metrics(
            settings.metrics.host, settings.metrics.port, ProjectMetrics(project)
        )
        scorer = Future[ScorerClient]()
        report(project, "starting")
        started.callback(report, project, "")
        console = console_server.start(project, console_server.once_started(scorer))
        started.callback(console.stop)
        say(f"Console  {console.link}")
        say(f"Gateway  {gateway.address}")
        if strategy_of(settings.selection).asks_questions and not answers:
            page = labelling.serve(project, started)
            say(f"Page     http://{page}/#TOKEN, for any vendor's token")
        say(f"Metrics  http://{settings.metrics.host}:{metrics.server_port}/metrics")
        show = started.enter_context(progress())
        configure_logging(json=False)  # only now does stderr print above the bar, not through it
        show("starting Ray", 0, 0)
        coordinator = started.enter_context(wiring.coordinator(project))
        scorer.set_result(coordinator.steps.scorer)
        if answers:
            work = partial(robot.work, gateway.address, _robot_token(project), answers)
            vendor = wiring.in_background(partial(work, coordinator.stop))
            end = wiring.watch(project, partial(_run_to_a_model, coordinator, rounds), show, vendor)
        else:
            end = wiring.watch(project, partial(coordinator.run, rounds, patient=not rounds), show)
    print_rounds(project)
    with project.ledger.read() as tx:
        out = open_tasks(tasks.counts(tx))
    say(f"\nDone: {end}." + (f" `cereals run` offers the {out:,} open tasks again." if out else ""))


def _run_to_a_model(coordinator: Coordinator, rounds: int | None) -> str:
    """Also wait for the last round's labels, and train on them."""
    project, end = coordinator.project, coordinator.run(rounds)
    report(project, "waiting for the robot")
    while not coordinator.stop.wait(0.2):
        with project.ledger.read() as tx:
            counts, spent = tasks.counts(tx), budget.is_spent(tx, project.settings)
        if spent or not counts["queued"] + counts["leased"]:
            report(project, "training")
            with project.ledger.exclusive("coordinator"):
                retrain(project, coordinator.steps.fit)
            break
    return end


def _robot_token(project: Project) -> str:
    with project.ledger.begin() as tx:
        return vendors.add_or_rotate(tx, ROBOT)
