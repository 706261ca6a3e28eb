"""Measuring a new model, and the current one beside it, on the same validation labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from cereals_common.errors import NotFoundError, UsageError
from cereals_common.learning.evaluation import measure
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.index import Index, points_of
from cereals_common.learning.job import Metrics, TrainingJob
from cereals_common.ledger import models
from cereals_common.models.files import load_model
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Segmenter
from cereals_common.project import Project
from cereals_common.quality.estimates import Estimate, estimate, point_confusions
from cereals_common.records import NO_LABEL, Answer
from cereals_common.scoring.indexing import predict_points
from cereals_common.scoring.predict import predict


@dataclass(frozen=True)
class Validation:
    """A job's validation regions or, where it has none, the answers at its validation points."""

    project: Project
    job: TrainingJob
    answers: Sequence[Answer]
    cache: FeatureCache
    index: Index | None

    def estimate(self, model: Segmenter, metrics: Metrics | None = None) -> Estimate:
        """Score a model, from its `metrics` on the regions if those are known already."""
        classes = len(model.classes)
        if any(patch.has_labels for patch in self.job.validation):
            metrics = metrics or measure(model, self.job, self.project.load, self.cache)
            return estimate(metrics.confusions, classes)
        return estimate(point_confusions(self.answers, self._predict(model), classes), classes)

    def estimate_stored(self, stored: models.Model) -> Estimate | None:
        """Score an earlier model; None if its file is gone or needs code that is no longer set."""
        try:
            data = self.project.store.get(stored.key or "")
            return self.estimate(load_model(data, factory=self.job.model.factory))
        except (NotFoundError, UsageError):
            return None

    def _predict(self, model: Segmenter) -> list[int]:
        """The model's class at each point, from the index where that has its features."""
        found = np.full(len(self.answers), NO_LABEL)
        if self._fits_index(model) and self.index:
            probabilities = predict_points(model, self.index, points_of(self.answers))
            known = ~np.isnan(probabilities[:, 0])
            found[known] = probabilities[known].argmax(1)
        rest: list[int] = np.flatnonzero(found == NO_LABEL).tolist()
        rest.sort(key=lambda at: self.answers[at].image.id)
        for image, rows in groupby(rest, lambda at: self.answers[at].image):
            labels = predict(model, self.project.load(image))
            for at in rows:
                found[at] = labels[self.answers[at].y, self.answers[at].x]
        return [*map(int, found)]

    def _fits_index(self, model: Segmenter) -> bool:
        if not (self.index and self.index.spec.keys and isinstance(model, PretrainedSegmenter)):
            return False
        return (
            model.frozen
            and model.fingerprint == self.index.header(self.index.spec.keys[0]).fingerprint
        )
