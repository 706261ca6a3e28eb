"""Looking for wrong labels in the ledger: for a moment after each fit, or all of them on demand."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import CerealsError
from cereals_common.learning.answers import check_index
from cereals_common.learning.cross_validation import (
    FEWEST_SUBMISSIONS,
    CrossValidation,
    FrozenFeatures,
    Work,
)
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.index import Index, open_index
from cereals_common.learning.tiles import TileReader
from cereals_common.ledger import classes, inspections, labels, pool
from cereals_common.lineage import Lineage
from cereals_common.models.segmenter import Segmenter
from cereals_common.project import Project
from cereals_common.quality.suspects import Grid, inspect
from cereals_common.scoring.maps import untrained_model

log = logging.getLogger(__name__)
Report = Callable[[str, int, int], None]
_SAMPLED, _BATCH = 512, 64
_SHARE_OF_FIT, _LEAST_SECONDS = 0.1, 5
_REST_SECONDS, _MANY_NEW = 60, 0.5
"""Fits that come quickly inspect once a minute, unless this share of the work is new."""


def inspect_after_fit(
    project: Project, model: Segmenter, cache: FeatureCache, index: Index | None, fit_seconds: float
) -> None:
    """Inspect the newest work, for a small share of the fit's time. A failure costs no round."""
    if model.settings.architecture not in ("frozen", "fine-tuned"):
        return  # no frozen features are cached, and their encoder may not be downloaded
    deadline = time.monotonic() + max(_LEAST_SECONDS, _SHARE_OF_FIT * fit_seconds)
    try:
        with project.ledger.read() as tx:
            training = labels.current(tx, validation=False)
            backlog = inspections.backlog(tx, min(len(training), _SAMPLED))
            resting = inspections.seconds_since_last(tx) < _REST_SECONDS
        few_new = len(backlog.new) < _MANY_NEW * len(training)
        if len(training) < FEWEST_SUBMISSIONS or (resting and few_new):
            return
        if not model.frozen:
            model = untrained_model(model.settings.model_copy(update={"architecture": "frozen"}))
        features = FrozenFeatures(TileReader(model, project.load, cache), index)
        _inspect(
            project, features, training, np.concatenate([backlog.new, backlog.again]), deadline
        )
    except CerealsError as error:
        log.warning("labels were not inspected: %s", error)


def inspect_now(project: Project, again: bool, report: Report) -> int:
    """Inspect all the work that awaits it or, `again`, all there is; returns how much."""
    settings = project.settings
    with project.ledger.read() as tx:
        training, selectable = labels.current(tx, validation=False), pool.selectable_ids(tx)
        backlog = inspections.backlog(tx, min(len(training), _SAMPLED))
        ids = np.array(labels.current(tx, None)) if again else np.append(backlog.new, backlog.again)
    count: int | None = 0
    if len(ids) and len(training) >= FEWEST_SUBMISSIONS:
        index = open_index(project.store, settings, pool.PoolView(project.ledger, selectable))
        model = untrained_model(index.spec.model)
        check_index(model, index, index.spec.keys)
        reader = TileReader(model, project.load, FeatureCache.of(project.cache_dir, settings))
        features = FrozenFeatures(reader, index if index.spec.keys else None)
        count = _inspect(project, features, training, ids, math.inf, report)
    if count is None or len(training) < FEWEST_SUBMISSIONS:
        raise CerealsError(
            f"there is too little to learn from: an inspection needs {FEWEST_SUBMISSIONS} "
            "submissions or imports with labels, besides those for validation"
        )
    return count


def _inspect(
    project: Project,
    features: FrozenFeatures,
    training: list[int],
    ids: NDArray[np.int64],
    deadline: float,
    report: Report = lambda doing, done, total: None,
) -> int | None:
    """Inspect annotations in order, one batch at least; None if there is too little to learn from.

    Reading the sample of `training` takes at most half of the time until `deadline`.
    """
    if not len(ids):
        return 0
    with project.ledger.read() as tx:
        source, settings = _Source(project, classes.lineage(tx), report), project.settings
    sample = np.random.default_rng(settings.seed).permutation(training)[:_SAMPLED]
    batches = source.batches("reading labels", sample, (time.monotonic() + deadline) / 2)
    class_count = len(source.lineage.comes_from)
    heads = CrossValidation.fit(
        features, (b for b, _ in batches), len(sample), class_count, settings
    )
    if not heads:
        return None
    done = 0
    for work, revisions in source.batches("looking for wrong labels", ids, deadline):
        found = {id_: inspect(work[id_], p) for id_, p in heads.predict(work)}
        with project.ledger.begin() as tx:
            inspections.record(tx, found, revisions, len(sample))
        done += len(found)
    return done


@dataclass(frozen=True)
class _Source:
    """Reads annotations a few at a time, so that memory does not grow with the labels."""

    project: Project
    lineage: Lineage
    report: Report

    def batches(
        self, doing: str, ids: NDArray[np.int64], deadline: float
    ) -> Iterator[tuple[Work, dict[int, int]]]:
        """Yield labels and their revisions by annotation id, until the deadline has passed."""
        for at in range(0, len(ids), _BATCH):
            self.report(doing, at, len(ids))
            yield self._read(ids[at : at + _BATCH].tolist())
            if time.monotonic() > deadline:
                return

    def _read(self, ids: list[int]) -> tuple[Work, dict[int, int]]:
        with self.project.ledger.read() as tx:
            revisions = inspections.revisions(tx, ids)
            work = {i: Grid.all_of(labels.patches(tx, [i]), labels.answers(tx, [i])) for i in ids}
            if classes.lineage(tx) != self.lineage:
                raise CerealsError("the classes changed during the inspection; start it again")
        return work, revisions
