"""Measuring a new model, and the current one beside it, on the same validation labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from cereals_common.errors import NotFoundError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.learning.evaluation import measure
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.index import Index, points_of
from cereals_common.learning.job import Metrics, Trained, TrainingJob
from cereals_common.ledger import classes, models
from cereals_common.models.files import load_model
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Segmenter
from cereals_common.project import Project
from cereals_common.quality.estimates import Estimate, estimate, gain_error, paired_gain
from cereals_common.quality.points import point_confusions, questions_due
from cereals_common.quality.progress import Evaluation, occurring_classes
from cereals_common.records import NO_LABEL, Answer
from cereals_common.scoring.indexing import predict_points
from cereals_common.scoring.predict import predict

_NOTABLE_GROWTH = 1.5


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
        count = len(model.classes)
        if self._is_drawn:
            metrics = metrics or measure(model, self.job, self.project.load, self.cache)
            return estimate(metrics.confusions, count, drawn=True)
        confusions = point_confusions(self.answers, self._predict(model), count)
        found = (each.class_id for each in self.job.answers)
        occurring = occurring_classes(found, len(self.answers), count)
        return estimate(confusions, count, occurring=occurring)

    def evaluate(self, trained: Trained, model_id: int) -> tuple[Estimate, Evaluation]:
        """Score a new model, and compare it with the current one on the same labels."""
        new, job = self.estimate(trained.model, trained.metrics), self.job
        known = Evaluation(
            interval=new.interval,
            breakdown=new.breakdown,
            answers=len(job.answers),
            clicks=len(job.answers) + sum(patch.clicks for patch in job.patches),
            points=0 if self._is_drawn else len(self.answers),
        )
        with self.project.ledger.read() as tx:
            if not (baseline := models.current(tx)):
                return new, known
            order, earlier = (models.order_of(tx, id_) for id_ in (model_id, baseline.id))
            since, until = baseline.created_at, models.get(tx, model_id).created_at
            changes = tuple(each.text for each in classes.changes(tx) if since < each.at <= until)
        before = baseline.evaluation or Evaluation()
        old: Estimate | None = Estimate(
            baseline.miou, tuple(baseline.iou or ()), None, before.breakdown
        )
        same = (earlier.validation_ids, earlier.edits) == (order.validation_ids, order.edits)
        if new.miou is not None and (changes or not same):
            old = self._estimate_stored(baseline)
        paired = {
            "baseline_id": baseline.id,
            "gain": old and paired_gain(new, old),
            "gain_error": gain_error(new, old) if old else 0,
            "class_changes": changes,
            "new_validation": baseline.miou is not None
            and _validation_changed(earlier.validation_ids, order.validation_ids, before, known),
        }
        return new, known.model_copy(update=paired)

    @property
    def _is_drawn(self) -> bool:
        return any(patch.has_labels for patch in self.job.validation)

    def _estimate_stored(self, stored: models.Model) -> Estimate | None:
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
            points = {at: (self.answers[at].y, self.answers[at].x) for at in rows}
            within = [Region(y, x, y + 1, x + 1) for y, x in points.values()]
            labels = predict(model, self.project.load(image), within)
            for at, point in points.items():
                found[at] = labels[point]
        return [*map(int, found)]

    def _fits_index(self, model: Segmenter) -> bool:
        if not (self.index and self.index.spec.keys and isinstance(model, PretrainedSegmenter)):
            return False
        return (
            model.frozen
            and model.fingerprint == self.index.header(self.index.spec.keys[0]).fingerprint
        )


def _validation_changed(
    earlier_ids: Sequence[int], ids: Sequence[int], before: Evaluation, known: Evaluation
) -> bool:
    """Whether two models' validation labels differ by more than the points that each round adds."""
    if not known.points:
        return earlier_ids != ids
    usual = max(questions_due(known.answers, 0), before.points)
    bought = known.points > _NOTABLE_GROWTH * usual
    return bought or not {*earlier_ids} <= {*ids}
