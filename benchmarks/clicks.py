"""The modelled minutes, and the clicks, that each strategy needs for a good model.

It makes the README's table. Every run is what `cereals simulate` plays, with default settings and
on one schedule of effort; `--jobs` plays several at once. It resumes from `--out`. All of it
takes many hours on two cores; `--sets`, `--contenders`, `--seeds` and `--level 0.95` take a part.
"""

import argparse
import json
import os
import sys
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.comparison import RunLimits, compare, run_to_end, with_seeds
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.experiments.overrides import settings_with
from cereals_common.experiments.results import RoundResult, Seconds, SimulationResults
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.experiments.simulation import RunConfig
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


@lru_cache(maxsize=1)
def oracle_of(name: str, out: Path) -> Oracle:
    data = out / "data" if name in GENERATED else Path(os.environ["CEREALS_TEST_DATA"], "data")
    dataset = open_dataset(data / name, SETTINGS)
    return Oracle(dataset, feature_cache(SETTINGS), FolderStore(out / name))


def full_miou(name: str, out: Path, each: RunConfig) -> float:
    return oracle_of(name, out).full(each.settings).miou


def run(name: str, out: Path, label: str, each: RunConfig, limits: RunLimits, full: float) -> None:
    """Play one seed, with a line of JSON on stderr for each round."""

    def seen(done: RoundResult) -> None:
        line = {"set": name, "contender": label, "seed": each.settings.seed, "full_miou": full}
        line |= done.model_dump(include={"number", "clicks", "pixels", "effort"})
        sys.stderr.write(json.dumps(line | {"miou": done.quality.miou}) + "\n")

    run_to_end(oracle_of(name, out), each, limits, full, seen)


def summary(
    name: str, out: Path, configs: dict[str, RunConfig], seeds: int, limits: RunLimits
) -> SimulationResults:
    return compare(oracle_of(name, out), name, configs, seeds, limits)


def measure(
    sets: list[str],
    configs: dict[str, RunConfig],
    seeds: int,
    limits: RunLimits,
    jobs: int,
    out: Path,
) -> list[SimulationResults]:
    """Workers fill each set's store, from which the summary then reads every round."""
    for name in GENERATED.keys() & sets:
        if not (out / "data" / name / "classes.txt").exists():
            generate_scenes(out / "data" / name, 240, GENERATED_SEED, GENERATED[name])
    seeded = [(label, each) for label in configs for each in with_seeds(configs[label], seeds)]
    first = [each for _, each in seeded[:seeds]]
    threads = max(1, (os.cpu_count() or 1) // jobs)
    with ProcessPoolExecutor(jobs, get_context("spawn"), torch.set_num_threads, (threads,)) as pool:
        fulls = {name: pool.map(partial(full_miou, name, out), first) for name in sets}
        runs: list[Future[None]] = []
        for name in sets:
            full = float(np.mean([*fulls[name]]))
            runs += (pool.submit(run, name, out, *each, limits, full) for each in seeded)
        for started in runs:
            started.result()
        summarise = partial(summary, out=out, configs=configs, seeds=seeds, limits=limits)
        return [*pool.map(summarise, sets)]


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
    parser.add_argument("--level", type=float, default=0.99, help="ends a run two rounds later")
    parser.add_argument("--minutes", type=float, default=1500, help="by hand; ends a run")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("simulation"))
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    configs = {label: CONTENDERS[label] for label in given.contenders}
    limits = RunLimits(level=given.level, minutes=given.minutes)
    results = measure([*given.sets], configs, given.seeds, limits, given.jobs, given.out)
    if given.json:
        print(json.dumps({each.dataset: each.summary() for each in results}))
    else:
        print_table(results)


if __name__ == "__main__":
    main()
