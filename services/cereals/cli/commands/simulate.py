"""`cereals simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.terminal import JsonFlag, ProjectDir, print_json, print_table, progress, say
from cereals_common.report.figures import percent, plural
from cereals_common.tasks.pace import CENTRAL, PACES

if TYPE_CHECKING:
    from cereals_common.experiments.results import RoundResult, SimulationResults
    from cereals_common.settings import Settings

app = typer.Typer()
_BASELINES = ("cereals", "random-images", "random-regions")


@app.command()
def simulate(
    dataset: Annotated[
        Path,
        typer.Argument(
            exists=True, file_okay=False, help="A labelled set, with train and val folders."
        ),
    ],
    strategy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A strategy to simulate; repeat it for more. "
            f"Without it: that of the settings, and {', '.join(_BASELINES)}.",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Runs of each strategy.")] = 3,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where results go, and are resumed from.")
    ] = Path("simulation"),
    rounds: Annotated[int | None, typer.Option(min=1, help="The most rounds in a run.")] = None,
    max_clicks: Annotated[
        float, typer.Option(min=0, help="End a run at this share of the set's clicks.")
    ] = 1.0,
    max_minutes: Annotated[
        float | None, typer.Option(min=0, help="End a run at this much modelled time by hand.")
    ] = None,
    early_stop: Annotated[
        bool,
        typer.Option(
            help="End a run two rounds after it reaches 95% of full supervision. "
            "Turn it off to find the time to 99%."
        ),
    ] = True,
    errors: Annotated[
        bool,
        typer.Option(
            "--errors",
            help="Let annotators err: by up to 2 pixels, and with a wrong class for 5% of answers "
            "and shapes.",
        ),
    ] = False,
    true_cost: Annotated[
        bool, typer.Option("--true-cost", help="Select by real clicks, as an upper bound.")
    ] = False,
    inpaint: Annotated[
        bool,
        typer.Option("--inpaint", help="Also label blocks of every image, and inpaint the rest."),
    ] = False,
    as_json: JsonFlag = False,
    project: ProjectDir = Path(),
) -> None:
    """Replay a labelled set, and measure the time and clicks that each strategy needs."""
    from cereals_common.settings import load_settings

    settings = load_settings(project)
    chosen = _settings_by_strategy(settings, strategy or [settings.selection.strategy, *_BASELINES])

    from cereals_common.data.dataset import open_dataset
    from cereals_common.experiments.comparison import RunLimits, compare
    from cereals_common.experiments.oracle import Oracle, feature_cache
    from cereals_common.experiments.report import write_report
    from cereals_common.experiments.simulation import RunConfig
    from cereals_common.inpainting.report import section
    from cereals_common.inpainting.study import study
    from cereals_common.storage.store import FolderStore

    labelled = open_dataset(dataset, settings)
    out.mkdir(parents=True, exist_ok=True)
    cache, sections = feature_cache(settings), []
    with progress() as report:
        results = compare(
            Oracle(labelled, cache, FolderStore(out), report),
            dataset.resolve().name,
            {
                name: RunConfig(each, true_cost, errors, one_schedule=True)
                for name, each in chosen.items()
            },
            seeds,
            RunLimits(rounds, max_clicks, early_stop, minutes=max_minutes),
            _say_round,
        )
        if inpaint:
            blocks = chosen.get("checkerboard") or chosen.get("random-blocks") or settings
            sections.append(section(study(labelled, blocks, cache, report), labelled, blocks))
    if as_json:
        print_json(results.summary())
    else:
        _print(results)
    say(f"Results are in {out}; open {write_report(out, sections)} in a browser", stderr=True)


def _settings_by_strategy(settings: "Settings", names: list[str]) -> dict[str, "Settings"]:
    from cereals_common.experiments.overrides import settings_with
    from cereals_common.strategies import find_strategy

    for name in names:
        find_strategy(name)  # refuses an unknown one
    return {name: settings_with(settings, selection={"strategy": name}) for name in names}


def _say_round(strategy: str, seed: int, result: "RoundResult") -> None:
    say(
        f"{strategy}, seed {seed}, round {result.number}: "
        f"mIoU {result.quality.miou:.1%} for {result.clicks:.2%} of the clicks, "
        f"or {CENTRAL.by_hand(result.effort) / 60:,.0f} minutes",
        stderr=True,
    )


def _print(results: "SimulationResults") -> None:
    kind = "clicks, simulated from masks" if results.simulated_clicks else "clicks"
    say(
        f"{results.dataset}: {plural(results.images, 'image')} and {results.clicks:,} {kind}; "
        f"full supervision gives mIoU {results.full_miou:.1%}"
    )
    print_table(
        ("strategy", "c95", "p95", "mean mIoU"),
        (
            (
                name,
                *(
                    None if share is None else percent(share)
                    for share in (each.c95, each.p95, each.mean_miou)
                ),
            )
            for name, each in results.strategies.items()
        ),
        "The true-cost upper bound" if results.true_cost else None,
    )
    say("c95, p95: the share of the clicks, or pixels, that reached 95% of that mIoU, if any did")
    rows = []
    for name, each in results.strategies.items():
        figures = *(times.t95 for times in each.paces.values()), each.t99, each.validation_seconds
        rows.append([name, *(seconds and seconds.minutes() for seconds in figures)])
    who = "annotators who err" if results.errors else "faultless annotators"
    columns = ("strategy", *(f"t95, {pace}" for pace in PACES), "t99", "validation")
    print_table(columns, rows, f"Modelled minutes by hand / assisted, with {who}")
    say(
        "t95, t99: the time to 95% and 99% of that mIoU; t99 is at the central pace. "
        "validation: what a project would spend besides, to measure its models"
    )
