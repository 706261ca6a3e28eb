"""From a folder of images to the question page, in one command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.commands.classes import consequences
from cereals.cli.commands.setup import ingest
from cereals.cli.terminal import ProjectDir, say
from cereals_common.errors import UsageError

if TYPE_CHECKING:
    from cereals_common.project import Project

app = typer.Typer()
_FIRST_SETTINGS = """\
# docs/settings.md lists every setting.
selection:
  strategy: questions
tasks:
  whole_image: true # false shows annotators only the surroundings of each point
"""


@app.command()
def label(
    images: Annotated[str, typer.Argument(help="A folder, or s3://bucket/prefix.")],
    classes: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="One class a line, as `name` or `name -- description`. A new project needs it.",
        ),
    ] = None,
    project: ProjectDir = Path(),
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Answer one-key questions in a page, while a model learns from them."""
    from cereals.cli.sitting import run_sitting

    opened = _open_or_create(project, classes, images)
    ingest(images, project=opened.folder)
    run_sitting(opened, browser)


def _open_or_create(folder: Path, classes_file: Path | None, images: str) -> "Project":
    """Open or make a project, and give it the file's descriptions and its classes that are new."""
    from cereals_common.data.formats.classes import folded, read_classes
    from cereals_common.ledger import classes
    from cereals_common.project import Project
    from cereals_common.settings import SETTINGS_FILE

    if not (images.startswith("s3://") or Path(images).exists()):  # before anything is made
        raise UsageError(f"there is no folder {images}")
    is_new = not ((folder / SETTINGS_FILE).exists() or (folder / "state").exists())
    if classes_file is None:
        if is_new:
            raise UsageError(f"there is no project in {folder.resolve()}; give --classes FILE")
        return Project.open(folder)
    entries = read_classes(classes_file)
    if is_new:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SETTINGS_FILE).write_text(_FIRST_SETTINGS)
        say(f"Starting a project in {folder.resolve()}")
    project = Project.create(folder, [(entry.name, entry.colour) for entry in entries])
    with project.ledger.begin() as tx:
        known = classes.names(tx)
        for name, entry in zip(known, entries, strict=False):
            if folded(name) != folded(entry.name):
                raise UsageError(
                    f"{classes_file} has {entry.name!r} where the project in {project.folder} has "
                    f"{name!r}; put new classes last, or name another folder with --project"
                )
        for entry in entries[len(known) :]:
            classes.add(tx, entry.name, entry.colour)
            for line in consequences(tx, entry.name):
                say(line)
        for entry in entries:
            if entry.description:
                classes.describe(tx, entry.name, entry.description)
    return project
