"""Fitting a model that the ledger has ordered, with its checkpoints and files in the store."""

import ctypes
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection

from cereals.trainer.inspecting import inspect_after_fit
from cereals.trainer.measuring import Validation
from cereals_common.errors import UnavailableError
from cereals_common.inpainting.fitting import dump_inpainter, fit_inpainter
from cereals_common.inpainting.results import InpaintingResults
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.index import Index, open_index
from cereals_common.learning.job import Hooks, TrainingJob
from cereals_common.learning.train import train
from cereals_common.ledger import activity, labels, models, pool
from cereals_common.models.files import dump_model
from cereals_common.project import Project
from cereals_common.storage.store import put_by_content


def fit_ordered(
    project: Project, model_id: int, leads: bool, on_progress: Callable[[float], None]
) -> None:
    """Train an ordered model, from its checkpoint if it has one. The worker that `leads` writes."""
    _release_freed_memory()
    store, settings, began = project.store, project.settings, time.monotonic()
    cache = FeatureCache.of(project.cache_dir, settings)
    with project.ledger.read() as tx:
        order = models.order_of(tx, model_id)
        job = _job(tx, order)
        points = [*labels.answers(tx, order.validation_ids, outdated=True)]
    if order.inpainting:
        results = InpaintingResults(store, model_id)
        hooks = _hooks(project, results.checkpoints, leads, on_progress)
        inpainter, hidden = fit_inpainter(
            job, order.inpainting, project.load, cache, hooks, order.bare_share, points
        )
        if leads:
            store.put(results.hidden_key, hidden.model_dump_json().encode())
            key = put_by_content(store, results.prefix, dump_inpainter(inpainter), ".safetensors")
            with project.ledger.begin() as tx:
                models.finish_inpainter(tx, model_id, key)
        return
    hooks = _hooks(project, f"checkpoints/{model_id}/", leads, on_progress)
    index = _index_for(project, job, bool(job.answers or points))
    trained = train(job, project.load, cache, hooks, final=order.final, index=index)
    validation = Validation(project, job, points, cache, index)
    new, evaluation = validation.evaluate(trained, model_id)
    if leads:
        key, scoring_key = (
            put_by_content(store, f"models/{model_id}/", dump_model(model), ".safetensors")
            for model in (trained.model, trained.scoring_model)
        )
        cost_error = trained.metrics.cost_error
        fit = models.FitResult(key, scoring_key, new.miou, new.iou, cost_error, evaluation)
        with project.ledger.begin() as tx:
            models.finish(tx, model_id, fit, settings.validation.max_drop)
        inspect_after_fit(project, trained.scoring_model, cache, index, time.monotonic() - began)


def _release_freed_memory() -> None:
    """Return to the system what earlier fits freed, which glibc would keep: over a gigabyte."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _index_for(project: Project, job: TrainingJob, answered: bool) -> Index | None:
    """The index, if it holds the features of answers or of the job's whole sample of the pool."""
    index = open_index(project.store, project.settings, job.pool_sample)
    sampled = job.model.architecture == "frozen" and not index.missing(job.pool_sample)
    return index if index.spec.keys and (answered or sampled) else None


def _hooks(
    project: Project, checkpoints: str, leads: bool, on_progress: Callable[[float], None]
) -> Hooks:
    store, reported = project.store, 0.0

    def saved() -> list[str]:
        return sorted(entry.key for entry in store.list(checkpoints))

    def save(checkpoint: bytes) -> None:
        if leads:
            earlier = saved()
            number = int(earlier[-1].removeprefix(checkpoints)) + 1 if earlier else 0
            store.put(f"{checkpoints}{number:08}", checkpoint)
            for key in earlier:
                store.delete(key)

    def progress(stage: str, done: int, total: int) -> None:
        nonlocal reported
        if leads and time.monotonic() > reported + 0.5:
            on_progress(done / max(1, total))
            with suppress(UnavailableError), project.ledger.begin() as tx:
                activity.report(tx, f"training: {stage}", done, total)
            reported = time.monotonic()

    return Hooks(progress, save, resume=store.get(last[-1]) if (last := saved()) else None)


def _job(tx: Connection, order: models.TrainingOrder) -> TrainingJob:
    return TrainingJob(
        order.model,
        order.training,
        order.classes,
        [*labels.patches(tx, order.annotation_ids, outdated=True)],
        [*labels.patches(tx, order.validation_ids, outdated=True)],
        [*pool.by_id(tx, order.pool_sample_ids).values()],
        order.seed,
        [*labels.answers(tx, order.annotation_ids, outdated=True)],
        order.priorities,
    )
