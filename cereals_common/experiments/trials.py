"""Running a sweep's trials, each a simulated run."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from cereals_common.experiments.comparison import timings
from cereals_common.experiments.curves import curve_of
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.results import CurvePoint
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.experiments.sweep import DEFAULT, SweepBudgets, SweepResult, scores_of, span
from cereals_common.selection import sizing
from cereals_common.settings.selection import SelectionSettings


def points(
    oracle: Oracle, config: RunConfig, selection: SelectionSettings, seed_offset: int = 0
) -> Iterator[CurvePoint]:
    """Yield a trial's learning curve, simulating each round only when it is asked for."""
    settings = config.settings
    own = settings.model_copy(update={"selection": selection, "seed": settings.seed + seed_offset})
    played = rounds(oracle, replace(config, settings=own))
    return chain.from_iterable(curve_of([each]) for each in played)


def with_times(oracle: Oracle, config: RunConfig, outcome: SweepResult) -> SweepResult:
    """Add each trial's modelled times to a sweep's result, from its stored rounds."""
    full_miou, timed = oracle.full(config.settings).miou, []
    for trial in outcome.trials:
        curve = []
        for point in points(oracle, config, trial.selection):
            curve.append(point)
            if point.clicks >= outcome.budgets[len(trial.scores) - 1]:
                break
        found = dict(timings(oracle, config.settings, curve, full_miou))
        timed.append(
            trial.model_copy(update=found | {"seconds": curve[-1].seconds if curve else None})
        )
    return outcome.model_copy(update={"trials": tuple(timed)})


def survey(oracle: Oracle, config: RunConfig, max_clicks: float | None) -> SweepBudgets:
    """Simulate the default and the current settings, to set the budgets and the scores to beat."""
    default = points(oracle, config, DEFAULT)
    first = next(default)
    start, budgets = span(first.clicks, max_clicks)
    scores = [*scores_of(chain([first], default), start, budgets)]
    current = scores_of(points(oracle, config, config.settings.selection), start, budgets)
    pixels = sizing.typical_pixels(oracle.dataset.train)
    side = sizing.side_for(oracle.totals.clicks / oracle.totals.pixels, pixels, 0)
    return SweepBudgets(
        images=len(oracle.images),
        simulated_clicks=oracle.dataset.simulated_clicks,
        side=min(side, round(math.sqrt(pixels) / 2)),
        start=start,
        budgets=budgets,
        to_beat=tuple(map(max, scores, current)),
    )
