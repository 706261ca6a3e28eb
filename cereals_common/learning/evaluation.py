"""Measuring a model on labels that it was not trained on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.learning import workers
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.job import Metrics, TrainingJob
from cereals_common.learning.tiles import Tile, TileReader, labelled_tiles
from cereals_common.lineage import may_agree
from cereals_common.models.devices import send
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.records import NO_LABEL, Load, Patch


def confusion(truth: Tensor, predicted: Tensor, classes: int) -> Tensor:
    """Counts (K, K) of labelled pixels, by true class and then by predicted class."""
    pairs = (truth.long() * classes + predicted).flatten()
    # Unlike bincount, this does not wait for a GPU.
    counts = pairs.new_zeros((NO_LABEL + 1) * classes, dtype=torch.int32)
    counts.scatter_add_(0, pairs, counts.new_ones(1).expand(len(pairs)))
    return counts.view(-1, classes)[:classes].long()


def summarise(counts: Tensor, cost_error: float | None = None) -> Metrics:
    """IoU from a confusion matrix; a class with no true pixel is absent, not 0."""
    true, hits = counts.sum(1), counts.diagonal()
    parts = torch.stack([true, hits, true + counts.sum(0) - hits], dim=1).tolist()
    iou = tuple(overlap / union if area else None for area, overlap, union in parts)
    present = [value for value in iou if value is not None]
    return Metrics(sum(present) / len(present) if present else None, iou, cost_error)


@torch.no_grad()
def evaluate(
    reader: TileReader,
    patches: Sequence[Patch],
    model: Segmenter,
    cost_model: Segmenter | None,
    classes: int | None = None,
) -> Metrics:
    """Measure IoU at full resolution on the patches, and the error of `cost_model`'s clicks.

    Both models must give the same features as the reader's.
    """
    classes, tiles = classes or len(model.classes), labelled_tiles(patches, model.tile_side)
    rows = {image_id: row for row, image_id in enumerate({p.image.id: p for p in patches})}
    counts = torch.zeros(len(rows), classes, classes, dtype=torch.long, device=model.device)
    errors = torch.zeros(2, device=model.device)
    for tile in workers.own_slice(tiles):
        features = reader.features(tile)
        predicted = model.label(features, tile.region.size_hw)[0]
        truth = send(_comparable_labels(tile, predicted), model.device)
        counts[rows[tile.image.id]].add_(confusion(truth, predicted, classes))
        if cost_model:
            _add_cost_errors(errors, cost_model, tile, features)
    wrong, vertices = workers.total(errors).tolist()
    metrics = summarise(workers.total(counts).sum(0), wrong / vertices if vertices else None)
    return replace(metrics, confusions=dict(zip(rows, counts.cpu().numpy(), strict=True)))


def measure(model: Segmenter, job: TrainingJob, load: Load, cache: FeatureCache | None) -> Metrics:
    """Measure any model on a job's validation patches, even one that lacks the newest classes."""
    return evaluate(TileReader(model, load, cache), job.validation, model, None, len(job.classes))


def _comparable_labels(tile: Tile, predicted: Tensor) -> NDArray[np.uint8]:
    """A tile's labels, without the outdated ones that may hide the predicted class."""
    labels = tile.labels()
    if any(patch.splits for patch in tile.patches):
        guess, undecided = predicted.cpu().numpy(), np.zeros(labels.shape, np.bool_)
        for patch in tile.patches:
            at = tile.inside(patch).slices
            undecided[at] = may_agree(labels[at], patch.splits, guess[at])
        labels[undecided] = NO_LABEL
    return labels


def _add_cost_errors(errors: Tensor, model: Segmenter, tile: Tile, features: Features) -> None:
    """Add each patch's absolute error in vertices to `errors[0]`, and its vertices to the other."""
    if drawn := [patch for patch in tile.patches if patch.vertices_xy is not None]:
        cell = max(8, model.cell)
        clicks = model.decode(features, tile.region.size_hw, cell).clicks[0]
        for patch in drawn:
            part, true = tile.inside(patch), tile.vertices_yx(patch).shape[1]
            cells = tuple(slice(side.start // cell, -(-side.stop // cell)) for side in part.slices)
            expected = clicks[cells].mean() * (clicks.numel() * part.pixels / tile.region.pixels)
            errors[0].add_((expected - true).abs())
            errors[1].add_(true)
