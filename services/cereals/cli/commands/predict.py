"""`cereals predict`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cereals.cli.commands.layouts import counted, passed_over
from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, progress, say
from cereals_common.errors import BadInputError, UsageError
from cereals_common.report.figures import plural

app = typer.Typer()


@app.command()
def predict(
    images: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    out: Annotated[Path, typer.Argument(metavar="DIR", help="Where the masks go.")],
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A model file, in place of the project's current model."),
    ] = None,
    pattern: Annotated[
        str,
        typer.Option(
            "--images", metavar="PATTERN", help="Which files are images, such as 'photos/*.png'."
        ),
    ] = "",
    project: ProjectDir = Path(),
    json: JsonFlag = False,
) -> None:
    """Write the model's mask of each image to DIR/<image path>.png, as class ids.

    Your own files in DIR are never replaced. Unreadable images are named and skipped, and the exit
    status is then 1.
    """
    from cereals_common.data import sources
    from cereals_common.data.layout import Layout, count_kinds, describe
    from cereals_common.data.words import series
    from cereals_common.models.files import load_model
    from cereals_common.project import Project
    from cereals_common.scoring.predict import mask_targets, predict_files
    from cereals_common.settings import load_settings

    settings = load_settings(project)
    layout = Layout(settings.labels.pattern, settings.labels.image_pattern)
    with suppress(UsageError):  # with a model file, there need be no project
        if not pattern and (
            saved := sources.load(opened := Project.open(project), str(images.resolve()))
        ):
            layout = sources.fresh_layout(opened, saved, sources.AS_SAVED)
    layout = replace(layout, images=pattern or layout.images)
    targets, files = mask_targets(images, layout, settings.images.max_pixels)
    if masks := files["labels"] + files["extras"]:
        say(f"Left out as masks: {counted(describe(map(series, masks)))}", stderr=True)
    if others := files["videos"] + files["others"]:
        say(passed_over(count_kinds(others)), stderr=True)
    segmenter = load_model(
        model or Project.open(project).model_bytes(), factory=settings.model.factory
    )
    failed = {}
    with progress() as report:
        outcomes = predict_files(segmenter, targets, out, settings.images)
        for done, (path, error) in enumerate(outcomes, 1):
            if error:
                failed[str(path)] = str(error)
                say(f"skipped {error}", stderr=True)
            report("Predicting", done, len(targets))
    written = len(targets) - len(failed)
    if json:
        print_json({"masks": written, "classes": segmenter.classes, "failed": failed})
    else:
        say(f"Wrote {plural(written, 'mask')} to {out}")
    if failed:
        raise BadInputError(f"{len(failed)} of {len(targets)} images could not be read")
