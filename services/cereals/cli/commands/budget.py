"""Seeing and changing the total budget."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, say
from cereals_common.errors import UsageError

if TYPE_CHECKING:
    from cereals_common.ledger.charges import Totals

app = typer.Typer()


@app.command()
def budget(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[set AMOUNT]",
            help="Such as `set 300 USD`, `set 50000 clicks`, or `set none` for no limit.",
        ),
    ] = None,
    project: ProjectDir = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Show the total budget, or change it for every running service at once."""
    from cereals_common.ledger import budget, charges
    from cereals_common.project import Project
    from cereals_common.settings.money import Budget

    opened = Project.open(project)
    settings = opened.settings
    if words:
        if words[0] != "set" or not (typed := " ".join(words[1:])):
            raise UsageError("to change the budget, run it as in `cereals budget set 300 USD`")
        total = None if typed.lower() == charges.NO_TOTAL else Budget.parse(typed)
        with opened.ledger.begin() as tx:
            budget.set_total(tx, total, settings)
    with opened.ledger.read() as tx:
        totals, notices = charges.totals(tx, settings), budget.notices(tx, settings)
    if as_json:
        limits = {"total": totals.total, "left": totals.left}
        print_json(
            {name: limit and limit.typed() for name, limit in limits.items()}
            | {"spent": totals.spent, "expected": totals.expected, "notices": notices}
            | {"currency": settings.price.currency}
        )
    else:
        print_budget(totals, settings.price.currency, notices)


def print_budget(totals: "Totals", currency: str, notices: list[str]) -> None:
    """Print what is paid, what is out and what is left, under headings as in `status`."""
    from cereals_common.settings.money import describe

    say(f"{'Paid':8}{describe(totals.spent, currency)}")
    if totals.reserved:
        expected, most = (describe(each, currency) for each in (totals.expected, totals.most))
        say(f"{'To pay':8}about {expected} for the open tasks, and at most {most}")
    left = f"{totals.total}, with {totals.left} left" if totals.total else "no total is set"
    say(f"{'Budget':8}{left}")
    for notice in notices:
        say(f"{'':8}{notice}")
