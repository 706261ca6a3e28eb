"""`cereals export`."""

from pathlib import Path
from typing import Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, progress, say

app = typer.Typer()


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")],
    format_name: Annotated[
        str, typer.Option("--format", metavar="F", help="masks, coco, cvat or labelme.")
    ] = "masks",
    inpainted: Annotated[
        bool,
        typer.Option(
            "--inpainted",
            help="Fill gaps from `cereals inpaint`, and write DIR/origin and DIR/uncertainty.",
        ),
    ] = False,
    project: ProjectDir = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Write the labels. Masks are DIR/<image path>.png: class ids, and 255 where there is none."""
    from cereals_common.data.exporting import export_labels
    from cereals_common.data.formats.legend import IGNORE
    from cereals_common.project import Project

    with progress() as show:
        count = export_labels(
            Project.open(project),
            folder,
            format_name,
            lambda done: show("writing labels", done, 0),
            inpainted,
        )
    if as_json:
        print_json({"format": format_name, "images": count})
    else:
        mark = "255" if format_name == "masks" else IGNORE
        say(f"Wrote the labels of {count:,} images to {folder}. Unlabelled pixels are {mark}.")
