"""Running rounds, the demo, and a final fit."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cereals.cli.terminal import ProjectDir, progress, say
from cereals_common.errors import CerealsError

app = typer.Typer()
_SCENES = 80


@app.command()
def demo(
    dataset: Annotated[
        Path | None, typer.Argument(help="A labelled set; without one, scenes are generated.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, metavar="N", help="How many rounds to run.")] = 3,
    project: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the demo's project in this new folder.")
    ] = None,
) -> None:
    """Run the whole system, with a robot vendor."""
    from cereals.cli.campaign import run_campaign
    from cereals_common.data.dataset import open_dataset
    from cereals_common.data.demo import demo_project
    from cereals_common.experiments.scenes import generate_scenes
    from cereals_common.settings import load_settings

    with ExitStack() as stack:
        folder = project or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if dataset is None:
            dataset = folder / "scenes"
            generate_scenes(dataset, _SCENES, seed=0)
            say("These scenes are generated, with their true polygons. For real images:")
            say("  cereals demo DATASET")
        answers = open_dataset(dataset, load_settings(folder))
        say(f"{len(answers.train):,} images to choose from, {len(answers.val):,} to validate on.")
        if answers.simulated_clicks:
            say("The set has no polygons, so clicks are simulated from its masks.")
        run_campaign(demo_project(folder, dataset, answers), rounds, answers)


@app.command()
def run(
    rounds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stop when N more are published.")
    ] = None,
    robot: Annotated[
        Path | None, typer.Option(metavar="DATASET", help="Answer tasks from this labelled set.")
    ] = None,
    project: ProjectDir = Path(),
) -> None:
    """Train, score, select and publish, round after round, serving vendors and the console."""
    from cereals.cli.campaign import run_campaign
    from cereals_common.data.dataset import open_dataset
    from cereals_common.project import Project

    opened = Project.open(project)
    run_campaign(opened, rounds, open_dataset(robot, opened.settings) if robot else None)


@app.command()
def train(
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Also save the model: as ONNX if FILE ends in .onnx, or else as safetensors.",
        ),
    ] = None,
    project: ProjectDir = Path(),
) -> None:
    """Train a final model on all the labels; on a GPU the encoder is fine-tuned too."""
    from cereals.cli import wiring
    from cereals.coordinator.loop import report
    from cereals.coordinator.training import launch_trainer, retrain
    from cereals_common.project import Project

    opened = Project.open(project)
    work = partial(retrain, opened, partial(launch_trainer, opened), final=True)
    with progress() as show:
        show("waiting for the round's current step", 0, 0)
        with opened.ledger.exclusive("coordinator"):
            model = wiring.watch(opened, work, show)
            report(opened, "")
    if not (model and model.key):
        raise CerealsError("there are no labels yet; see `cereals import` and `cereals run`")
    score = "" if model.miou is None else f" (mIoU {100 * model.miou:.1f})"
    verdict = "is now the current one" if model.promoted else "is worse than the current one"
    say(f"Model {model.id}{score} {verdict}.")
    if out:
        from cereals_common.data.export_model import export_model

        agreement = export_model(opened, out)
        say(f"Saved the current model as {out}")
        if agreement is not None:
            say(f"On a sample image, onnxruntime gives {agreement:.2%} of `predict`'s labels.")
