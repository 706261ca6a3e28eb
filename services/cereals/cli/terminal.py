"""Options and output that the commands share. Users' text is never read as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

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

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 240  # a pipe has no edge
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def printable(value: object) -> str:
    """Text without the control characters that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def say(message: str, *, stderr: bool = False) -> None:
    """Print a line; a command that may print JSON says everything else on stderr."""
    console(stderr).print(printable(message), soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str, allow_nan=False))


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None
) -> None:
    """None shows as a dash, and a column of figures is set to the right."""
    from rich import box
    from rich.table import Table

    cells = [["-" if cell is None else printable(cell) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, title=title, title_justify="left", show_edge=False)
    for at, heading in enumerate(headings):
        figures = all(row[at].strip("0123456789.,%×-s ") == "" for row in cells)
        table.add_column(heading, justify="right" if figures else "left", overflow="fold")
    for row in cells:
        table.add_row(*row)
    console(False).print(table)


@contextmanager
def progress() -> Iterator[Report]:
    """A bar on stderr that vanishes at the end; nothing where that is not a terminal."""
    from rich import progress as bars

    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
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
