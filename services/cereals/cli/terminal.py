"""Options and output that the commands share. Users' text is never read as markup."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals_common.report.figures import duration

if TYPE_CHECKING:
    from rich.console import Console

ProjectDir = Annotated[
    Path,
    typer.Option(
        "--project", envvar="CEREALS_PROJECT", metavar="DIR", help="The project's folder."
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Report = Callable[[str, int, int], None]
"""Takes what is being done, how much of it is done, and the total, which is 0 if unknown."""


@cache
def console(stderr: bool) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    """The value as text, with control characters escaped so that no terminal obeys them."""
    if (text := str(value)).isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(message: str, *, stderr: bool = False) -> None:
    """Print a line; a command that may print JSON says everything else on stderr."""
    console(stderr).print(printable(message), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str, allow_nan=False))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """Print rows in aligned columns, with None as a dash and figures set to the right.

    Rich's tables take half a minute over a statement of 100,000 lines.
    """
    cells = [["-" if cell is None else _one_line(cell) for cell in row] for row in rows]
    columns = []
    for heading, *column in zip(headings, *cells, strict=True):
        width = max(map(len, (heading, *column)))
        figures = not any(cell.strip("0123456789.,%×-s ") for cell in column)
        align = str.rjust if figures else str.ljust
        columns.append([align(cell, width) for cell in (heading, "-" * len(heading), *column)])
    lines = ["   ".join(row).rstrip() for row in zip(*columns, strict=True)]
    print(*([printable(title)] if title else []), *lines, sep="\n", flush=True)


def _one_line(cell: object) -> str:
    return printable(cell).replace("\n", " ")


@contextmanager
def progress() -> Iterator[Report]:
    """Show a progress bar on stderr, if that is a terminal, and yield the function to update it."""
    from rich import progress as bars
    from rich.text import Text

    class TimeLeft(bars.ProgressColumn):
        def render(self, task: bars.Task) -> Text:
            return Text(f"about {duration(left)} left" if (left := task.time_remaining) else "")

    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        TimeLeft(),
        speed_estimate_period=600,  # a shard may take minutes
        console=console(True),
        transient=True,
        refresh_per_second=4,
        disable=not console(True).is_terminal,
    ) as bar:

        def report(doing: str, done: int, total: int) -> None:
            doing = printable(doing)
            if bar.tasks and bar.tasks[0].description != doing:
                bar.remove_task(bar.tasks[0].id)
            task = bar.tasks[0].id if bar.tasks else bar.add_task(doing, total=None)
            bar.update(task, completed=done, total=total or None)

        yield report
