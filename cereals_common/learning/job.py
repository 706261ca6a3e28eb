"""What goes into a fit, and what comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from cereals_common.models.segmenter import Segmenter
from cereals_common.records import Answer, Patch, PoolImage
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.training import TrainingSettings


@dataclass(frozen=True)
class TrainingJob:
    """All that decides a trained model."""

    model: ModelSettings
    training: TrainingSettings
    classes: Sequence[str]
    patches: Sequence[Patch]
    validation: Sequence[Patch] = ()
    pool_sample: Sequence[PoolImage] = ()
    seed: int = 0
    answers: Sequence[Answer] = ()
    priorities: Sequence[float] = ()
    """By class id, if any is set. The users' model leans towards those above 1."""


@dataclass(frozen=True)
class Hooks:
    """Callbacks for progress and checkpoints; every worker calls them at the same steps."""

    progress: Callable[[str, int, int], None] = lambda stage, done, total: None
    save: Callable[[bytes], None] | None = None
    resume: bytes | None = None
    """The last checkpoint that `save` was given for the same job."""


@dataclass(frozen=True)
class Metrics:
    """A model's scores on the validation labels; None where there are none."""

    miou: float | None
    iou: tuple[float | None, ...]
    """By class id; None for a class that the validation labels lack."""
    cost_error: float | None
    """The absolute errors in each patch's vertices, summed, as a share of all the vertices."""
    confusions: Mapping[int, NDArray[np.int64]] = field(default_factory=dict, compare=False)
    """By image id, the counts (K, K) of pixels by true and then by predicted class."""


@dataclass(frozen=True)
class Trained:
    """The models that a fit gives, with their validation scores."""

    model: Segmenter
    """The model for users, which `metrics` describes."""
    scoring_model: Segmenter
    """The model for selection: self-training hides the uncertainty that selection looks for."""
    metrics: Metrics
