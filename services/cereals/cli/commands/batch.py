"""`cereals batch`: labelling by file, in CVAT or LabelMe."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, progress, say
from cereals.cli.vendoring import Access, Authority, Certificate, Gateway, Token, vendor_client

app = typer.Typer()
batch = typer.Typer(help="Label by file, in CVAT or LabelMe.", no_args_is_help=True)
app.add_typer(batch, name="batch")

VENDOR = "local-batches"
_DAY_SECONDS = 24 * 3600


@batch.command("export")
def export_tasks(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder for the batch.")],
    count: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="The most tasks to take.")
    ] = 100,
    days: Annotated[
        int, typer.Option(min=1, max=365, metavar="N", help="How long the leases last.")
    ] = 7,
    task_type: Annotated[
        Literal["regions", "questions"] | None,
        typer.Option(
            "--type", help="By default regions or, if there are none, sheets of questions."
        ),
    ] = None,
    project: ProjectDir = Path(),
    gateway: Gateway = None,
    token: Token = None,
    ca: Authority = None,
    certificate: Certificate = None,
    as_json: JsonFlag = False,
) -> None:
    """Lease tasks into a folder that CVAT and LabelMe open."""
    from cereals.v1 import labeling_pb2 as pb
    from cereals.vendor.batches.outgoing import export_batch

    known = {"regions": pb.TASK_TYPE_REGIONS, "questions": pb.TASK_TYPE_QUESTIONS}
    types = [known[task_type]] if task_type else [*known.values()]
    access, seconds = Access(project, gateway, token, ca, certificate), days * _DAY_SECONDS
    with vendor_client(access, VENDOR) as client, progress() as show:
        report = partial(show, "exporting")
        made = export_batch(client, folder.resolve(), count, seconds, report, types)
    tasks = len({picture.canvas.task.name for picture in made.pictures})
    if as_json:
        print_json({"tasks": tasks, "pictures": len(made.pictures), "due": made.due.isoformat()})
    else:
        what = f"{len(made.pictures):,} questions" if made.has_questions else f"{tasks:,} tasks"
        say(f"{what} are in {folder}, until {made.due:%Y-%m-%d %H:%M} UTC.")
        say("Its README.txt is for the annotators. Afterwards: cereals batch import DIR [LABELS]")


@batch.command("import")
def import_work(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The batch's folder.")],
    labels: Annotated[
        Path | None,
        typer.Argument(help="CVAT's export, or LabelMe's files; by default, those in DIR."),
    ] = None,
    annotator: Annotated[
        str, typer.Option(metavar="NAME", help="A pseudonym of who drew, for quality reports.")
    ] = "",
    accept_unchanged: Annotated[
        bool,
        typer.Option("--accept-unchanged", help="Also submit pre-labels that nobody has changed."),
    ] = False,
    release: Annotated[
        bool, typer.Option("--release", help="End the batch: return the other tasks to the queue.")
    ] = False,
    project: ProjectDir = Path(),
    gateway: Gateway = None,
    token: Token = None,
    ca: Authority = None,
    certificate: Certificate = None,
    as_json: JsonFlag = False,
) -> None:
    """Submit the finished pictures of a batch, and renew the others' leases. Safe to repeat."""
    from cereals.vendor.batches.incoming import import_batch
    from cereals.vendor.batches.outcomes import ImportOptions, State

    options, outcomes = ImportOptions(annotator, accept_unchanged, release), []
    access = Access(project, gateway, token, ca, certificate)
    with vendor_client(access, VENDOR) as client, progress() as show:
        for outcome in import_batch(client, folder, labels or folder, options):
            outcomes.append(outcome)
            show("submitting", len(outcomes), 0)
    states = Counter(outcome.state for outcome in outcomes)
    if as_json:
        print_json([*map(vars, outcomes)])
    else:
        for outcome in outcomes:
            if outcome.detail:
                say(f"{outcome.picture}: {outcome.state}: {outcome.detail}")
        counts = ", ".join(f"{states[state]:,} {state}" for state in State if states[state])
        say(f"{counts}; {sum(outcome.clicks for outcome in outcomes):,} new clicks.")
        if states[State.UNCHANGED] and not release:
            say("If somebody has checked the unchanged ones, add --accept-unchanged.")
    if states[State.REFUSED]:
        raise typer.Exit(1)
