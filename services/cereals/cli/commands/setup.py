"""Starting a project, and giving it images and classes."""

from pathlib import Path
from typing import Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, progress, say
from cereals_common.errors import UsageError

app = typer.Typer()
classes_app = typer.Typer(no_args_is_help=True)
app.add_typer(classes_app, name="classes", help="List, add or rename classes; ids never move.")

_FIRST_SETTINGS = """\
# Every setting has a default; docs/settings.md lists them all. To change one, remove its "#".

# budget:
#   total: 50000 clicks
# round:
#   approval: true
# tasks:
#   instructions: Label every pixel inside the outline.
"""
_SHOWN = 10


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The new project's folder.")],
    classes: Annotated[
        Path, typer.Option(metavar="FILE", help="One class name a line; ids count from 0.")
    ],
) -> None:
    """Start a project."""
    from cereals_common.data.formats.classes import read_classes
    from cereals_common.ledger.classes import names
    from cereals_common.project import Project
    from cereals_common.settings import SETTINGS_FILE

    entries = read_classes(classes)
    project = Project.create(folder, [(entry.name, entry.colour) for entry in entries])
    with project.ledger.read() as tx:
        if (known := names(tx)) != [entry.name for entry in entries]:
            raise UsageError(
                f"{folder} is already a project, of {', '.join(known)}; "
                "change its classes with `cereals classes`"
            )
    if not (folder / SETTINGS_FILE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SETTINGS_FILE).write_text(_FIRST_SETTINGS)
    say(f"{folder} is a project of {len(known)} classes. Next, in it: cereals ingest IMAGES")


@app.command()
def ingest(
    source: Annotated[str, typer.Argument(help="A folder, or s3://bucket/prefix.")],
    every: Annotated[
        int, typer.Option(min=1, metavar="N", help="Take every Nth frame of each folder.")
    ] = 1,
    project: ProjectDir = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Add images to the pool. `cereals run` goes on watching their source."""
    from cereals_common.data import ingest
    from cereals_common.project import Project

    opened, url = Project.open(project), ingest.source_url(source, Path())
    with progress() as show:
        found = ingest.ingest(
            opened, url, every, retry=True, report=lambda *count: show("reading images", *count)
        )
    if as_json:
        print_json(vars(found))
        return
    say(
        f"{found.new:,} new images, {found.duplicates:,} duplicates, "
        f"{found.unchanged:,} already known, {len(found.set_aside):,} set aside"
    )
    for path, reason in [*found.set_aside.items()][:_SHOWN]:
        say(f"  {path}: {reason}")
    if len(found.set_aside) > _SHOWN:
        say("  `cereals status --set-aside` lists the rest")
    if found.masks:
        say(
            f"Left out {len(found.masks):,} files that are named like masks, such as "
            f"{found.masks[0]}; `cereals import` reads labels."
        )


@classes_app.command("list")
def list_classes(project: ProjectDir = Path(), as_json: JsonFlag = False) -> None:
    """Show each class's id, name and colour."""
    from cereals_common.ledger import classes
    from cereals_common.project import Project

    with Project.open(project).ledger.read() as tx:
        listing = [vars(entry) for entry in classes.listing(tx)]
    if as_json:
        print_json(listing)
    else:
        print_table(["id", "name", "colour"], [[*entry.values()] for entry in listing])


@classes_app.command()
def add(name: str, project: ProjectDir = Path()) -> None:
    """Add a class, which the next model will have."""
    from cereals_common.ledger import classes
    from cereals_common.project import Project

    with Project.open(project).ledger.begin() as tx:
        class_id = classes.add(tx, name)
    say(f"{name} is class {class_id}")


@classes_app.command()
def rename(old: str, new: str, project: ProjectDir = Path()) -> None:
    """Rename a class; its id and its labels stay."""
    from cereals_common.ledger import classes
    from cereals_common.project import Project

    with Project.open(project).ledger.begin() as tx:
        classes.rename(tx, old, new)
    say(f"{old} is now {new}")
