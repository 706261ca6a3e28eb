"""Starting a project, and giving it images."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.commands.layouts import ImagePattern, LabelPattern, counted, passed_over
from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, progress, say
from cereals_common.errors import UsageError

if TYPE_CHECKING:
    from cereals_common.data.ingest import Ingested

app = typer.Typer()

_FIRST_SETTINGS = """\
# Every setting has a default; docs/settings.md lists them all. To change one, remove its "#".

# price:                 # unset, work is counted in clicks; a currency needs budget.total
#   currency: USD
#   fee: 0.05            # for each drawn task
#   per_click: 0.01
#   per_answer: 0.01
# budget:
#   total: 50000 clicks  # or, with a currency, 300 USD
# round:
#   approval: true
# tasks:
#   instructions: Label every pixel inside the outline.
"""
_SHOWN = 10
_ROLES = {
    "images": "Images",
    "videos": "Videos",
    "labels": "Masks",
    "extras": "Instances, overlays",
}


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The new project's folder.")],
    classes: Annotated[
        Path, typer.Option(metavar="FILE", help="One class name a line; ids count from 0.")
    ],
) -> None:
    """Start a project."""
    from cereals_common.data.formats.classes import read_classes
    from cereals_common.ledger.classes import describe, names
    from cereals_common.project import Project
    from cereals_common.settings import SETTINGS_FILE

    entries = read_classes(classes)
    project = Project.create(folder, [(entry.name, entry.colour) for entry in entries])
    with project.ledger.begin() as tx:
        if (known := names(tx)) != [entry.name for entry in entries]:
            raise UsageError(
                f"{folder} is already a project, of {', '.join(known)}; "
                "change its classes with `cereals classes`"
            )
        for entry in entries:
            if entry.description:
                describe(tx, entry.name, entry.description)
    if not (folder / SETTINGS_FILE).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SETTINGS_FILE).write_text(_FIRST_SETTINGS)
    say(f"Classes: {', '.join(f'{name} ({number})' for number, name in enumerate(known))}")
    say(f"{folder} is a project of {len(known)} classes. Next, in it: cereals ingest IMAGES")


@app.command()
def ingest(
    source: Annotated[str, typer.Argument(help="A folder, or s3://bucket/prefix.")],
    every: Annotated[
        int, typer.Option(min=1, metavar="N", help="Take every Nth frame of each folder.")
    ] = 1,
    fps: Annotated[
        float | None,
        typer.Option(
            min=0, max=1000, metavar="N", help="Take N frames a second of each video; 0 takes none."
        ),
    ] = None,
    labels: LabelPattern = None,
    images: ImagePattern = None,
    project: ProjectDir = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Add images and videos' frames to the pool. `cereals run` goes on watching their source."""
    from cereals_common.data import ingest
    from cereals_common.data.sources import Patterns
    from cereals_common.project import Project

    opened, url = Project.open(project), ingest.source_url(source, Path())
    with progress() as show:
        report = partial(show, "reading images")
        found = ingest.ingest(
            opened,
            url,
            every,
            retry=True,
            report=report,
            patterns=Patterns(labels, images),
            fps=fps,
        )
    if as_json:
        print_json(vars(found))
    else:
        say("\n".join(_describe(found)))


def _describe(found: "Ingested") -> Iterator[str]:
    yield (
        f"{found.new:,} new images, {found.duplicates:,} duplicates, "
        f"{found.unchanged:,} already known, {len(found.set_aside):,} set aside"
    )
    yield from (f"  {path}: {reason}" for path, reason in [*found.set_aside.items()][:_SHOWN])
    if len(found.set_aside) > _SHOWN:
        yield "  `cereals status --set-aside` lists the rest"
    for role, heading in _ROLES.items():
        if role in found.layout:
            yield f"{heading}: {counted(found.layout[role])}"
    if found.masks:
        yield (
            f"Left out {len(found.masks):,} files as masks; `cereals import` reads labels. "
            "If that is wrong, --images PATTERN says which files are images."
        )
    if found.between:
        yield f"Left out {found.between:,} images between those taken."
    if found.passed_over:
        yield passed_over(found.passed_over)
    for url, count in found.moved.items():
        yield f"Followed {count:,} images that have moved here from {url}."
