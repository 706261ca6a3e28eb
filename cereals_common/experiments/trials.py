"""Playing a sweep's trials, each a simulated run."""

import math
from collections.abc import Iterator
from itertools import chain

from cereals_common.experiments.curves import curve_of
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.results import CurvePoint
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.experiments.sweep import DEFAULT, SweepBudgets, scores_of, span
from cereals_common.selection import sizing
from cereals_common.settings import Settings
from cereals_common.settings.selection import SelectionSettings


def points(
    replay: Oracle, settings: Settings, selection: SelectionSettings, seed_offset: int = 0
) -> Iterator[CurvePoint]:
    """A run's curve; a round is played only when it is asked for and is not in the store."""
    own = settings.model_copy(update={"selection": selection, "seed": settings.seed + seed_offset})
    return chain.from_iterable(curve_of([played]) for played in rounds(replay, RunConfig(own)))


def survey(replay: Oracle, settings: Settings, max_clicks: float | None) -> SweepBudgets:
    """Play the default and the current settings, which also fills the feature cache."""
    default = points(replay, settings, DEFAULT)
    first = next(default)
    start, budgets = span(first.clicks, max_clicks)
    scores = [*scores_of(chain([first], default), start, budgets)]
    current = scores_of(points(replay, settings, settings.selection), start, budgets)
    pixels = sizing.typical_pixels(replay.dataset.train)
    side = sizing.side_for(replay.totals.clicks / replay.totals.pixels, pixels, 0)
    return SweepBudgets(
        images=len(replay.images),
        simulated_clicks=replay.dataset.simulated_clicks,
        side=min(side, round(math.sqrt(pixels) / 2)),
        start=start,
        budgets=budgets,
        pace=tuple(map(max, scores, current)),
    )
