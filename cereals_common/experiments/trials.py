"""Running a sweep's trials, each a simulated run."""

import math
from collections.abc import Iterator
from itertools import chain

from cereals_common.experiments.curves import curve_of, times
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.results import CurvePoint
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.experiments.sweep import DEFAULT, SweepBudgets, SweepResult, scores_of, span
from cereals_common.selection import sizing
from cereals_common.settings import Settings
from cereals_common.settings.selection import SelectionSettings


def points(
    oracle: Oracle, settings: Settings, selection: SelectionSettings, seed_offset: int = 0
) -> Iterator[CurvePoint]:
    """Yield a trial's learning curve, simulating each round only when it is asked for."""
    own = settings.model_copy(update={"selection": selection, "seed": settings.seed + seed_offset})
    return chain.from_iterable(curve_of([played]) for played in rounds(oracle, RunConfig(own)))


def with_times(oracle: Oracle, settings: Settings, outcome: SweepResult) -> SweepResult:
    """Add each trial's seconds, t95 and t99 to a sweep's result, from its stored rounds."""
    full_miou, timed = oracle.full(settings).miou, []
    for trial in outcome.trials:
        curve = []
        for point in points(oracle, settings, trial.selection):
            curve.append(point)
            if point.clicks >= outcome.budgets[len(trial.scores) - 1]:
                break
        found = dict(times(curve, full_miou), seconds=curve[-1].seconds if curve else None)
        timed.append(trial.model_copy(update=found))
    return outcome.model_copy(update={"trials": tuple(timed)})


def survey(oracle: Oracle, settings: Settings, max_clicks: float | None) -> SweepBudgets:
    """Simulate the default and the current settings, to set the budgets and the scores to beat."""
    default = points(oracle, settings, DEFAULT)
    first = next(default)
    start, budgets = span(first.clicks, max_clicks)
    scores = [*scores_of(chain([first], default), start, budgets)]
    current = scores_of(points(oracle, settings, settings.selection), start, budgets)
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
