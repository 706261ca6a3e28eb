"""Comparing a project's models: which one is used, and whether more labels still help."""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

from pydantic import BaseModel

from cereals_common.quality.estimates import Breakdown
from cereals_common.quality.forecast import ScoredModel, forecast, stopped_paying

_POINTS_PER_CLASS = 20
"""With fewer validation answers, whole classes go unseen and the mIoU is far too high."""


class Evaluation(BaseModel, frozen=True, defer_build=True):
    """What is known of a model besides its scores."""

    interval: tuple[float, float] | None = None
    """The 95% interval of its mIoU."""
    answers: int = 0
    """How many it was trained on."""
    baseline_id: int | None = None
    """The model that was current when it was trained."""
    gain: float | None = None
    """Its mIoU less the baseline's, both measured on the same labels."""
    gain_error: float = 0
    """The standard error of that gain."""
    clicks: int = 0
    """Of all the labels that it was trained on, answers and imports included."""
    points: int = 0
    """How many answers it was measured on."""
    class_changes: tuple[str, ...] = ()
    """Those since the baseline, such as "added truck"."""
    new_validation: bool = False
    """Whether it was measured on other labels than the baseline."""
    breakdown: Breakdown | None = None
    """Dropped once a later model is promoted."""

    @property
    def changes(self) -> tuple[str, ...]:
        """Why its score is not like the baseline's."""
        return self.class_changes + ("validation changed",) * self.new_validation


class Measured(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def miou(self) -> float | None: ...
    @property
    def iou(self) -> Sequence[float | None] | None: ...
    @property
    def evaluation(self) -> Evaluation | None: ...


def deserves_promotion(
    miou: float, gain: float, growth: float, max_drop: float, error: float = 0
) -> bool:
    """Whether a model should replace the current one, which had 1 ÷ `growth` of its labels.

    A model of few labels scores high by luck more often than a later one scores low, so each
    doubling allows another `max_drop`. With more labels it may also drop by twice the gain's
    standard `error`. Losing half of the score is never luck.
    """
    allowed = max(max_drop * (1 + math.log2(growth)), 2 * error) if growth > 1 else max_drop
    return -gain <= max(max_drop, min(allowed, miou))


def comparable_mious(models: Sequence[Measured]) -> dict[int, float]:
    """By model id, the mIoU that each would have on the last one's validation labels.

    Earlier scores move with their baseline's when it is measured again. Models that no such chain
    links to the last are left out, as are those before a change of the classes.
    """
    scores: dict[int, float] = {}
    for model in models:
        if model.miou is None:
            continue
        known = model.evaluation or Evaluation()
        if known.gain is None or known.baseline_id not in scores or known.class_changes:
            scores = {}
        else:
            shift = model.miou - known.gain - scores[known.baseline_id]
            scores = {model_id: score + shift for model_id, score in scores.items()}
        scores[model.id] = model.miou
    return scores


def occurring_classes(found: Iterable[int], points: int, classes: int) -> set[int]:
    """The classes to expect in the pool: those `found` so far, or all while `points` are few."""
    return {*(range(classes) if points < _POINTS_PER_CLASS * classes else found)}


def stopping_scores(models: Sequence[Measured]) -> dict[int, float]:
    """By model id, comparable mIoUs for the stopping rules; none while they rest on few points.

    Each earlier score is lowered by the standard error of its difference from the last, so that
    a lucky one does not make a plateau of what follows.
    """
    scores, variance = comparable_mious(models), 0.0
    for model in reversed([each for each in models if each.id in scores]):
        known = model.evaluation or Evaluation()
        if model is models[-1] and 0 < known.points < _POINTS_PER_CLASS * len(model.iou or ()):
            return {}
        scores[model.id] -= math.sqrt(variance)
        variance += known.gain_error**2
    return scores


def learning_curve(models: Sequence[Measured]) -> list[ScoredModel]:
    """The comparable scores of the models that were measured on several images, oldest first."""
    scores = comparable_mious(models)
    return [
        ScoredModel(known.clicks, scores[model.id], known.gain_error, model.iou or ())
        for model in models
        if model.id in scores and (known := model.evaluation) and known.interval
    ]


def labels_stopped_paying(models: Sequence[Measured]) -> bool:
    """Whether the forecast is that doubling the labels would add next to nothing."""
    return stopped_paying(forecast(learning_curve(models), 2))
