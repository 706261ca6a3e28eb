"""Strategies side by side: each over several seeds, against full supervision."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath

import numpy as np

from cereals_common.experiments import curves
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.results import (
    RESULTS_FILE,
    ExampleImage,
    RoundResult,
    Run,
    Seconds,
    SimulationResults,
    StrategyResult,
    Timings,
    ValidationScore,
)
from cereals_common.experiments.simulation import RunConfig, most_picked, rounds
from cereals_common.geometry.regions import Region
from cereals_common.report.overlays import View, photo_jpeg
from cereals_common.settings import Settings
from cereals_common.storage.store import put_by_content
from cereals_common.tasks.pace import PACES

_ROUNDS_PAST_LEVEL = 2
_PICTURE_SIDE = 640


@dataclass(frozen=True)
class RunLimits:
    """When a run ends, besides the reasons that would end a project."""

    rounds: int | None = None
    clicks: float = 1
    """As a share of the full set's."""
    early: bool = True
    """Whether to end two rounds after reaching 95% of full supervision."""
    minutes: float | None = None
    """By hand, at the central pace."""


def run_to_end(
    oracle: Oracle,
    config: RunConfig,
    limits: RunLimits,
    full_miou: float,
    seen: Callable[[RoundResult], None] = lambda done: None,
) -> Run:
    """Simulate one seed of one strategy until a limit or a stopping rule ends it."""
    steps, done, ended = rounds(oracle, config), list[RoundResult](), None
    while not ended:
        try:
            done.append(next(steps))
        except StopIteration as stop:
            ended = stop.value
        else:
            seen(done[-1])
            ended = _limit_met(done, limits, full_miou)
    return Run(seed=config.settings.seed, rounds=tuple(done), ended=ended)


def with_seeds(config: RunConfig, seeds: int) -> list[RunConfig]:
    """Copies of a configuration, at its own seed and the following ones."""
    settings = config.settings
    return [
        replace(config, settings=settings.model_copy(update={"seed": settings.seed + step}))
        for step in range(seeds)
    ]


def compare(
    oracle: Oracle,
    name: str,
    configs: Mapping[str, RunConfig],
    seeds: int,
    limits: RunLimits,
    seen: Callable[[str, int, RoundResult], None] = lambda name, seed, done: None,
) -> SimulationResults:
    """Simulate each configuration over the seeds, and store the results."""
    full = full_score(oracle, configs, seeds)

    def run(label: str, each: RunConfig) -> Run:
        return run_to_end(oracle, each, limits, full.miou, partial(seen, label, each.settings.seed))

    runs = {
        label: [run(label, each) for each in with_seeds(config, seeds)]
        for label, config in configs.items()
    }
    return summarise(oracle, name, configs, runs, full)


def full_score(oracle: Oracle, configs: Mapping[str, RunConfig], seeds: int) -> ValidationScore:
    """The mean score over the seeds of the first configuration's model, trained on every label."""
    fulls = [oracle.full(each.settings) for each in with_seeds(next(iter(configs.values())), seeds)]
    by_class = np.array([full.iou for full in fulls], float).mean(0).tolist()
    return ValidationScore(
        miou=float(np.mean([full.miou for full in fulls])),
        iou=tuple(None if np.isnan(iou) else iou for iou in by_class),
    )


def summarise(
    oracle: Oracle,
    name: str,
    configs: Mapping[str, RunConfig],
    runs: Mapping[str, Sequence[Run]],
    full: ValidationScore,
) -> SimulationResults:
    """Read each configuration's figures off the mean curve of its runs, and store the results."""
    means = {
        label: curves.mean_curve([curves.curve_of(run.rounds) for run in done])
        for label, done in runs.items()
    }
    budgets, outcomes = curves.common_budgets([*means.values()]), {}
    for label, curve in means.items():
        crossed = curves.crossing(curve, curves.LEVEL * full.miou)
        outcomes[label] = StrategyResult(
            **dict(timings(oracle, configs[label].settings, curve, full.miou)),
            c95=crossed.clicks if crossed else None,
            p95=crossed.pixels if crossed else None,
            mean_miou=curves.mean_miou(curve, budgets) if budgets else None,
            curve=tuple(curve),
            runs=tuple(runs[label]),
            pictures=tuple(_pictures(oracle, runs[label][0].rounds)),
        )
    results = SimulationResults(
        dataset=name,
        classes=tuple(oracle.dataset.classes),
        images=len(oracle.images),
        clicks=oracle.totals.clicks,
        pixels=oracle.totals.pixels,
        simulated_clicks=oracle.dataset.simulated_clicks,
        true_cost=any(each.true_cost for each in configs.values()),
        errors=any(each.errors for each in configs.values()),
        full_miou=full.miou,
        full_iou=full.iou,
        budgets=budgets,
        strategies=outcomes,
    )
    oracle.store.put(RESULTS_FILE, results.model_dump_json().encode())
    return results


def timings(oracle: Oracle, settings: Settings, curve: curves.Curve, full_miou: float) -> Timings:
    """A curve's t95 and t99 at each pace, and the time that validation would have taken by t95."""
    paces = {name: curves.times(curve, full_miou, pace) for name, pace in PACES.items()}
    crossed = curves.crossing(curve, curves.LEVEL * full_miou)
    validation = crossed and Seconds.of(oracle.validation_effort(settings, crossed.effort))
    return Timings(**dict(paces["central"]), paces=paces, validation_seconds=validation)


def _limit_met(done: Sequence[RoundResult], limits: RunLimits, full_miou: float) -> str | None:
    level = curves.LEVEL * full_miou
    if limits.early and any(past.quality.miou >= level for past in done[:-_ROUNDS_PAST_LEVEL]):
        return f"reached {curves.LEVEL:.0%} of full supervision"
    if limits.minutes is not None and Seconds.of(done[-1].effort).hand >= 60 * limits.minutes:
        return f"spent {limits.minutes:g} minutes"
    if done[-1].clicks >= limits.clicks:
        return f"spent {limits.clicks:.0%} of the clicks"
    return "the last round asked for" if len(done) == limits.rounds else None


def _pictures(oracle: Oracle, done: Sequence[RoundResult]) -> list[ExampleImage]:
    """Store a few example images of the middle round, with their maps and picks."""
    if not done:
        return []
    shown, pictures = done[len(done) // 2], []
    maps = {picture.image_id: picture for picture in shown.maps}
    for image_id in most_picked(shown.picks):
        image, drawn = oracle.images[image_id], maps.get(image_id)
        view = View(Region.whole(image.size_hw), _PICTURE_SIDE)
        jpeg = photo_jpeg(oracle.dataset.load(image), view)
        pictures.append(
            ExampleImage(
                name=PurePath(image.uri).name,
                round=shown.number,
                size_hw=image.size_hw,
                image=put_by_content(oracle.store, "pictures/", jpeg, ".jpg"),
                information=drawn.information if drawn else None,
                clicks=drawn.clicks if drawn else None,
                picks=tuple(pick.region for pick in shown.picks if pick.image_id == image_id),
            )
        )
    return pictures
