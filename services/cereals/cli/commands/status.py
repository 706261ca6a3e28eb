"""Looking at a project, and holding it or letting it go on."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.commands.budget import print_budget
from cereals.cli.outlook import model_lines, print_classes
from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, say
from cereals_common.errors import CerealsError
from cereals_common.report.figures import duration, plural, score

if TYPE_CHECKING:
    from cereals_common.ledger.status import Status
    from cereals_common.project import Project

app = typer.Typer()
_MOST_SET_ASIDE = 100_000
_MOST_MODELS = 30


@app.command()
def status(
    project: ProjectDir = Path(),
    set_aside: Annotated[
        bool, typer.Option("--set-aside", help="List the files that cannot be used, and why.")
    ] = False,
    by_class: Annotated[
        bool, typer.Option("--classes", help="Show each class's IoU, and the confusion matrix.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show how good the model is, what more would buy, and what the round is waiting for."""
    from cereals_common.ledger import charges, pool, status
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.read() as tx:
        now, totals = status.read(tx, opened.settings), charges.totals(tx, opened.settings)
        reasons = pool.set_aside_reasons(tx, _MOST_SET_ASIDE) if set_aside else []
    if as_json:
        print_json(asdict(now) | ({"set_aside_files": dict(reasons)} if set_aside else {}))
        return
    for heading, line in _lines(now):
        say(f"{heading:8}{line}")
    print_budget(totals, now.currency, now.budget_notices)
    print_rounds(opened)
    if by_class:
        print_classes(now)
    for uri, reason in reasons:
        say(f"{uri}: {reason}")


def _lines(now: "Status") -> Iterator[tuple[str, str]]:
    """Yield each line of the status that is not about money, with its heading."""
    others = f"{now.held_out:,} held out for validation, and {now.set_aside:,} set aside"
    yield "Images", f"{now.images - now.held_out:,} in the pool, {others}"
    yield "Rounds", f"{now.rounds} published" + (f", the next at {now.step}" if now.step else "")
    yield "Now", now.activity or f"{'paused, and ' * now.paused}not running; see `cereals run`"
    yield from model_lines(now)
    if now.not_promoted:
        yield "Refused", now.not_promoted
    yield from (("Steered", line) for line in now.steering.lines())
    yield from (("Classes", notice) for notice in now.class_notices)
    yield "Tasks", ", ".join(f"{n:,} {state}" for state, n in now.tasks.items() if n) or "none"
    for holder in now.holders:
        oldest, end = duration(holder.oldest_seconds), duration(holder.expires_in_seconds)
        times = f"the oldest for {oldest}; the last expires in {end}"
        yield "Leased", f"{holder.tasks:,} to {holder.vendor}, {times}"
    if closed := now.tasks["skipped"]:
        yield "Skipped", f"{closed:,} closed by skips; `cereals reopen` offers them again"
    for concern in now.concerns:
        yield "Checks", str(concern)
    if wrong := now.likely_wrong:
        yield "Labels", f"look wrong in {plural(wrong, 'submission')}; see `cereals review`"
    yield "Clicks", f"{now.clicks:,}"
    if now.pace:
        each = ", ".join(f"{seconds:.1f} s for each {name}" for name, seconds in now.pace.items())
        yield "Pace", f"{each}, by the times that vendors report"


def print_rounds(project: "Project") -> None:
    """Print a row for each recent model: what had been bought, and how good that made it."""
    from cereals_common.ledger import models, rounds

    with project.ledger.read() as tx:
        trained, by_number = models.history(tx), {r.number: r for r in rounds.history(tx)}
    rows = []
    for model in trained[-_MOST_MODELS:]:
        round_ = by_number.get(model.after_round)
        interval = model.evaluation.interval if model.evaluation else None
        seconds = round_.scoring_seconds if round_ else 0
        notes = [round_.note if round_ else "", "" if model.promoted else "not promoted"]
        notes += model.evaluation.changes if model.evaluation else ()
        rows.append(
            [
                model.after_round,
                f"{model.clicks:,}",
                None if model.miou is None else score(model.miou, interval),
                f"{round_.images_scored / seconds:,.1f}" if round_ and seconds else None,
                "; ".join(filter(None, notes)),
            ]
        )
    if rows:
        say("")
        print_table(["round", "clicks", "mIoU", "images scored/s", ""], rows)


@app.command()
def pause(project: ProjectDir = Path()) -> None:
    """Take no further step of a round. Vendors go on with the tasks that are out."""
    _set_paused(project, paused=True)
    say("Paused from the end of the current step; `cereals resume` goes on.")


@app.command()
def resume(project: ProjectDir = Path()) -> None:
    """Go on after `pause`."""
    _set_paused(project, paused=False)
    say("Resumed.")


@app.command()
def approve(project: ProjectDir = Path()) -> None:
    """Offer the tasks that `round.approval` is holding to vendors."""
    from cereals_common.ledger import charges, tasks
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        count, totals = tasks.approve(tx), charges.totals(tx, opened.settings)
    say(f"Approved {count:,} tasks." if count else "No tasks are waiting for approval.")
    if count:
        print_budget(totals, opened.settings.price.currency, [])


@app.command()
def reopen(
    vendor: Annotated[
        str | None, typer.Argument(help="Only the tasks that this vendor skipped.")
    ] = None,
    project: ProjectDir = Path(),
) -> None:
    """Offer the tasks that skips have closed to vendors again."""
    from cereals_common.ledger import tasks, vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.begin() as tx:
        count = tasks.reopen(tx, None if vendor is None else vendors.named(tx, vendor).id)
    say(f"Reopened {count:,} tasks." if count else "No such tasks are closed.")


@app.command()
def doctor(project: ProjectDir = Path(), as_json: JsonFlag = False) -> None:
    """Try each dependency, and check that the ledger and the store agree."""
    from cereals.coordinator.doctor import check_all
    from cereals_common.project import Project

    problems = check_all(Project.open(project))
    if as_json:
        print_json(problems)
    else:
        for name, problem in problems.items():
            say(f"FAILED  {name}: {problem}" if problem else f"ok      {name}")
    if failed := [name for name, problem in problems.items() if problem]:
        raise CerealsError(f"failed: {', '.join(failed)}")


def _set_paused(folder: Path, paused: bool) -> None:
    from cereals_common.ledger import activity
    from cereals_common.project import Project

    with Project.open(folder).ledger.begin() as tx:
        activity.pause(tx, paused)
