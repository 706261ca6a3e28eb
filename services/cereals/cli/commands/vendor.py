"""`cereals vendor`: who may label, and what they have earned."""

import csv
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, say
from cereals_common.errors import UsageError

app = typer.Typer()
vendor = typer.Typer(help="Manage labelling vendors and their tokens.", no_args_is_help=True)
app.add_typer(vendor, name="vendor")

NameArgument = Annotated[str, typer.Argument(help="The vendor's name.")]
AnnotatorArgument = Annotated[
    str | None, typer.Argument(help="An annotator's id at that vendor. Unset, the whole vendor.")
]
_COLUMNS = ("task", "annotator", "time", "clicks", "amount", "currency")


@vendor.command()
def add(name: NameArgument, project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """Register a vendor, and print its token, which is shown only this once."""
    from cereals_common.ledger import vendors
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        token = vendors.add(tx, name)
    _show_token(name, token, opened.settings.labeller.url, json)


@vendor.command("list")
def list_vendors(project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """List the vendors, with the state of each and what it has earned."""
    from cereals_common.ledger import charges, standings, vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        known, found = standings.read(tx), []
        for v in vendors.listing(tx):
            state = "revoked" if v.revoked else known.get((v.id, ""), standings.Standing()).state
            found.append((v, state, charges.earned(tx, v.id, charges.Period())))
    if json:
        print_json(
            [
                {"name": v.name, "revoked": v.revoked, "state": state, "earned": _exact(earned)}
                for v, state, earned in found
            ]
        )
    else:
        rows = [(v.name, state, _in_words(earned)) for v, state, earned in found]
        print_table(("vendor", "state", "earned"), rows)


@vendor.command()
def rotate(
    name: NameArgument,
    overlap: Annotated[
        float, typer.Option(min=0, max=8760, help="Hours for which earlier tokens still work.")
    ] = 24,
    project: ProjectDir = Path(),
    json: JsonFlag = False,
) -> None:
    """Print a new token for a vendor; this also readmits a revoked one."""
    from cereals_common.ledger import vendors
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        token = vendors.rotate(tx, name, overlap * 3600)
    _show_token(name, token, opened.settings.labeller.url, json)
    say(f"Earlier tokens stop working within {overlap:g} hours.", stderr=True)


@vendor.command()
def revoke(name: NameArgument, project: ProjectDir = Path()) -> None:
    """End a vendor's tokens and leases at once. Its work and its statement stay."""
    from cereals_common.ledger import vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.begin() as tx:
        ended = vendors.revoke(tx, name)
    say(f"Revoked {name}. Leased tasks that are back in the queue: {ended}.")


@vendor.command()
def suspend(
    name: NameArgument,
    annotator: AnnotatorArgument = None,
    reason: Annotated[str, typer.Option(help="Why, for `status`.")] = "the owner decided so",
    project: ProjectDir = Path(),
) -> None:
    """Give a vendor or an annotator no more work, and buy its validation labels again."""
    from cereals_common.ledger import standings, supervision, vendors
    from cereals_common.project import Project

    opened = Project.open(project)
    with opened.ledger.begin() as tx:
        worker = vendors.named(tx, name).id, annotator or ""
        supervision.suspend(tx, *worker, reason, opened.settings)
        concerns = standings.concerns(tx, worker)
    say(str(concerns[0]) if concerns else f"Suspended {name}, which is also revoked.")


@vendor.command()
def reinstate(
    name: NameArgument,
    annotator: AnnotatorArgument = None,
    exempt: Annotated[
        bool, typer.Option("--exempt", help="Never again check, name or suspend it automatically.")
    ] = False,
    project: ProjectDir = Path(),
) -> None:
    """Let a named or suspended vendor or annotator work, with a clean record."""
    from cereals_common.ledger import standings, vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.begin() as tx:
        found = vendors.named(tx, name)
        standings.reinstate(tx, found.id, annotator or "", exempt)
        barred = found.id not in standings.working(tx)
    say(f"Reinstated {annotator or name}, who is {'exempt' if exempt else 'checked as if new'}.")
    if barred:
        say(f"But {name} is still {'revoked' if found.revoked else 'suspended'}, and gets no work.")


@vendor.command()
def statement(
    name: NameArgument,
    since: Annotated[datetime | None, typer.Option(help="The start, in UTC.")] = None,
    before: Annotated[datetime | None, typer.Option(help="The end, in UTC, left out.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    project: ProjectDir = Path(),
    json: JsonFlag = False,
) -> None:
    """Show what a vendor earned: a line for each task, less any reversal."""
    from cereals_common.ledger import charges, vendors
    from cereals_common.project import Project
    from cereals_common.settings.money import format_amount

    if as_csv and json:
        raise UsageError("give --csv or --json, not both")
    if since and before and before < since:
        raise UsageError(f"--before {before} is earlier than --since {since}")
    period = charges.Period(
        since.replace(tzinfo=UTC).timestamp() if since else charges.Period.start,
        before.replace(tzinfo=UTC).timestamp() if before else charges.Period.end,
    )
    with Project.open(project).ledger.read() as tx:
        lines = charges.statement(tx, vendors.named(tx, name).id, period)
    totals: dict[str, Decimal] = {}
    rows = []
    for line in lines:
        totals[line.currency] = totals.get(line.currency, 0) + line.amount
        amount = Decimal(format_amount(line.amount, line.currency))
        rows.append(
            (line.task, line.annotator, when(line.time), line.clicks, amount, line.currency)
        )
    if json:
        listed = [dict(zip(_COLUMNS, row, strict=True)) for row in rows]
        print_json({"vendor": name, "lines": listed, "totals": _exact(totals)})
    elif as_csv:
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(_COLUMNS)
        writer.writerows((task, _inert(annotator), *rest) for task, annotator, *rest in rows)
    else:
        notes = ["rejected" if line.clicks <= 0 and line.amount <= 0 else "" for line in lines]
        print_table((*_COLUMNS, "note"), [(*r, n) for r, n in zip(rows, notes, strict=True)])
        say(f"Tasks: {len(rows)}. Total: {_in_words(totals)}.")


def when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _show_token(name: str, token: str, page_url: str | None, json: bool) -> None:
    link = f"{page_url.rstrip('/')}/#{token}" if page_url else None
    if json:
        print_json({"name": name, "token": token} | ({"link": link} if link else {}))
    else:
        say(f"The token of {name}, which cannot be shown again:", stderr=True)
        say(token)
        if link:
            say(f"Its annotators can answer questions at {link}", stderr=True)


def _exact(totals: dict[str, Decimal]) -> dict[str, str]:
    from cereals_common.settings.money import format_amount

    return {unit or "clicks": format_amount(amount, unit) for unit, amount in totals.items()}


def _in_words(totals: dict[str, Decimal]) -> str:
    return " and ".join(f"{amount} {unit}" for unit, amount in _exact(totals).items()) or "0"


def _inert(text: str) -> str:
    """Spreadsheets read a cell as a formula or a number, quoted or not, unless a letter leads."""
    return text if not text or text[0].isalpha() else f"'{text}"
