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
_COLUMNS = ("task", "annotator", "time", "clicks", "amount", "currency")


@vendor.command()
def add(name: NameArgument, project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """Register a vendor, and print its token, which is shown only this once."""
    from cereals_common.ledger import vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.begin() as tx:
        token = vendors.add(tx, name)
    _show_token(name, token, json)


@vendor.command("list")
def list_vendors(project: ProjectDir = Path(), json: JsonFlag = False) -> None:
    """List the vendors, with what each has earned."""
    from cereals_common.ledger import charges, vendors
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        found = [(v, charges.earned(tx, v.id, charges.Period())) for v in vendors.listing(tx)]
    if json:
        print_json([{"name": v.name, "revoked": v.revoked, "earned": _exact(e)} for v, e in found])
    else:
        rows = [(v.name, "revoked" if v.revoked else "active", _in_words(e)) for v, e in found]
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

    with Project.open(project).ledger.begin() as tx:
        token = vendors.rotate(tx, name, overlap * 3600)
    _show_token(name, token, json)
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
        print_table(_COLUMNS, rows)
        say(f"Tasks: {len(rows)}. Total: {_in_words(totals)}.")


def when(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _show_token(name: str, token: str, json: bool) -> None:
    if json:
        print_json({"name": name, "token": token})
    else:
        say(f"The token of {name}, which cannot be shown again:", stderr=True)
        say(token)


def _exact(totals: dict[str, Decimal]) -> dict[str, str]:
    from cereals_common.settings.money import format_amount

    return {unit or "clicks": format_amount(amount, unit) for unit, amount in totals.items()}


def _in_words(totals: dict[str, Decimal]) -> str:
    return " and ".join(f"{amount} {unit}" for unit, amount in _exact(totals).items()) or "0"


def _inert(text: str) -> str:
    """Spreadsheets read a cell as a formula or a number, quoted or not, unless a letter leads."""
    return text if not text or text[0].isalpha() else f"'{text}"
