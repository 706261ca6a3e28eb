"""From labels to a model."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count
from math import ceil, log

import torch
from torch import Tensor

from cereals_common.errors import BadInputError
from cereals_common.learning import workers
from cereals_common.learning.answers import answer_examples, as_patch, check_index, sample_index
from cereals_common.learning.cells import labelled_cells, pool_cells
from cereals_common.learning.evaluation import evaluate
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.head_fit import (
    COST_CELLS,
    Examples,
    Labelled,
    apply_head,
    fit_cost,
    fit_head,
    pseudo_labels,
    standardise,
)
from cereals_common.learning.index import Index
from cereals_common.learning.job import Hooks, Trained, TrainingJob
from cereals_common.learning.loop import Loop
from cereals_common.learning.network_fit import CropLoss, distillation_loss, fit_network, supervised
from cereals_common.learning.outdated import hidden_by_answers, logit_offsets
from cereals_common.learning.tiles import Tile, TileReader, labelled_tiles
from cereals_common.models.build import build_model
from cereals_common.models.devices import autocast, best_device, send
from cereals_common.models.head import Head
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.tiles import grid_size
from cereals_common.records import NO_LABEL, Load
from cereals_common.settings.model import ModelSettings, default_scale

_POOL_CELLS, _POOL_CELLS_FOR_ANSWERS = 2**18, 2**15
_SHARE_IMAGES = 64
_SELF_TRAININGS = 3
_MOST_LEAN = 5


def train(
    job: TrainingJob,
    load: Load,
    cache: FeatureCache | None = None,
    hooks: Hooks | None = None,
    device: torch.device | None = None,
    final: bool = False,
    index: Index | None = None,
) -> Trained:
    """Fit a new model; the same job gives the same model. Every worker must call it.

    A frozen model takes the features of answers and of the pool sample from `index`, if given.
    A `final` fit of drawn labels on CUDA also fine-tunes it, and gives whichever validates better.
    """
    job = replace(job, answers=[each for each in job.answers if each.class_id != NO_LABEL])
    _check_labels(job)
    if cache:
        cache.trim()
    loop, device = Loop(hooks or Hooks(), job.training.checkpoint_steps), device or best_device()
    fine_tuned = job.model.architecture == "fine-tuned"
    model = build_model(_first_settings(job, index), job.classes, job.seed).to(device)
    if not isinstance(model, PretrainedSegmenter):
        return _train_whole(model, job, load, loop, supervised)
    # A model that learns only from single tiles is best shown each tile as a whole image.
    images = {*job.pool_sample, *(p.image for p in job.patches), *(a.image for a in job.answers)}
    model.positions_in_image &= any(max(image.size_hw) > model.tile_side for image in images)
    reader = TileReader(model, load, cache)
    student = _train_heads(model, job, reader, loop, index, hooks or Hooks())
    _lean(student.head, job.priorities)
    frozen = Trained(student, model, evaluate(reader, job.validation, student, model))
    if not (fine_tuned or (final and device.type == "cuda" and job.patches)):
        return frozen
    loss = distillation_loss(student) if job.training.self_training else supervised
    tuned = _train_whole(student.unfrozen(), job, load, loop, loss)
    return tuned if fine_tuned else max(tuned, frozen, key=lambda fit: fit.metrics.miou or 0)


def _first_settings(job: TrainingJob, index: Index | None) -> ModelSettings:
    """The settings of the first fit: a timm encoder starts frozen, at a scale for the images."""
    if job.model.architecture not in ("frozen", "fine-tuned"):
        return job.model
    images = job.pool_sample or [p.image for p in job.patches] + [a.image for a in job.answers]
    scale = index.spec.model.scale if index else job.model.scale or default_scale(images)
    return job.model.model_copy(update={"architecture": "frozen", "scale": scale})


def _train_heads(
    model: PretrainedSegmenter,
    job: TrainingJob,
    reader: TileReader,
    loop: Loop,
    index: Index | None,
    hooks: Hooks,
) -> PretrainedSegmenter:
    """Fit both heads of `model`, and return its self-trained student."""
    settings, head = job.training, model.head

    def rows(tile: Tile, cells: Tensor) -> Tensor:
        hooks.progress("encoding images", next(read) * workers.count(), to_read)
        return head.rows(reader.features(tile), cells)

    limit = int(settings.memory_mb * 1e6 / (2 * head.first.in_features + 4 * len(job.classes)))
    tiles = labelled_tiles([patch for patch in job.patches if patch.has_labels], model.tile_side)
    read, to_read = count(), len(tiles) + (0 if index else len(job.pool_sample))
    table = labelled_cells(model, tiles, rows, model.cell, limit) if tiles else None
    pool_limit = min(_POOL_CELLS if table else _POOL_CELLS_FOR_ANSWERS, limit)
    if index:
        check_index(model, index, index.spec.keys)
        pool = sample_index(index, job.pool_sample, pool_limit, job.seed, model.device)
    else:
        pool = pool_cells(model, job.pool_sample, rows, model.cell, pool_limit)
    drawn = Examples(table.rows, table.shares) if table else None
    answered = answer_examples(job.answers, index, reader) if job.answers else None
    offsets = send(logit_offsets(job.patches, job.answers, len(job.classes)), model.device)
    if offsets.any():
        if drawn and table and table.hidden.numel():
            drawn = replace(drawn, offsets=table.hidden * offsets)
        hidden = send(hidden_by_answers(job.answers, len(job.classes)), model.device)
        answered = answered and replace(answered, offsets=hidden * offsets)
    clicks = sum(patch.clicks for patch in job.patches if patch.has_labels)
    labelled = Labelled.of(drawn, answered, clicks, settings)
    standardise(head, [source.rows for source in labelled.sources], pool)
    fit_head("head", head, labelled, None, loop, job.seed)
    if table:
        fit_cost("cost", model, table, partial(apply_head, head, hidden=True), settings, loop)
    logits = apply_head(head, labelled.sources[0].rows if pool is None else pool)
    model.class_shares.copy_(logits.float().softmax(1).mean(0))
    if pool is None or not settings.self_training or _mostly_labelled(job):
        return model
    student = deepcopy(model, {id(model.encoders): model.encoders})
    shorter = replace(labelled, steps=ceil(labelled.steps / _SELF_TRAININGS))
    for turn in range(1, _SELF_TRAININGS + 1):
        logits = logits if turn == 1 else apply_head(student.head, pool)
        guessed = Examples(pool, pseudo_labels(logits))
        fit_head(f"self-training {turn}", student.head, shorter, guessed, loop, job.seed + turn)
    return student


@torch.no_grad()
def _lean(head: Head, priorities: Sequence[float]) -> None:
    """Raise the odds of classes that have priority, since a weak class is predicted too seldom."""
    for class_id, priority in enumerate(priorities):
        head.last.bias[class_id] += log(min(max(priority, 1), _MOST_LEAN))


def _mostly_labelled(job: TrainingJob) -> bool:
    """Whether most of the pool sample is labelled, so that self-training would only harm."""
    areas = {image.id: image.height * image.width for image in job.pool_sample}
    labelled = sum(patch.labelled_pixels for patch in job.patches if patch.image.id in areas)
    return labelled > 0.75 * sum(areas.values())


def _train_whole(
    model: Segmenter, job: TrainingJob, load: Load, loop: Loop, loss: CropLoss
) -> Trained:
    """Fit the network, and then the cost head on its outputs."""
    job = replace(job, patches=[*job.patches, *map(as_patch, job.answers)])
    fit_network(model, job, load, loop, loss)
    reader, cell = TileReader(model, load, None), max(8, model.cell)

    @torch.no_grad()
    def outputs(tile: Tile, cells: Tensor) -> Tensor:
        with autocast(model.device):
            maps = model.classify(reader.features(tile), grid_size(tile.region.size_hw, cell))
        return torch.cat([part[0].flatten(1)[:, cells].T.float() for part in maps[::-1]], dim=1)

    tiles = labelled_tiles(job.patches, model.tile_side)
    table = labelled_cells(model, tiles, outputs, cell, COST_CELLS)
    fit_cost("network's cost", model, table, lambda rows: rows, job.training, loop)
    images = job.pool_sample[:: 1 + len(job.pool_sample) // _SHARE_IMAGES]
    pool = pool_cells(model, images, outputs, cell, COST_CELLS)
    logits = (table.rows if pool is None else pool)[:, -len(job.classes) :]
    model.class_shares.copy_(logits.float().softmax(1).mean(0))
    return Trained(model, model, evaluate(reader, job.validation, model, model))


def _check_labels(job: TrainingJob) -> None:
    if not (job.answers or any(patch.has_labels for patch in job.patches)):
        raise BadInputError("no pixel has a label yet, so there is nothing to train on")
    given = [(answer.image, answer.class_id) for answer in job.answers]
    for patch in (*job.patches, *job.validation):
        given.append(
            (patch.image, int(patch.labels.max(initial=0, where=patch.labels != NO_LABEL)))
        )
    for image, class_id in given:
        if class_id >= len(job.classes):
            raise BadInputError(
                f"{image.uri} has class id {class_id}, but only {len(job.classes)} classes"
            )
