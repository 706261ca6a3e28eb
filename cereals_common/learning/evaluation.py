"""Measuring a model on labels that it was not trained on."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.learning import workers
from cereals_common.learning.job import Metrics
from cereals_common.learning.tiles import Tile, TileReader, labelled_tiles
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.records import NO_LABEL, Patch


def confusion(
    truth: NDArray[np.uint8], predicted: NDArray[np.uint8], classes: int
) -> NDArray[np.intp]:
    """Counts (K, K) of labelled pixels, by true class and then by predicted class."""
    pairs = truth.astype(np.uint16) * classes + predicted
    counts = np.bincount(pairs.ravel(), minlength=(NO_LABEL + 1) * classes)
    return counts.reshape(-1, classes)[:classes]


def summarise(counts: NDArray[np.intp], cost_error: float | None = None) -> Metrics:
    """IoU from a confusion matrix; a class with no true pixel is absent, not 0."""
    true, hits = counts.sum(1), counts.diagonal()
    union = true + counts.sum(0) - hits
    iou = tuple(float(hits[c] / union[c]) if true[c] else None for c in range(len(true)))
    present = [value for value in iou if value is not None]
    return Metrics(sum(present) / len(present) if present else None, iou, cost_error)


@torch.no_grad()
def evaluate(
    reader: TileReader, patches: Sequence[Patch], model: Segmenter, cost_model: Segmenter | None
) -> Metrics:
    """At full resolution. Both models must give the same features as the reader's."""
    classes = len(model.classes)

    def measure(tile: Tile) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
        features = reader.features(tile)
        predicted = model.label(features, tile.region.size_hw)[0].cpu().numpy()
        return confusion(tile.labels(), predicted, classes), _cost_errors(
            cost_model, tile, features
        )

    counts, errors = np.zeros((classes, classes), np.intp), np.zeros(2)
    for found, wrong in workers.share_out(measure, labelled_tiles(patches, model.tile_side)):
        counts += found
        errors += wrong
    return summarise(counts, float(errors[0] / errors[1]) if errors[1] else None)


def _cost_errors(model: Segmenter | None, tile: Tile, features: Features) -> NDArray[np.float64]:
    """The absolute error in vertices, and the true vertices, over a tile's patches."""
    errors = np.zeros(2)
    drawn = [patch for patch in tile.patches if patch.vertices_xy is not None]
    if model and drawn:
        cell = max(8, model.cell)
        clicks = model.decode(features, tile.region.size_hw, cell).clicks[0].cpu().numpy()
        for patch in drawn:
            part, true = tile.inside(patch), tile.vertices_yx(patch).shape[1]
            cells = tuple(slice(side.start // cell, -(-side.stop // cell)) for side in part.slices)
            expected = clicks[cells].mean() * clicks.size * part.pixels / tile.region.pixels
            errors += abs(expected - true), true
    return errors
