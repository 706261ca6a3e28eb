"""The modelled minutes, and the clicks, that each strategy needs for a good model.

It makes the README's table. Every run is what `cereals simulate` plays, with default settings and
on one schedule of effort. A contender's seeds advance together, and end when their mean curve
reaches `--level`. It resumes from `--out`. All of it takes several hours on two cores;
`--sets`, `--contenders` and `--seeds` take a part.
"""

import argparse
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from cereals_common.data.dataset import open_dataset
from cereals_common.experiments import curves
from cereals_common.experiments.comparison import full_score, summarise, with_seeds
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.experiments.overrides import settings_with
from cereals_common.experiments.results import RoundResult, Run, Seconds, SimulationResults
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.settings import load_settings
from cereals_common.storage.store import FolderStore

GENERATED: dict[str, Literal["objects", "many-objects"]] = {
    "many-objects": "many-objects",
    "objects": "objects",
}
GENERATED_SEED = 1
"""The defaults were chosen on seed 0."""
SETS = ("camvid", "roads", "dubai", *GENERATED)
SETTINGS = load_settings(Path())


def config(strategy: str, **selection: Any) -> RunConfig:
    settings = settings_with(SETTINGS, selection={"strategy": strategy, **selection})
    return RunConfig(settings, one_schedule=True)


RIVALS = ("value-per-second", "value-per-click", "random-images")
CONTENDERS = {
    **{name: config(name) for name in (*RIVALS, "questions", "cereals", "random-regions")},
    "no cost model": config("value-per-click", fusion="information"),
    **{f"{name}, errors": replace(config(name), errors=True) for name in (*RIVALS, "questions")},
}


def oracle_of(name: str, out: Path) -> Oracle:
    data = out / "data" if name in GENERATED else Path(os.environ["CEREALS_TEST_DATA"], "data")
    if name in GENERATED and not (data / name / "classes.txt").exists():
        generate_scenes(data / name, 240, GENERATED_SEED, GENERATED[name])
    dataset = open_dataset(data / name, SETTINGS)
    return Oracle(dataset, feature_cache(SETTINGS), FolderStore(out / name))


def play(oracle: Oracle, configs: list[RunConfig], miou: float, minutes: float) -> list[Run]:
    """Each seed's run, once their mean curve reaches `miou` or `minutes`.

    The seed that has spent least plays next, and the mean counts only as far as that seed has come.
    """
    done: list[list[RoundResult]] = [[] for _ in configs]
    playing = {seed: rounds(oracle, each) for seed, each in enumerate(configs)}

    def spent(seed: int) -> float:
        return done[seed][-1].clicks if done[seed] else 0

    while playing:
        seed = min(playing, key=spent)
        mean = curves.mean_curve([curves.curve_of(each) for each in done])
        mean = [point for point in mean if point.clicks <= spent(seed)]
        if mean and (curves.crossing(mean, miou) or mean[-1].seconds.hand >= 60 * minutes):
            break
        if played := next((each for each in playing[seed] if each.quality.miou), None):
            done[seed].append(played)
            time = Seconds.of(played.effort).minutes()
            print(f"seed {seed}: mIoU {played.quality.miou:.1%} after {time}", file=sys.stderr)
        else:
            del playing[seed]
    return [
        Run(seed=each.settings.seed, rounds=tuple(played), ended="with the other seeds")
        for each, played in zip(configs, done, strict=True)
    ]


def measure(name: str, given: argparse.Namespace) -> SimulationResults:
    oracle = oracle_of(name, given.out)
    configs = {label: CONTENDERS[label] for label in given.contenders}
    for label in filter(lambda label: label.startswith("random"), given.contenders):
        configs[label] = replace(configs[label], untrained_minutes=given.random_from)
    full, runs = full_score(oracle, configs, given.seeds), {}
    miou = given.level * full.miou
    for label, each in configs.items():
        print(f"{name}, {label}", file=sys.stderr)
        runs[label] = play(oracle, with_seeds(each, given.seeds), miou, given.minutes)
    return summarise(oracle, name, configs, runs, full)


def print_table(results: list[SimulationResults]) -> None:
    def row(title: str, figures: list[Seconds | float | None]) -> None:
        print(f"{title:40}", *(f"{cell(figure):>13}" for figure in figures))

    def cell(figure: Seconds | float | None) -> str:
        if isinstance(figure, Seconds):
            return figure.minutes()
        return "-" if figure is None else f"{figure:.1%}"

    print(f"{'minutes by hand / assisted':40}", *(f"{each.dataset:>13}" for each in results))
    row("full mIoU", [each.full_miou for each in results])
    for figure in "t95", "t99", "validation_seconds", "c95", "p95", "mean_miou":
        for label in results[0].strategies:
            row(f"{figure}, {label}", [getattr(r.strategies[label], figure) for r in results])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS[:4], choices=SETS)
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--level", type=float, default=curves.LEVEL, help="share of full mIoU")
    parser.add_argument("--minutes", type=float, default=1500, help="by hand; ends a contender")
    parser.add_argument(
        "--random-from",
        type=float,
        default=0,
        metavar="MINUTES",
        help="by hand; spares random contenders earlier fits, on which their picks do not depend",
    )
    parser.add_argument("--out", type=Path, default=Path("simulation"))
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    results = [measure(name, given) for name in given.sets]
    if given.json:
        print(json.dumps({each.dataset: each.summary() for each in results}))
    else:
        print_table(results)


if __name__ == "__main__":
    main()
