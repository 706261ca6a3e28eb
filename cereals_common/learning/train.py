"""From labels to a model."""

import heapq
from collections.abc import Iterable
from copy import deepcopy
from hashlib import blake2b

import torch

from cereals_common.errors import BadInputError
from cereals_common.learning.cells import labelled_cells, pool_cells
from cereals_common.learning.cost_fit import fit_cost
from cereals_common.learning.evaluation import evaluate
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.head_fit import (
    Examples,
    apply_head,
    fit_head,
    head_steps,
    pseudo_labels,
    standardise,
)
from cereals_common.learning.job import Hooks, Trained, TrainingJob
from cereals_common.learning.loop import Loop
from cereals_common.learning.settings import TrainingSettings
from cereals_common.learning.tiles import TileReader, labelled_tiles, sample_tile
from cereals_common.models.build import build_model
from cereals_common.models.devices import best_device
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.records import NO_LABEL, Load

_POOL_CELLS = 2**18


def pool_sample(ids: Iterable[int], settings: TrainingSettings, seed: int) -> list[int]:
    """A sorted random sample, which changes little as the pool grows, so it stays cached."""

    def lot(image_id: int) -> bytes:
        return blake2b(b"%d %d" % (seed, image_id), digest_size=8).digest()

    return sorted(heapq.nsmallest(settings.pool_images, ids, key=lot))


def train(
    job: TrainingJob,
    load: Load,
    cache: FeatureCache | None = None,
    hooks: Hooks | None = None,
    device: torch.device | None = None,
) -> Trained:
    """Fit a new model; the same job gives the same model. Every worker must call it."""
    _check_labels(job)
    loop = Loop(hooks or Hooks(), job.training.checkpoint_steps)
    model = build_model(job.model, job.classes, job.seed).to(device or best_device())
    reader = TileReader(model, load, cache)
    assert isinstance(model, PretrainedSegmenter)
    final = _train_frozen(model, job, reader, loop)
    return Trained(final, model, evaluate(reader, job.validation, final, model))


def _train_frozen(
    model: PretrainedSegmenter, job: TrainingJob, reader: TileReader, loop: Loop
) -> PretrainedSegmenter:
    """Fit both heads of `model`, and return its self-trained twin."""
    settings, head = job.training, model.head
    limit = int(settings.cells_mb * 1e6 / (2 * head.first.in_features + 4 * len(job.classes)))
    table = labelled_cells(
        model, labelled_tiles(job.patches, model.tile_side), reader.features, limit
    )
    tiles = [sample_tile(image, model.tile_side) for image in job.pool_sample]
    pool = pool_cells(model, tiles, reader.features, min(_POOL_CELLS, limit))
    standardise(head, table, pool)
    labelled, steps = Examples(table.rows, table.shares), head_steps(len(table.rows), settings)
    fit_head("head", head, [labelled], steps, settings.batch_cells, loop, job.seed)
    fit_cost("cost", model, table, lambda rows: apply_head(head, rows, hidden=True), settings, loop)
    logits = apply_head(head, table.rows if pool is None else pool)
    model.class_shares.copy_(logits.float().softmax(1).mean(0))
    if pool is None or not settings.self_training:
        return model
    twin = deepcopy(model, {id(model.encoders): model.encoders})
    sources = [labelled, Examples(pool, pseudo_labels(logits))]
    fit_head("self-training", twin.head, sources, steps, settings.batch_cells, loop, job.seed + 1)
    return twin


def _check_labels(job: TrainingJob) -> None:
    if all(patch.labels.min() == NO_LABEL for patch in job.patches):
        raise BadInputError("no pixel has a label yet, so there is nothing to train on")
    for patch in (*job.patches, *job.validation):
        if (highest := patch.labels.max(initial=0, where=patch.labels != NO_LABEL)) >= len(
            job.classes
        ):
            raise BadInputError(
                f"{patch.image.uri} has class id {highest}, but only {len(job.classes)} classes"
            )
