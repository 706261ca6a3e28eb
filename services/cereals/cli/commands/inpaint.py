"""`cereals inpaint`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, progress, say
from cereals_common.errors import UsageError

app = typer.Typer()


@app.command()
def inpaint(
    agreement: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="How much of what is kept should match people's, such as 0.98."
        ),
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Or keep labels up to this fraction of the highest uncertainty."
        ),
    ] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Offer the blocks that stay uncertain as tasks.")
    ] = False,
    as_json: JsonFlag = False,
    project: ProjectDir = Path(),
) -> None:
    """Have a model fill the gaps between people's labels, for `export --inpainted`."""
    from cereals.cli import wiring
    from cereals.coordinator.inpainting import inpaint_pool, publish_uncertain
    from cereals.coordinator.steps import Steps
    from cereals_common.project import Project

    overrides = _overrides(agreement, threshold)
    opened = Project.open(project)
    settings = opened.settings.inpainting.model_copy(update=overrides)

    def with_steps(work: Callable[[Steps], None]) -> None:
        with wiring.coordinator(opened) as coordinator:
            wiring.watch(opened, lambda: work(coordinator.steps), show)
        show("choosing the threshold", 0, 0)

    with progress() as show:
        show("starting", 0, 0)
        with opened.ledger.exclusive("inpainter"):
            done = inpaint_pool(opened, settings, with_steps)
            offered, due = publish_uncertain(opened, done) if publish else (0, 0)
    chosen, images = done.threshold, len(done.image_ids)
    if as_json:
        figures = chosen.model_dump(include={"kept", "rejected", "agreement"})
        print_json({"images": images, "threshold": chosen.threshold, **figures, "tasks": offered})
        return
    kept = chosen.kept / max(1, chosen.kept + chosen.rejected)
    say(
        f"Inpainted {images:,} images. At threshold {chosen.threshold:.3g}, "
        f"{kept:.1%} of their unlabelled pixels get a label."
    )
    if chosen.agreement is not None:
        say(f"Going by hidden labels, {chosen.agreement:.1%} of those agree with people.")
    elif chosen.rejected and not chosen.kept:
        say("No label is that sure: ask for less, or label more.")
    if publish:
        short = f"; the budget has no room for {due - offered:,} more" if due > offered else ""
        say(f"Published {offered:,} tasks{short}. `cereals run` serves them to vendors.")


def _overrides(agreement: float | None, threshold: float | None) -> dict[str, float | None]:
    if agreement is not None and threshold is not None:
        raise UsageError("give --agreement or --threshold, not both")
    if agreement is not None and not 0 < agreement < 1:
        raise UsageError(f"--agreement {agreement:g} must be between 0 and 1, such as 0.98")
    if threshold is not None and not 0 <= threshold <= 1:
        raise UsageError(f"--threshold {threshold:g} must be from 0 to 1, such as 0.2")
    if agreement is not None:
        return {"agreement": agreement, "threshold": None}
    return {} if threshold is None else {"threshold": threshold}
