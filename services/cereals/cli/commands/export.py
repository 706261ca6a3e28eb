"""`cereals export`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, progress, say
from cereals_common.errors import UsageError

if TYPE_CHECKING:
    from cereals_common.data.export_dataset import DatasetSummary

app = typer.Typer()
_FORMATS = ("masks", "dataset", "coco", "cvat", "labelme", "points")


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write.")],
    format_name: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="F",
            help="masks, coco, cvat or labelme; dataset for images and masks, split for training; "
            "points for a table of answers.",
        ),
    ] = "masks",
    inpainted: Annotated[
        bool,
        typer.Option(
            "--inpainted",
            help="Fill gaps from `cereals inpaint`, and write each pixel's origin and uncertainty.",
        ),
    ] = False,
    confident: Annotated[
        bool,
        typer.Option(
            "--confident",
            help="In an inpainted dataset, keep only the labels within the inpainting's threshold, "
            "as the other formats do.",
        ),
    ] = False,
    keep_outdated: Annotated[
        bool,
        typer.Option(
            "--outdated", help="Keep the labels that may hide a class which was added after them."
        ),
    ] = False,
    project: ProjectDir = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Write the labels. Masks are DIR/<image path>.png: class ids, and 255 where there is none."""
    from cereals_common.data.export_dataset import export_dataset
    from cereals_common.data.export_points import FILE, export_points
    from cereals_common.data.exporting import export_labels
    from cereals_common.data.formats.legend import IGNORE
    from cereals_common.ledger import outdated
    from cereals_common.project import Project

    if format_name not in _FORMATS:
        raise UsageError(f"cannot write {format_name!r}; the formats are {', '.join(_FORMATS)}")
    if confident and not inpainted:
        raise UsageError("--confident chooses among inpainted labels; give --inpainted too")
    if inpainted and format_name == "points":
        raise UsageError("a table of points holds only people's answers; leave out --inpainted")
    opened = Project.open(project)
    with opened.ledger.read() as tx:
        if (hidden := outdated.hidden_classes(tx)) and not keep_outdated:
            advice = "--outdated keeps them; `cereals classes origin` narrows them down"
            say(f"Leaving out outdated labels, as {'; '.join(hidden)}. {advice}.", stderr=True)
    with progress() as show:

        def report(done: int) -> None:
            show("writing labels", done, 0)

        if format_name == "dataset":
            summary = export_dataset(opened, folder, report, inpainted, confident, keep_outdated)
            figures = {"images": summary.train + summary.val, **vars(summary)}
            message = "\n".join(_describe(summary, folder, inpainted and not confident))
        elif format_name == "points":
            figures = {"answers": (count := export_points(opened, folder, keep_outdated))}
            message = f"Wrote {count:,} answers to {folder / FILE}."
        else:
            count = export_labels(opened, folder, format_name, report, inpainted, keep_outdated)
            figures, mark = {"images": count}, "255" if format_name == "masks" else IGNORE
            message = (
                f"Wrote the labels of {count:,} images to {folder}. Unlabelled pixels are {mark}."
            )
    if as_json:
        print_json({"format": format_name, **figures})
    else:
        say(message)


def _describe(summary: "DatasetSummary", folder: Path, dense: bool) -> Iterator[str]:
    yield f"Wrote {summary.train:,} training and {summary.val:,} validation images to {folder}."
    people, machine, nobody = (
        summary.pixels[origin] / max(1, summary.pixels.total())
        for origin in ("people", "machine", "nobody")
    )
    yield (
        f"Of the training pixels, people labelled {people:.2%} and the machine {machine:.2%}; "
        f"{nobody:.2%} are 255, for no label."
    )
    if dense:
        yield "The machine's labels are there however unsure; --confident keeps only the sure ones."
    elif not machine and nobody > 0.5:
        yield "For dense masks, run `cereals inpaint` and export with --inpainted."
    if not summary.val:
        yield "There are too few labelled images to validate on any, which most trainers need."
    elif summary.val_chosen_here:
        yield "The project has no validation labels, so those images were chosen at random."
    if summary.not_inpainted:
        yield f"{summary.not_inpainted:,} newer images are not filled; run `cereals inpaint` again."
    if summary.unreadable:
        name, why = next(iter(summary.unreadable.items()))
        yield f"Left out {len(summary.unreadable):,} unreadable images, such as {name}: {why}."
