"""`cereals review`: looking over vendors' work and imports."""

from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperGroup

from cereals.cli.commands.vendor import AnnotatorArgument, NameArgument, when
from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, progress, say

if TYPE_CHECKING:
    from cereals_common.ledger.review import Submission

app = typer.Typer()


class _OpensWithSuspects(TyperGroup):
    """Runs `suspects` when no command is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["suspects", *args]
        return super().parse_args(ctx, args)


group = typer.Typer(
    cls=_OpensWithSuspects, help="Look over vendors' work and imports, the likeliest errors first."
)
app.add_typer(group, name="review")

IdsArgument = Annotated[list[int], typer.Argument(help="Ids from `cereals review` or its `list`.")]
Why = Annotated[str, typer.Option(help="Why; the vendor sees this.")]
VendorOption = Annotated[str | None, typer.Option(help="Only this vendor's.")]
AnnotatorOption = Annotated[str | None, typer.Option(help="Only this annotator's.")]
LimitOption = Annotated[int, typer.Option(min=1, max=10**9, help="The most to show.")]


@group.command()
def suspects(
    class_name: Annotated[
        str | None, typer.Option("--class", metavar="NAME", help="Only those about this class.")
    ] = None,
    vendor: VendorOption = None,
    annotator: AnnotatorOption = None,
    limit: LimitOption = 20,
    project: ProjectDir = Path(),
    json: JsonFlag = False,
) -> None:
    """List the likeliest errors among unreviewed submissions and imports. This is the default."""
    from cereals_common.ledger import classes, inspections, review, vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        vendor_id = vendors.named(tx, vendor).id if vendor else None
        class_id = classes.named(tx, class_name).id if class_name else None
        queue = inspections.queue(
            tx, limit, None, class_id, vendor_id=vendor_id, annotator=annotator
        )
        found, names = review.by_id(tx, queue), classes.names(tx)
        wrong, waiting = inspections.count_wrong(tx), len(inspections.backlog(tx, 0).new)
    if json:
        return print_json(
            [
                _as_json(found[id_]) | {"findings": [each.as_json(names) for each in findings]}
                for id_, findings in queue.items()
            ]
        )
    rows = [
        (
            *(id_, "looks wrong" if first.looks_wrong else "slight", first.describe(names)),
            "(sheet)" if first.kind == "answer" else found[id_].path,
            *(found[id_].vendor or "(import)", found[id_].annotator),
        )
        for id_, (first, *_) in queue.items()
    ]
    if rows:
        print_table(("id", "doubt", "the model finds", "image", "vendor", "annotator"), rows)
    if wrong is not None:
        say(f"Likely errors: {wrong:,}. The console's Review page shows them beside the model.")
    if waiting:
        say(f"Not inspected yet: {waiting:,}. `cereals review inspect` does that now.")
    elif wrong is None:
        say("There are no labels yet.")
    return None


@group.command()
def inspect(
    again: Annotated[
        bool, typer.Option("--again", help="Also those that have been inspected already.")
    ] = False,
    project: ProjectDir = Path(),
) -> None:
    """Look for wrong labels now, with models that did not train on them.

    A running campaign does this by itself, after each fit.
    """
    from cereals.trainer.inspecting import inspect_now
    from cereals_common.ledger import inspections
    from cereals_common.project import Project

    opened = Project.open(project)
    with progress() as show:
        count = inspect_now(opened, again, show)
    with opened.ledger.read() as tx:
        wrong = inspections.count_wrong(tx) or 0
    say(f"Inspected {count:,}. Likely errors: {wrong:,}; `cereals review` lists them.")


@group.command("list")
def list_submissions(
    vendor: VendorOption = None,
    annotator: AnnotatorOption = None,
    verdict: Annotated[
        Literal["unreviewed", "accepted", "rejected", "withdrawn", "late"] | None,
        typer.Option(help="Only those with this verdict; `accepted` includes `unreviewed`."),
    ] = None,
    disputed: Annotated[
        bool, typer.Option("--disputed", help="Only those on which checks found no majority.")
    ] = False,
    imports: Annotated[
        bool, typer.Option("--imports", help="List imports, in place of vendors' work.")
    ] = False,
    limit: LimitOption = 50,
    project: ProjectDir = Path(),
    json: JsonFlag = False,
) -> None:
    """List submissions, newest first."""
    from cereals_common.ledger import review, vendors
    from cereals_common.project import Project

    wanted: dict[str, Any] = {"annotator": annotator, "verdict": verdict}
    if verdict == "unreviewed":
        wanted |= {"verdict": "accepted", "trusted": False}
    with Project.open(project).ledger.read() as tx:
        vendor_id = vendors.named(tx, vendor).id if vendor else None
        found = review.listing(tx, limit, None, disputed, imports, vendor_id=vendor_id, **wanted)
    if json:
        return print_json([*map(_as_json, found)])
    rows = [
        (
            *(each.id, when(each.created_at), each.vendor, each.annotator, each.path),
            each.clicks,
            None if each.agreement is None else f"{each.agreement:.1%}",
            each.status,
            each.reason,
        )
        for each in found
    ]
    headings = "id", "time", "vendor", "annotator", "image", "clicks", "check", "verdict", "reason"
    return print_table(headings, rows)


def _as_json(found: "Submission") -> dict[str, Any]:
    return asdict(found) | {"status": found.status, "imported": found.imported}


@group.command()
def accept(ids: IdsArgument, project: ProjectDir = Path()) -> None:
    """Vouch for submissions or imports, which become known answers and are no longer doubted.

    A late submission is paid and used, if its task is queued.
    """
    from cereals_common.ledger import review
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        for each in set(ids):
            review.accept(tx, each, opened.settings)
    say(f"Submissions accepted: {len(set(ids))}.")


@group.command()
def reject(ids: IdsArgument, reason: Why, project: ProjectDir = Path()) -> None:
    """Reverse the charges of submissions, and offer their tasks again as rework.

    A rejected import is no longer used, until a corrected file replaces it.
    """
    from cereals_common.ledger import review
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        done = review.reject(tx, ids, reason, opened.settings)
    say(str(done))


@group.command()
def withdraw(
    vendor: NameArgument,
    annotator: AnnotatorArgument = None,
    reason: Why = "The project withdrew this work.",
    unpaid: Annotated[bool, typer.Option("--unpaid", help="Reverse its charges too.")] = False,
    project: ProjectDir = Path(),
) -> None:
    """Stop using a vendor's or an annotator's unreviewed work, and offer its tasks again.

    Tasks that the vendor closed by skipping are reopened.
    """
    from cereals_common.ledger import review, vendors
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        vendor_id = vendors.named(tx, vendor).id
        done = review.withdraw_all(tx, vendor_id, annotator, reason, opened.settings, unpaid)
    say(str(done))


@group.command()
def undo(ids: IdsArgument, project: ProjectDir = Path()) -> None:
    """Take back the last verdict on submissions, unless their tasks have been given out again."""
    from cereals_common.ledger import review
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        restored = [review.undo(tx, each, opened.settings) for each in sorted(set(ids))]
    for each in restored:
        say(f"Submission {each.id} is {each.status} again.")


@group.command()
def quality(project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """Show how each vendor and annotator has done on checks, and who is named or suspended."""
    from cereals_common.ledger import checks, standings, summaries
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        if json:
            return print_json([*map(asdict, checks.quality(tx))])
        annotators, concerns = summaries.by_annotator(tx), standings.concerns(tx)
    rows = []
    for vendor, staff in groupby(annotators, lambda each: each.vendor):
        for each in (replace(summaries.of_vendor(vendor, annotators), annotator="(all)"), *staff):
            agreement = None if each.agreement is None else f"{each.agreement:.1%}"
            clicks = round(each.clicks / max(each.submissions, 1))
            counts = each.submissions, clicks, each.capped, each.checks
            rows.append((vendor, each.annotator or "(unnamed)", *counts, agreement))
    print_table(
        ("vendor", "annotator", "submissions", "mean clicks", "capped", "checks", "agreement"), rows
    )
    if not any(each.checks for each in annotators):
        say("No check has been marked yet. The coordinator sets and marks them as work comes back.")
    for concern in concerns:
        say(str(concern))
    return None


@group.command()
def skips(limit: LimitOption = 50, project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """Show why vendors skipped tasks."""
    from cereals_common.ledger import review
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        found = review.skips(tx, limit)
    if json:
        return print_json([*map(asdict, found)])
    rows = [(each.task, each.path, each.vendor, each.reason) for each in found]
    return print_table(("task", "image", "vendor", "reason"), rows)
