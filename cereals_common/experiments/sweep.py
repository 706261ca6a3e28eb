"""A sweep's grid of settings, its early stopping, and the test of its best trial."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean, stdev
from typing import Annotated, Literal

from pydantic import Field

from cereals_common.errors import UsageError
from cereals_common.experiments.curves import mean_miou
from cereals_common.experiments.results import CurvePoint, Record, Seconds, Timings, Versioned
from cereals_common.settings.selection import Fusion, SelectionSettings
from cereals_common.strategies import find_strategy, strategy_of

DEFAULT = SelectionSettings()
_CHECKS = (0.25, 0.5, 1)
"""Where trials are compared, as shares of the sweep's clicks."""
_SLACK = (0.01, 0.005, math.inf)
"""How far behind a trial may be at each check, and go on."""
_LEAST_GAIN = 0.005
"""All seeds share one validation set, so their spread does not show its own noise."""
_STUDENT_95 = (6.314, 2.920, 2.353, 2.132, 2.015, 1.943, 1.895, 1.860, 1.833)
"""One-sided, from one degree of freedom."""


class SweepRequest(Record):
    """What to try. Without region sizes, they follow the data."""

    region_size: tuple[Annotated[int, Field(ge=8)] | Literal["auto"], ...] = ()
    fusion: tuple[Fusion, ...] = ("value-per-click", "g1", "g2", "g3")
    alpha: tuple[Annotated[float, Field(ge=0, le=1)], ...] = (0.25, 0.5, 0.75)
    max_clicks: float | None = Field(default=None, gt=0, le=1)
    seeds: int = Field(default=3, ge=2, le=len(_STUDENT_95) + 1)
    errors: bool = False
    """Whether the annotators err."""


class Trial(Timings):
    """One choice of settings on one seed; its times are those reached within its budgets."""

    selection: SelectionSettings
    scores: tuple[float, ...]
    """The mean mIoU up to each budget that it reached."""
    seconds: Seconds | None = None
    """What its rounds took in all."""


class PairedTTest(Record):
    """The best trial's mean gain over the current settings on new seeds, and its 95% bound."""

    gain: float
    noise: float


class SweepResult(Versioned):
    images: int
    simulated_clicks: bool
    budgets: tuple[float, ...]
    """As shares of the set's clicks."""
    trials: tuple[Trial, ...]
    """The best first."""
    current: SelectionSettings
    rematch: PairedTTest | None
    """None where the current settings were the best."""
    best: SelectionSettings


@dataclass(frozen=True)
class SweepBudgets:
    """What is known of a set before the search."""

    images: int
    simulated_clicks: bool
    side: int
    """The region size that `auto` tends to."""
    start: float
    budgets: tuple[float, ...]
    to_beat: tuple[float, ...]
    """At each budget, the better score of the current settings and the default."""

    def is_behind(self, scores: Sequence[float]) -> bool:
        """Whether a trial with these scores should stop; it depends on no other trial."""
        check = len(scores) - 1
        return scores[check] < self.to_beat[check] - _SLACK[check]


RunTrials = Callable[[list[tuple[SelectionSettings, int]], bool], list[Sequence[float]]]
"""Gives the scores of settings at offsets from the seed; if told to, it stops those behind."""


def span(first_round: float, max_clicks: float | None) -> tuple[float, tuple[float, ...]]:
    """The share of a set's clicks from which trials are scored, and those where they compare."""
    top = max_clicks or min(1, max(0.1, 8 * first_round))
    if first_round > top * _CHECKS[0]:
        least = math.ceil(100 * first_round / _CHECKS[0]) / 100
        remedy = f"give --max-clicks {least} or more" if least <= 1 else "label more images"
        raise UsageError(
            f"the first round takes {first_round:.1%} of the set's clicks, which leaves too few "
            f"rounds to compare within {top:.1%}; {remedy}"
        )
    return max(first_round, top / 8), tuple(top * check for check in _CHECKS)


def scores_of(
    points: Iterable[CurvePoint], start: float, budgets: Sequence[float]
) -> Iterator[float]:
    """The mean mIoU up to each budget, taking no more points than that needs."""
    curve, rest = list[CurvePoint](), iter(points)
    for budget in budgets:
        while not (curve and curve[-1].clicks >= budget) and (point := next(rest, None)):
            curve.append(point)
        yield mean_miou(curve, (start, budget)) if curve else 0


def grid(request: SweepRequest, current: SelectionSettings, side: int) -> list[SelectionSettings]:
    """The settings that a sweep tries: the current ones, the default and each combination."""
    base = current if strategy_of(current).ranks_regions else DEFAULT
    sizes = request.region_size or ("auto", max(8, side // 2), 2 * side)
    trials = (
        base.model_copy(
            update={
                "region_size": size,
                "fusion": None if fusion == find_strategy(base.strategy).fusion else fusion,
                "alpha": alpha if fusion == "g3" else DEFAULT.alpha,
            }
        )
        for size, fusion, alpha in product(sizes, request.fusion, request.alpha)
    )
    return [*dict.fromkeys([current, DEFAULT, *trials])]


def paired_t_test(gains: Sequence[float]) -> PairedTTest:
    """A paired t-test on the gain at each seed."""
    noise = _STUDENT_95[len(gains) - 2] * stdev(gains) / math.sqrt(len(gains))
    return PairedTTest(gain=fmean(gains), noise=max(noise, _LEAST_GAIN))


def decide(
    request: SweepRequest, current: SelectionSettings, budgets: SweepBudgets, run_trials: RunTrials
) -> SweepResult:
    """Run the grid on one seed, and recommend its best trial if that also wins on new seeds."""
    tried = grid(request, current, budgets.side)
    scored = zip(tried, run_trials([(each, 0) for each in tried], True), strict=True)
    trials = [Trial(selection=each, scores=tuple(scores)) for each, scores in scored]
    trials.sort(key=lambda trial: (-len(trial.scores), -trial.scores[-1]))
    best_trial, rematch = trials[0].selection, None
    if best_trial != current:
        seeds = range(1, request.seeds + 1)
        finals = [
            scores[-1] for scores in run_trials([*product([best_trial, current], seeds)], False)
        ]
        pairs = zip(finals[: len(seeds)], finals[len(seeds) :], strict=True)
        rematch = paired_t_test([new - old for new, old in pairs])
    return SweepResult(
        images=budgets.images,
        simulated_clicks=budgets.simulated_clicks,
        budgets=budgets.budgets,
        trials=tuple(trials),
        current=current,
        rematch=rematch,
        best=best_trial if rematch and rematch.gain > rematch.noise else current,
    )
