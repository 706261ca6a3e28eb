"""`cereals import`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from cereals.cli.commands.layouts import ImagePattern, LabelPattern, counted, passed_over
from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, progress, say

if TYPE_CHECKING:
    from cereals_common.data.importing import Imported

app = typer.Typer()


class _ShareMayBeLeftOut(TyperCommand):
    """Typer has no option whose value is optional, so a bare `--validation` is given its 1."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--validation" in args:
            after = args.index("--validation") + 1
            if not re.fullmatch(r"-?\d*[.,]?\d+%?", "".join(args[after : after + 1])):
                args = [*args[:after], "1", *args[after:]]
        return super().parse_args(ctx, args)


def _share(text: str) -> float:
    share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= share <= 1:
        raise typer.BadParameter(f"{text} is no share; give one from 0 to 1, such as 0.2 or 20%")
    return share


@app.command("import", cls=_ShareMayBeLeftOut)
def import_(
    path: Annotated[Path, typer.Argument(help="A label file, a folder or a ZIP archive.")],
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="F",
            help="masks, cityscapes, coco, cvat, voc, labelme, label-studio or yolo. "
            "By default it is recognised from the files.",
        ),
    ] = None,
    validation: Annotated[
        float | None,
        typer.Option(
            metavar="[SHARE]",
            parser=_share,
            help="Validate on these images and never train on them: on all, or on a share of them.",
        ),
    ] = None,
    labels: LabelPattern = None,
    images: ImagePattern = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Store nothing, and draw a contact sheet of the labels on their images.",
        ),
    ] = False,
    project: ProjectDir = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Add existing labels to images in the pool. A corrected file replaces its earlier import."""
    from cereals_common.data.importing import import_labels
    from cereals_common.data.sources import Patterns
    from cereals_common.project import Project

    with progress() as show:
        done = import_labels(
            Project.open(project),
            path,
            format_name,
            validation or 0,
            lambda *count: show("reading labels", *count),
            patterns=Patterns(labels, images),
            dry_run=dry_run,
            found=lambda found: say(f"Labels: {counted(found.layout)}", stderr=as_json),
        )
    if as_json:
        print_json(vars(done))
        return
    say("\n".join(_describe(done, bool(validation) and not dry_run)))
    if labelled := sum(done.shares.values()):
        shares = [*done.shares.items(), ("(no label)", max(0, round(1 - labelled, 9)))]
        print_table(["class", "pixels"], [(name, _percent(share)) for name, share in shares])
    if dry_run:
        say(f"Nothing was stored. Check the labels in {done.contact_sheet}")


def _percent(share: float) -> str:
    return f"{share:.3%}" if 0 < share < 0.001 else f"{share:.1%}"


def _describe(done: "Imported", validating: bool) -> Iterator[str]:
    yield (
        f"{'Would import' if done.contact_sheet else 'Imported'} {done.format}: "
        f"{done.new:,} images new, {done.replaced:,} replaced, {done.unchanged:,} unchanged."
    )
    if done.rejected:
        yield (
            f"Of the unchanged, {done.rejected:,} were rejected in review, and stay unused; "
            "see `cereals review list --imports --verdict rejected`."
        )
    if done.values:
        yield f"In the masks, {'; '.join(done.values)}."
    if done.undrawn_pixels == "unlabelled":
        yield "Undrawn pixels stay unlabelled; labels.background can name a class for them."
    elif done.undrawn_pixels:
        yield f"Undrawn pixels are the class {done.undrawn_pixels!r}."
    if done.undrawn:
        yield f"Nothing is drawn on {done.undrawn:,} images, so they get no labels."
    if done.withdrawn:
        yield f"What the same file gave {done.withdrawn:,} of them before is withdrawn."
    if done.copies:
        yield f"{done.copies:,} images have other labels under a second name; the first counts."
    if done.skipped_shapes:
        yield (
            f"Shapes left out: {counted(done.skipped_shapes)}. "
            "Where one is an area, its pixels stay unlabelled."
        )
    if done.absent_classes:
        yield f"These files label no pixel as {', '.join(done.absent_classes)}."
    if done.unknown_classes:
        yield (
            f"They may be older than {', '.join(done.unknown_classes)}, so labels that could hide "
            "that are outdated. If they are not, list it among the files' classes."
        )
    if done.missing:
        some = ", ".join(done.missing[:3])
        yield f"Left out {len(done.missing):,} images that are not in the pool, such as {some}."
    if done.other_pictures:
        yield f"Left out {len(done.other_pictures):,} more, such as {done.other_pictures[0]}."
    if done.passed_over:
        yield passed_over(done.passed_over)
    if validating:
        yield f"{done.validation:,} are for validation; {done.held_out:,} more left the pool too."
