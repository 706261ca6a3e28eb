"""Ordering a model for today's labels, and having it trained."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable

import numpy as np

from cereals.coordinator.indexing import index_of
from cereals.scorer_client import FitCall, ScorerClient
from cereals_common.errors import CrashError, UnavailableError
from cereals_common.learning.code_digest import code_digest
from cereals_common.learning.pool_sample import pool_sample
from cereals_common.ledger import charges, classes, labels, models, pool, rounds, steering
from cereals_common.project import Project
from cereals_common.records import NO_LABEL
from cereals_common.report.figures import score
from cereals_common.round import round_seed
from cereals_common.settings.inpainting import InpaintingSettings
from cereals_common.strategies import strategy_of

log = logging.getLogger(__name__)


def retrain(
    project: Project, fit: Callable[[int], None], final: bool = False, resume: bool = False
) -> models.Model | None:
    """Train a model on today's labels unless it exists, and return it; None without labels.

    With `resume`, a fit that was interrupted is finished instead, though more labels have come.
    """
    _forget_lost_models(project)
    if not (model := order_model(project, final=final, resume=resume)):
        return None
    if untrained := model.key is None:
        fit(model.id)
    with project.ledger.read() as tx:
        model = models.get(tx, model.id)
    if model.key is None:  # Ray Train answers SIGINT by exiting with status 0
        raise CrashError(f"the trainer was stopped before it finished model {model.id}")
    if untrained and model.miou is not None:
        known = score(model.miou, model.evaluation.interval if model.evaluation else None)
        log.info("after round %d: mIoU %s", model.after_round, known)
    return model


def order_model(
    project: Project,
    *,
    final: bool = False,
    resume: bool = False,
    inpainting: InpaintingSettings | None = None,
) -> models.Model | None:
    """Record a segmenter or an inpainter to be trained on today's labels; None without labels."""
    settings = project.settings
    with project.ledger.read() as tx:
        annotation_ids, selectable = labels.current(tx, validation=False), pool.selectable_ids(tx)
        drawn = labels.patches(tx, annotation_ids, outdated=True)
        labelled = {patch.image.id for patch in drawn if patch.has_labels}
        given = labels.answers(tx, annotation_ids, outdated=True)
        answers = [answer for answer in given if answer.class_id != NO_LABEL]
        labelled |= {answer.image.id for answer in answers}
        if not labelled:
            return None
        sampled = selectable
        indexing = strategy_of(settings.selection).needs_index(settings)
        # The sample's features then come from the index, which may be part built.
        if answers or (indexing and not (final or inpainting)):
            indexed = np.intersect1d(selectable, index_of(project, selectable).image_ids)
            sampled = indexed if len(indexed) else selectable
        published, totals = rounds.published_count(tx), charges.totals(tx, settings)
        order = models.TrainingOrder(
            model=settings.model,
            training=settings.training,
            classes=tuple(classes.names(tx)),
            annotation_ids=tuple(annotation_ids),
            validation_ids=tuple(labels.current(tx, validation=True)),
            pool_sample_ids=tuple(pool_sample(sampled.tolist(), settings.training, settings.seed)),
            seed=round_seed(settings, published + 1),
            final=final,
            priorities=() if inpainting else steering.priorities(tx),
            edits=code_digest(settings.model)
            + str(models.revisions(tx) or "")
            + classes.revision(tx),
        )
    if inpainting:
        unlabelled = float(np.isin(selectable, [*labelled], invert=True).sum()) / max(
            1, len(selectable)
        )
        own = {"inpainting": inpainting, "bare_share": round(unlabelled, 1), "seed": settings.seed}
        order = order.model_copy(update=own | ({} if answers else {"validation_ids": ()}))
    with project.ledger.begin() as tx:
        return (resume and models.interrupted(tx, order)) or models.add(
            tx, order, published, totals.clicks, totals.pixels, totals.spent
        )


def fit_model(project: Project, scorer: ScorerClient, model_id: int) -> None:
    """Have a light fit done by the scorer, which is running already, and any other by Ray Train."""
    settings = project.settings
    with project.ledger.read() as tx:
        order = models.order_of(tx, model_id)
    light = order.model.architecture == "frozen" and not (order.final or order.inpainting)
    wanted = settings.trainer.light_fits == "scorer" and settings.trainer.workers == 1
    reaches_ledger = settings.ledger.url or not settings.scorer.url
    if light and wanted and reaches_ledger:
        scorer.send(FitCall(model_key=None, model_id=model_id))
    else:
        launch_trainer(project, model_id)


def launch_trainer(project: Project, model_id: int) -> None:
    """Run the trainer to its end: as a RayJob in a cluster, or else beside this process."""
    command = ["-m", "cereals.trainer", str(model_id)]
    if project.settings.kubernetes.job_template:
        from cereals.launcher import run_job

        run_job(project.settings.kubernetes, f"train-{model_id}", ["python", *command])
        return
    ended = subprocess.run(
        [sys.executable, "-P", *command],
        env=os.environ | {"CEREALS_PROJECT": str(project.folder)},
        capture_output=True,
        text=True,
        check=False,
    )
    if ended.returncode < 0:
        raise CrashError(
            f"the trainer ended on a signal ({signal.strsignal(-ended.returncode)}); "
            "if nobody sent it, see whether the machine ran out of memory"
        )
    if ended.returncode:
        passing = ended.returncode == os.EX_TEMPFAIL
        cause = ended.stdout.strip() or ended.stderr[-2000:] or f"status {ended.returncode}"
        raise (UnavailableError if passing else CrashError)(f"the trainer: {cause}")


def _forget_lost_models(project: Project) -> None:
    while True:
        with project.ledger.read() as tx:
            model = models.current(tx)
        if not model or all(project.store.exists(k or "") for k in (model.key, model.scoring_key)):
            return
        with project.ledger.begin() as tx:
            models.forget_file(tx, model.id)
