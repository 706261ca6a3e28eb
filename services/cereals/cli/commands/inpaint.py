"""`cereals inpaint`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, progress, say
from cereals_common.errors import UsageError

app = typer.Typer()
_WORTH_SAYING = 0.1


@app.command()
def inpaint(
    agreement: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            help="The least share of the kept labels to match people's, such as 0.98.",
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
    by_class = dict(zip(done.classes, chosen.by_class, strict=True))
    if as_json:
        figures = chosen.model_dump(include={"kept", "rejected", "agreement", "lower_bound"})
        classes = {name: own.model_dump() for name, own in by_class.items()}
        print_json(
            {
                "images": images,
                "threshold": chosen.fraction,
                **figures,
                "classes": classes,
                "tasks": offered,
            }
        )
        return
    asked = (
        f"For {_percent(settings.agreement)} agreement"
        if settings.threshold is None
        else f"At threshold {settings.threshold:g}"
    )
    say(
        f"Inpainted {images:,} images. "
        f"{asked}, {chosen.coverage:.1%} of the machine's labels are kept."
    )
    if chosen.agreement is not None:
        say(
            f"Going by hidden labels, about {chosen.agreement:.1%} of those agree with people, and "
            f"at least {_percent(chosen.lower_bound)} with 95% confidence."
        )
        rows = (
            (name, *map(_percent, (own.coverage, own.agreement, own.lower_bound)))
            for name, own in by_class.items()
        )
        print_table(("class", "kept", "agreement", "at least"), rows)
    if chosen.hoped_coverage > chosen.coverage + _WORTH_SAYING:
        say(
            f"About {chosen.hoped_coverage:.0%} may be that good, but people's labels are too few "
            "to show it. Label more, or ask for less. After questions, `cereals validate` buys "
            "the labels that would."
        )
    elif chosen.rejected and not chosen.kept:
        say("People's labels show none to be that good. Label more, or ask for less.")
    if publish:
        short = f"; the budget has no room for {due - offered:,} more" if due > offered else ""
        say(f"Published {offered:,} tasks{short}. `cereals run` serves them to vendors.")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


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
