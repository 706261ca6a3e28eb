"""`cereals review`: looking over vendors' work."""

from dataclasses import asdict, astuple
from pathlib import Path
from typing import Annotated, Literal

import typer

from cereals.cli.commands.vendor import when
from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, say
from cereals_common.errors import NotFoundError

app = typer.Typer()
group = typer.Typer(help="Look over vendors' work.", no_args_is_help=True)
app.add_typer(group, name="review")

IdsArgument = Annotated[list[int], typer.Argument(help="Ids from `cereals review list`.")]
Why = Annotated[str, typer.Option(help="Why; the vendor sees this.")]
LimitOption = Annotated[int, typer.Option(min=1, max=10**9, help="The most to show.")]


@group.command("list")
def list_submissions(
    vendor: Annotated[str | None, typer.Option(help="Only this vendor's.")] = None,
    annotator: Annotated[str | None, typer.Option(help="Only this annotator's.")] = None,
    verdict: Annotated[
        Literal["accepted", "rejected", "withdrawn", "late"] | None,
        typer.Option(help="Only those with this verdict."),
    ] = None,
    limit: LimitOption = 50,
    project: ProjectDir = Path(),
    json: JsonFlag = False,
) -> None:
    """List submissions, newest first."""
    from cereals_common.ledger import review, vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        vendor_id = vendors.named(tx, vendor).id if vendor else None
        found = review.listing(tx, limit, vendor_id=vendor_id, annotator=annotator, verdict=verdict)
    if json:
        return print_json([*map(asdict, found)])
    rows = [
        (
            *(each.id, when(each.created_at), each.vendor, each.annotator, each.image_id),
            each.clicks,
            None if each.agreement is None else f"{each.agreement:.1%}",
            "reviewed" if each.trusted and each.verdict == "accepted" else each.verdict,
            each.reason,
        )
        for each in found
    ]
    headings = "id", "time", "vendor", "annotator", "image", "clicks", "check", "verdict", "reason"
    return print_table(headings, rows)


@group.command()
def accept(ids: IdsArgument, project: ProjectDir = Path()) -> None:
    """Vouch for submissions, so that known-answer tasks can be set on them.

    A late submission is paid and used, if its task is queued.
    """
    from cereals_common.ledger import review
    from cereals_common.project import Project

    with Project.open(project).ledger.begin() as tx:
        for each in set(ids):
            review.accept(tx, each)
    say(f"Accepted {len(set(ids))}.")


@group.command()
def reject(ids: IdsArgument, reason: Why, project: ProjectDir = Path()) -> None:
    """Reverse the charges of submissions, and offer their tasks again as rework."""
    from cereals_common.ledger import review
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        queued = review.reject(tx, ids, reason, opened.settings)
    say(f"Rejected {len(set(ids))}. Queued as rework within the budget: {queued}.")


@group.command()
def withdraw(
    vendor: Annotated[str, typer.Argument(help="The vendor's name.")],
    annotator: Annotated[str, typer.Argument(help="The annotator's id at that vendor.")],
    reason: Why = "The project withdrew this annotator's work.",
    project: ProjectDir = Path(),
) -> None:
    """Train later models without one annotator's work so far, and offer its tasks afresh.

    The work stays paid; `cereals review reject` reverses a charge.
    """
    from cereals_common.ledger import review, vendors
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        theirs = vendors.named(tx, vendor).id
        found = review.listing(tx, None, vendor_id=theirs, annotator=annotator, verdict="accepted")
        if not (ids := [each.id for each in found]):
            raise NotFoundError(f"{vendor} has no accepted work by {annotator!r}")
        queued = review.withdraw(tx, ids, reason, opened.settings)
    say(f"Withdrew {len(ids)}. Queued afresh within the budget: {queued}.")


@group.command()
def quality(project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """Show how each vendor and annotator has done on known-answer tasks."""
    from cereals_common.ledger import checks
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        found = checks.quality(tx)
    if json:
        return print_json([*map(asdict, found)])
    rows = [
        (q.vendor, "(all)" if q.annotator is None else q.annotator, q.checks, f"{q.agreement:.1%}")
        for q in found
    ]
    return print_table(("vendor", "annotator", "checks", "agreement"), rows)


@group.command()
def skips(limit: LimitOption = 50, project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """Show why vendors skipped tasks."""
    from cereals_common.ledger import review
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        found = review.skips(tx, limit)
    if json:
        return print_json([*map(asdict, found)])
    return print_table(("task", "image", "vendor", "reason"), map(astuple, found))
