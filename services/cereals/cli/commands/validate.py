"""`cereals validate`."""

from contextlib import nullcontext
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, progress, say
from cereals_common.errors import UsageError
from cereals_common.report.figures import plural

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from cereals_common.learning.index import Index, Points
    from cereals_common.project import Project

app = typer.Typer()


@app.command()
def validate(
    within: Annotated[
        float,
        typer.Option(metavar="POINTS", help="The margin to aim at: 3 for an mIoU of 61 to 67."),
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what it would cost, and buy nothing.")
    ] = False,
    project: ProjectDir = Path(),
    as_json: JsonFlag = False,
) -> None:
    """Buy more validation labels, to narrow the mIoU's interval."""
    from cereals.coordinator.narrowing import buy, plan_narrowing
    from cereals_common.project import Project
    from cereals_common.settings.money import describe

    if not 0.1 <= within <= 50:
        raise UsageError(f"--within {within:g} must be from 0.1 to 50 points of mIoU, such as 3")
    opened = Project.open(project)
    # No round may choose from images that are about to be held out.
    turn = nullcontext() if dry_run else opened.ledger.exclusive("coordinator")
    with progress() as show:
        show("waiting for the round's current step", 0, 0)
        with turn:
            show("choosing what to label", 0, 0)
            plan = plan_narrowing(opened, within / 100)
            needed = plan.regions or plan.questions
            published = (
                buy(opened, plan, partial(_predict, opened)) if needed and not dry_run else 0
            )
    currency = opened.settings.price.currency
    cost = plan.cost(opened.settings).quantize(Decimal("0.01" if currency else 1))
    if as_json:
        counts = {"images": len(plan.images), "images_short": plan.images_short}
        counts |= {"regions": len(plan.regions), "questions": plan.questions, "tasks": published}
        return print_json({"margin": plan.margin, "cost": cost, **counts})
    say(f"The interval is ±{100 * plan.margin:.1f} points.")
    if needed:
        work = plural(len(plan.regions) or plan.questions, "region" if plan.regions else "question")
        held = f", with {plural(len(plan.images), 'more image')} held out" * bool(plan.images)
        say(f"For ±{within:g}: {work}{held}, at about {describe(cost, currency)}.")
    elif not plan.images_short:
        asked = plan.margin > within / 100
        say("Enough is asked for already, for the next model." if asked else "Nothing is needed.")
    if plan.images_short:
        say(
            f"It takes {plural(plan.images_short, 'more unlabelled image')} than the pool can "
            "spare, so the interval may stay wider. `cereals ingest` adds images."
        )
    if needed and not dry_run:
        say(f"Published {plural(published, 'task')}. The next model is measured on their labels.")
    return None


def _predict(project: "Project", index: "Index", points: "Points") -> "NDArray[np.float32]":
    """Run the current model's head in this process, since no scorer need be running."""
    from cereals_common.models.files import load_model
    from cereals_common.scoring.indexing import predict_points

    return predict_points(load_model(project.model_bytes()), index, points)
