"""`cereals classes`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, say
from cereals_common.errors import BadInputError, UsageError
from cereals_common.report.figures import plural

if TYPE_CHECKING:
    from sqlalchemy import Connection

app = typer.Typer()
classes_app = typer.Typer(no_args_is_help=True)
app.add_typer(classes_app, name="classes", help="List or change the classes; ids never move.")

_EXAMPLE_SIDE = 384
From = Annotated[
    list[str] | None,
    typer.Option(
        "--from",
        metavar="CLASS",
        help="A class as which it has been labelled so far; repeat it for several. "
        "By default it may be in any.",
    ),
]
Unseen = Annotated[
    bool, typer.Option("--unseen", help="It is in nothing that has been labelled so far.")
]


@contextmanager
def _changing(folder: Path) -> Iterator["Connection"]:
    from cereals_common.project import Project

    ledger = Project.open(folder).ledger
    with ledger.exclusive("classes"), ledger.begin() as tx:
        yield tx


@classes_app.command("list")
def list_classes(project: ProjectDir = Path(), as_json: JsonFlag = False) -> None:
    """Show each class's id, name, colour, examples, history and description."""
    from cereals_common.ledger import class_examples, classes, outdated
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        known, examples = classes.listing(tx), class_examples.names(tx)
    counts = [len(examples.get(each.id, ())) for each in known]
    if as_json:
        print_json([vars(each) | {"examples": counts[each.id]} for each in known])
        return

    def history(own: classes.Class) -> str:
        if own.merged_into is not None:
            return f"merged into {known[own.merged_into].name}"
        return f"out of {outdated.origin(own, known)}" if own.comes_from else ""

    print_table(
        ["id", "name", "colour", "examples", "history", "description"],
        [(c.id, c.name, c.colour, counts[c.id], history(c), c.description) for c in known],
    )


@classes_app.command()
def add(
    name: str, parents: From = None, unseen: Unseen = False, project: ProjectDir = Path()
) -> None:
    """Add a class, which the next model will have. Earlier labels stop counting against it."""
    from cereals_common.ledger import classes

    with _changing(project) as tx:
        class_id = classes.add(tx, name, origin=_origin(parents, unseen))
        lines = [f"{name} is class {class_id}", *consequences(tx, name)]
    say("\n".join(lines))


@classes_app.command()
def origin(
    name: str, parents: From = None, unseen: Unseen = False, project: ProjectDir = Path()
) -> None:
    """Say again which classes an added class comes out of. No label is lost by a wrong answer."""
    from cereals_common.ledger import classes

    with _changing(project) as tx:
        classes.set_origin(tx, name, _origin(parents, unseen))
        lines = [*consequences(tx, name)] or [f"No earlier label hides {name}."]
    say("\n".join(lines))


def _origin(parents: list[str] | None, unseen: bool) -> list[str] | None:
    if parents and unseen:
        raise UsageError("give --from or --unseen, not both")
    return [] if unseen else parents or None


def consequences(tx: "Connection", name: str) -> Iterator[str]:
    """Yield lines that say what becomes of the labels which a class comes out of."""
    from shlex import quote

    from cereals_common.ledger import classes, outdated

    if not (own := classes.named(tx, name)).comes_from:
        return
    yield (
        f"So far {own.name} may be hidden in {outdated.origin(own, classes.listing(tx))}. Those "
        "labels still train the other classes, are left out of exports, and are asked about again "
        "where it matters."
    )
    if len(own.comes_from) == own.id:
        yield f"To narrow that: cereals classes origin {quote(own.name)} --from CLASS, or --unseen"


@classes_app.command()
def merge(
    name: str, into: Annotated[str, typer.Argument(metavar="INTO")], project: ProjectDir = Path()
) -> None:
    """Count all labels of NAME as INTO. NAME keeps its id, and is no longer offered."""
    from cereals_common.ledger import classes

    with _changing(project) as tx:
        classes.merge(tx, name, into)
    say(f"{name} now counts as {into}. Until more work comes in, `classes unmerge` undoes this.")


@classes_app.command()
def unmerge(name: str, project: ProjectDir = Path()) -> None:
    """Undo a merge, if no work has come in since."""
    from cereals_common.ledger import classes

    with _changing(project) as tx:
        classes.unmerge(tx, name)
    say(f"{name} has its own labels again")


@classes_app.command()
def rename(old: str, new: str, project: ProjectDir = Path()) -> None:
    """Rename a class; its id and its labels stay."""
    from cereals_common.ledger import classes

    with _changing(project) as tx:
        classes.rename(tx, old, new)
    say(f"{old} is now {new}")


@classes_app.command()
def describe(name: str, text: str, project: ProjectDir = Path()) -> None:
    """Set the guidance that annotators get with a class; '' removes it."""
    from cereals_common.ledger import classes

    with _changing(project) as tx:
        classes.describe(tx, name, text)
    say(f"{name} has {'a new' if text.strip() else 'no'} description")


@classes_app.command()
def examples(
    name: str,
    pictures: Annotated[
        list[Path] | None, typer.Argument(metavar="[PICTURE]...", exists=True, dir_okay=False)
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="First remove those it has.")] = False,
    project: ProjectDir = Path(),
) -> None:
    """Add pictures that show annotators a class, up to six. Every vendor can see them."""
    from cereals_common.data.images import decode
    from cereals_common.geometry.regions import Region
    from cereals_common.ledger import class_examples, classes
    from cereals_common.report.overlays import View, photo_jpeg
    from cereals_common.settings import load_settings

    if len(pictures := pictures or []) > class_examples.MAX_EXAMPLES or not (pictures or clear):
        raise UsageError(f"give from 1 to {class_examples.MAX_EXAMPLES} pictures, or --clear")
    settings, jpegs = load_settings(project).images, []
    for path in pictures:
        try:
            pixels = decode(path.read_bytes(), settings)
        except BadInputError as error:
            raise BadInputError(f"{path}: {error}") from None
        whole = Region.whole((pixels.shape[0], pixels.shape[1]))
        jpegs.append(photo_jpeg(pixels, View(whole, _EXAMPLE_SIDE)))
    with _changing(project) as tx:
        if clear:
            class_examples.clear(tx, name)
        for jpeg in jpegs:
            class_examples.add(tx, name, jpeg)
        count = len(class_examples.names(tx).get(classes.named(tx, name).id, ()))
    say(f"{name} has {plural(count, 'example')}")
