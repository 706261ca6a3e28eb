"""The clicks that each strategy needs for a good model, with default settings, and an ablation.

Every run is what `cereals simulate` plays; `--jobs` plays several at once. It takes about ten
minutes on an H100 with 12 jobs and hours on two cores, and resumes from `--out`.
"""

import argparse
import json
import os
from concurrent.futures import Future, ProcessPoolExecutor
from functools import lru_cache, partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.comparison import RunLimits, compare, run_to_end, with_seeds
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.experiments.overrides import settings_with
from cereals_common.experiments.results import SimulationResults
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.experiments.simulation import RunConfig
from cereals_common.settings import load_settings
from cereals_common.storage.store import FolderStore

SETS = {
    "camvid": RunLimits(clicks=0.15),
    "roads": RunLimits(clicks=0.15),
    "dubai": RunLimits(clicks=0.45),
    "objects": RunLimits(clicks=0.6),
}
SETTINGS = load_settings(Path())
STRATEGIES = ("value-per-click", "cereals", "random-images", "random-regions")
CONTENDERS = {
    **{name: settings_with(SETTINGS, selection={"strategy": name}) for name in STRATEGIES},
    "no self-training": settings_with(SETTINGS, training={"self_training": False}),
    "whole images": settings_with(SETTINGS, selection={"region_size": 100_000}),
}
"""The last three are the default without selection, without self-training, and without regions."""


@lru_cache(maxsize=1)
def replay_of(name: str, out: Path) -> Oracle:
    folder = (
        out / "data" if name == "objects" else Path(os.environ["CEREALS_TEST_DATA"], "data", name)
    )
    return Oracle(open_dataset(folder, SETTINGS), feature_cache(SETTINGS), FolderStore(out / name))


def full_miou(name: str, out: Path, config: RunConfig) -> float:
    return replay_of(name, out).full(config.settings).miou


def run(name: str, out: Path, config: RunConfig, full: float) -> None:
    run_to_end(replay_of(name, out), config, SETS[name], full)


def summary(name: str, out: Path, configs: dict[str, RunConfig], seeds: int) -> SimulationResults:
    return compare(replay_of(name, out), name, configs, seeds, SETS[name])


def measure(
    sets: list[str], configs: dict[str, RunConfig], seeds: int, jobs: int, out: Path
) -> list[SimulationResults]:
    """Workers fill each set's store, from which the summary then reads every round."""
    if "objects" in sets and not (out / "data" / "classes.txt").exists():
        generate_scenes(out / "data", 240, kind="objects")
    seeded = [with_seeds(config, seeds) for config in configs.values()]
    threads = max(1, (os.cpu_count() or 1) // jobs)
    with ProcessPoolExecutor(jobs, get_context("spawn"), torch.set_num_threads, (threads,)) as pool:
        fulls = {name: pool.map(partial(full_miou, name, out), seeded[0]) for name in sets}
        runs: list[Future[None]] = []
        for name in sets:
            full = float(np.mean([*fulls[name]]))
            runs += (pool.submit(run, name, out, each, full) for each in chain(*seeded))
        for started in runs:
            started.result()
        return [*pool.map(partial(summary, out=out, configs=configs, seeds=seeds), sets)]


def print_table(results: list[SimulationResults]) -> None:
    def row(title: str, shares: list[float | None]) -> None:
        cells = ("-" if share is None else f"{100 * share:.1f}" for share in shares)
        print(f"{title:32}", *(f"{cell:>8}" for cell in cells))

    print(f"{'%':32}", *(f"{each.dataset:>8}" for each in results))
    row("full mIoU", [each.full_miou for each in results])
    for figure in "c95", "p95", "mean_miou":
        for label in results[0].strategies:
            row(f"{figure}, {label}", [getattr(r.strategies[label], figure) for r in results])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=SETS)
    parser.add_argument("--contenders", nargs="+", default=CONTENDERS, choices=CONTENDERS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("simulation"))
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    configs = {label: RunConfig(CONTENDERS[label]) for label in given.configs}
    results = measure(given.sets, configs, given.seeds, given.jobs, given.out)
    if given.json:
        print(json.dumps({each.dataset: each.summary() for each in results}))
    else:
        print_table(results)


if __name__ == "__main__":
    main()
