"""Comparing a project's models: which one is used, and whether more labels still help."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from pydantic import BaseModel

_LEAST_GAIN_PER_DOUBLING = 0.01
_ANSWERS_PER_CLASS = 60
_FEWEST_MODELS = 4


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


class Measured(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def miou(self) -> float | None: ...
    @property
    def evaluation(self) -> Evaluation | None: ...


def deserves_promotion(miou: float, gain: float, growth: float, max_drop: float) -> bool:
    """Whether a model should replace the current one, which had 1 ÷ `growth` of its labels.

    A model of few labels scores high by luck more often than a later one scores low, so each
    doubling allows another `max_drop`. Losing half of the score is never luck.
    """
    allowed = max_drop * (1 + math.log2(max(1, growth)))
    return -gain <= max(max_drop, min(allowed, miou))


def comparable_mious(models: Sequence[Measured]) -> dict[int, float]:
    """By model id, the mIoU that each would have on the last one's validation labels.

    Earlier scores move with their baseline's when it is measured again. Models that no such chain
    links to the last are left out.
    """
    scores: dict[int, float] = {}
    for model in models:
        if model.miou is None:
            continue
        known = model.evaluation or Evaluation()
        if known.gain is None or known.baseline_id not in scores:
            scores = {}
        else:
            shift = model.miou - known.gain - scores[known.baseline_id]
            scores = {model_id: score + shift for model_id, score in scores.items()}
        scores[model.id] = model.miou
    return scores


def questions_stopped_helping(models: Sequence[Measured], classes: int) -> bool:
    """Whether the mIoU has lately risen by under a point for each doubling of the answers."""
    scores = comparable_mious(models)
    curve = [
        (m.evaluation.answers, scores[m.id]) for m in models if m.evaluation and m.id in scores
    ]
    latest = curve[-1][0] if curve else 0
    recent = [(math.log2(answers), miou) for answers, miou in curve if answers > latest / 2.5]
    if latest < _ANSWERS_PER_CLASS * classes or len(recent) < _FEWEST_MODELS:
        return False
    doublings, mious = np.transpose(recent)
    if np.ptp(doublings) < 0.9:
        return False
    return bool(np.polyfit(doublings, mious, 1)[0] < _LEAST_GAIN_PER_DOUBLING)
