"""`cereals steer`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, say
from cereals_common.errors import NotFoundError, UsageError
from cereals_common.steering import HIGH_PRIORITY

if TYPE_CHECKING:
    from sqlalchemy import Connection

app = typer.Typer()
steer_app = typer.Typer(no_args_is_help=True)
app.add_typer(steer_app, name="steer", help="Tell the next rounds what matters most to you.")

Folder = Annotated[str, typer.Argument(help="Its path or URL, or its path within a source.")]
Image = Annotated[str, typer.Argument(help="Its path, the end of its path, or its id.")]


@contextmanager
def _changing(folder: Path) -> Iterator["Connection"]:
    from cereals_common.project import Project

    with Project.open(folder).ledger.begin() as tx:
        yield tx


def _url(typed: str) -> str:
    from cereals_common.data.sources import source_url

    return source_url(typed, Path())


@steer_app.command("list")
def list_steering(project: ProjectDir = Path(), as_json: JsonFlag = False) -> None:
    """Show the steering that is in force."""
    from cereals_common.ledger import steering
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        now = steering.summary(tx)
    if as_json:
        print_json(asdict(now))
    else:
        say("\n".join(now.lines()) or "Nothing is steered.")


@steer_app.command("class")
def prioritise(
    name: str,
    priority: Annotated[
        float, typer.Argument(help="1 is the usual; less makes it matter less.")
    ] = HIGH_PRIORITY,
    project: ProjectDir = Path(),
) -> None:
    """Spend more on a class, whose doubts count PRIORITY times, and lean the model towards it."""
    from cereals_common.ledger import steering

    with _changing(project) as tx:
        steering.set_priority(tx, name, priority)
    say(f"{name} has priority {priority:g} from the next round.")


@steer_app.command()
def prefer(folder: Folder, project: ProjectDir = Path()) -> None:
    """Buy three quarters of each round in this folder and the other preferred ones."""
    _mark(project, folder, preferred=True)


@steer_app.command("leave-out")
def leave_out(folder: Folder, project: ProjectDir = Path()) -> None:
    """Buy no more work in a folder. Its labels are still used."""
    _mark(project, folder, preferred=False)


def _mark(project: Path, folder: str, preferred: bool) -> None:
    from cereals_common.ledger import steering

    with _changing(project) as tx:
        done = steering.mark_folder(tx, steering.find_folder(tx, folder, _url(folder)), preferred)
    say(done)


@steer_app.command()
def label(image: Image, project: ProjectDir = Path()) -> None:
    """Have the next round label an image: all of it, or with 25 questions."""
    from cereals_common.ledger import steering

    with _changing(project) as tx:
        found = steering.find_image(tx, image, _url(image))
        steering.wish(tx, "label", found.id, None)
    say(f"The next round begins with {found.uri}.")


@steer_app.command()
def like(
    image: Image,
    at: Annotated[
        str | None, typer.Option(metavar="X,Y", help="A pixel of the thing that you want more of.")
    ] = None,
    project: ProjectDir = Path(),
) -> None:
    """Have the next round find more like an image, or like one thing in it."""
    from cereals_common.ledger import steering

    point = re.fullmatch(r" *(\d{1,9}) *[, ] *(\d{1,9}) *", at or "")
    if at is not None and not point:
        raise UsageError(f"--at takes a pixel as X,Y, such as 120,45, not {at!r}")
    with _changing(project) as tx:
        found = steering.find_image(tx, image, _url(image))
        steering.wish(tx, "like", found.id, (int(point[2]), int(point[1])) if point else None)
    say(f"The next round begins with more like {found.uri}{f' at {at}' if at else ''}.")


@steer_app.command()
def clear(
    what: Annotated[
        str | None, typer.Argument(help="A class, a folder or an image; by default, everything.")
    ] = None,
    project: ProjectDir = Path(),
) -> None:
    """Go back to the strategy's own choices."""
    from cereals_common.data.formats.classes import folded
    from cereals_common.ledger import steering

    with _changing(project) as tx:
        before = steering.summary(tx)
        if what is None:
            steering.clear(tx)
        else:

            def is_meant(path: str) -> bool:
                return path == _url(what) or f"/{path}".endswith(f"/{what.rstrip('/')}")

            if folded(what) in map(folded, before.priorities):
                steering.set_priority(tx, what, 1)
            for url in filter(is_meant, before.preferred + before.left_out):
                steering.unmark_folder(tx, url)
            named = (w for w in before.wishes if is_meant(w.path) or what == str(w.image_id))
            steering.cancel(tx, [each.id for each in named])
        after = steering.summary(tx)
    if what is not None and after == before:
        raise NotFoundError(f"{what} is not steered; `cereals steer list` shows what is")
    say("\n".join(after.lines()) or "Nothing is steered.")
