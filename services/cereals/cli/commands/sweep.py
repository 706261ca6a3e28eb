"""`cereals sweep`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, progress, say
from cereals_common.errors import UsageError

if TYPE_CHECKING:
    from cereals.sweeper.job import SweepJob
    from cereals_common.experiments.sweep import SweepRequest, SweepResult

app = typer.Typer()


@app.command()
def sweep(
    dataset: Annotated[
        Path | None,
        typer.Argument(
            exists=True,
            file_okay=False,
            help="A labelled set. Without it: the project's fully labelled images.",
        ),
    ] = None,
    region_size: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SIDE",
            help="A side in pixels, or auto; repeat it for more. "
            "Without it: auto, and half and twice the side that suits the set.",
        ),
    ] = None,
    fusion: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A fusion; repeat it for more. Without it: value-per-click, g1-g3."
        ),
    ] = None,
    alpha: Annotated[
        list[float] | None,
        typer.Option(help="An α for g3; repeat it for more. Without it: 0.25, 0.5 and 0.75."),
    ] = None,
    max_clicks: Annotated[
        float | None,
        typer.Option(
            help="A trial's share of the set's clicks. Without it: 0.1, more if it is small."
        ),
    ] = None,
    seeds: Annotated[
        int, typer.Option(help="New seeds on which the leader must win, 2 to 10.")
    ] = 3,
    errors: Annotated[
        bool, typer.Option("--errors", help="Let annotators err, as in `cereals simulate`.")
    ] = False,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where a DATASET's rounds go, and are resumed from.")
    ] = Path("sweep"),
    as_json: JsonFlag = False,
    project: ProjectDir = Path(),
) -> None:
    """Find the region size, fusion and α that give the best model for the clicks."""
    request = _request(
        region_size=region_size,
        fusion=fusion,
        alpha=alpha,
        max_clicks=max_clicks,
        seeds=seeds,
        errors=errors,
    )

    from cereals.sweeper.job import SweepJob
    from cereals_common.project import Project
    from cereals_common.settings import load_settings

    if dataset:
        job = SweepJob.of_dataset(dataset, out, load_settings(project), request)
    else:
        job = SweepJob.of_project(Project.open(project), request)
    outcome = _run(job)
    best = {"selection": outcome.best.model_dump(mode="json", include=_written(outcome))}
    if as_json:
        print_json(outcome.model_dump(mode="json") | {"settings": best})
    else:
        _print(outcome, best)


def _request(**options: object) -> "SweepRequest":
    from pydantic import ValidationError

    from cereals_common.experiments.sweep import SweepRequest

    try:
        return SweepRequest.model_validate({k: v for k, v in options.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        option = str(problem["loc"][0]).replace("_", "-")
        raise UsageError(f"--{option} is {problem['input']!r}: {problem['msg']}") from None


def _run(job: "SweepJob") -> "SweepResult":
    from cereals.sweeper import tuning
    from cereals_common.experiments.results import parse
    from cereals_common.experiments.sweep import SweepResult

    if not job.settings.kubernetes.job_template:
        with progress() as report:
            return tuning.sweep(job, report)
    if isinstance(job.labelled, Path):
        raise UsageError(
            f"the cluster's workers cannot read {job.labelled}; ingest and import it, and give no "
            "DATASET, or sweep it on a machine without kubernetes.job_template"
        )

    from cereals.launcher import run_job

    say(
        "Sweeping in a RayJob. It outlives this command, which rejoins it if run again.",
        stderr=True,
    )
    command = ["python", "-m", "cereals.sweeper", job.request.model_dump_json()]
    run_job(job.settings.kubernetes, "sweep", command)
    return parse(SweepResult, job.store.get(job.outcome_key), job.outcome_key)


def _written(outcome: "SweepResult") -> set[str]:
    """The fields that a whole `selection` section needs."""
    return {"strategy", "region_size", *outcome.best.model_dump(exclude_defaults=True)} | (
        {"alpha"} if outcome.best.fusion == "g3" else set()
    )


def _print(outcome: "SweepResult", best: dict[str, Any]) -> None:
    import yaml

    from cereals_common.experiments.sweep import DEFAULT
    from cereals_common.strategies import strategy_of

    rows = []
    for trial in outcome.trials:
        own, missing = trial.selection, len(outcome.budgets) - len(trial.scores)
        fusion = strategy_of(own).fusion if strategy_of(own).measure else None
        notes = {"current": own == outcome.current, "default": own == DEFAULT, "stopped": missing}
        notes[own.strategy] = own.strategy != DEFAULT.strategy
        rows.append(
            [own.region_size, fusion, own.alpha if fusion == "g3" else None]
            + [f"{score:.1%}" for score in trial.scores]
            + [None] * missing
            + [time and time.minutes() for time in (trial.t95, trial.validation_seconds)]
            + [", ".join(note for note, applies in notes.items() if applies)]
        )
    kind = "clicks (simulated from masks)" if outcome.simulated_clicks else "clicks"
    say(f"Mean mIoU on one seed, up to each share of the {kind} of {outcome.images:,} images:")
    budgets = [f"{budget:.1%}" for budget in outcome.budgets]
    print_table(["side", "fusion", "α", *budgets, "t95", "validation", ""], rows)
    say("t95: modelled minutes, by hand / assisted, to 95% of the mIoU that every label gives")
    say("validation: what a project would spend besides, to measure its models")
    if test := outcome.rematch:
        say(
            f"\nOn new seeds the leader is {100 * test.gain:+.1f} points of mIoU from the "
            f"current settings; noise explains up to {100 * test.noise:.1f}."
        )
    advice = "Keep the current settings" if outcome.best == outcome.current else "Change to these"
    say(f"\n# {advice}, in cereals.yaml:\n{yaml.safe_dump(best, sort_keys=False).rstrip()}")
