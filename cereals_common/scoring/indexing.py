"""Writing the index, and running a model's head over it."""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.learning.answers import check_index, index_rows, reads_index
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.index import (
    CellQuery,
    Index,
    IndexCells,
    IndexSpec,
    Points,
    Ranked,
    best_of,
    cells_wanted,
    outside,
    put_shard,
)
from cereals_common.models.devices import autocast, compute_dtype
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.models.tiles import cut
from cereals_common.models.upsampling import at_cells
from cereals_common.records import Bought, Load, PoolImage
from cereals_common.scoring.feed import ImageWindows, Read
from cereals_common.scoring.information import class_weighted, prioritised
from cereals_common.scoring.pipeline import Pipeline, window_side
from cereals_common.settings.scoring import ScoringSettings
from cereals_common.storage.prefetch import ahead
from cereals_common.storage.store import Store

_GOLDEN = (math.sqrt(5) - 1) / 2
_FLAT = 0.02
"""Features that change by less than this share from cell to cell count as equally flat."""
_BORDER_CELLS = 2


def write_index_shard(
    model: Segmenter,
    images: Iterable[PoolImage],
    load: Load,
    spec: IndexSpec,
    pool_size: int,
    settings: ScoringSettings,
    store: Store,
    cache: FeatureCache | None = None,
    read: Read | None = None,
) -> dict[int, str]:
    """Encode images into one shard of the index; return why any was left out, by image id."""
    assert isinstance(model, PretrainedSegmenter) and model.scale == spec.model.scale
    head = partial(_sample_cells, pool_size)
    pipeline = Pipeline(model, head, load, settings, cache, seed=None, read=read)
    jobs = (ImageWindows(image, cut(image.size_hw, window_side(model))) for image in images)
    indexed, set_aside = {}, {}
    for job, results in pipeline.run(jobs):
        if isinstance(results, BadInputError):
            set_aside[job.image.id] = str(results)
        else:
            parts = map(partial(_as_cells, job.image), job.windows, results)
            indexed[job.image.id] = IndexCells.join([*parts])
    put_shard(store, spec.prefix, model.fingerprint, model.head.coarse, indexed)
    return set_aside


def uncertain_cells(
    model: Segmenter,
    index: Index,
    keys: Sequence[str],
    query: CellQuery,
    bought: Bought,
    held_out: Collection[int] = (),
) -> Ranked:
    """The cells of some shards that are most worth asking about, best first.

    A score is class-weighted uncertainty, lowered on edges: there a cell holds two classes, so the
    answer teaches little and people err. Cells in `bought` regions and `held_out` images are left
    out. A model of other features, as after a change of encoder, ranks no images.
    """
    skipped = np.array([*held_out], np.int64)

    def rank(cells: IndexCells) -> Ranked:
        cells = cells[~np.isin(cells.image_ids, skipped)] if len(skipped) else cells
        cells = cells[np.isin(cells.image_ids, query.images)] if query.images else cells
        probabilities = _probabilities(model, cells).T[None, ..., None]
        uncertainty = class_weighted(probabilities, model.class_shares)
        scores = prioritised(uncertainty, probabilities, query.priorities).flatten().cpu().numpy()
        scores /= cells.edge + _FLAT
        points = cells.points
        free = outside(points, bought)
        if query.per_image:
            return _by_image(points, scores * free)
        return Ranked(points[free], scores[free])

    if query.per_image and not reads_index(model, index, keys):
        keys = ()
    check_index(model, index, keys)
    return best_of(map(rank, ahead(index.shard, keys, threads=2, depth=2)), query.count)


def _by_image(points: Points, scores: NDArray[np.float32]) -> Ranked:
    """Each image's best point, with the root mean square of its scores; none where that is 0."""
    _, images, sizes = np.unique(points[:, 0], return_inverse=True, return_counts=True)
    best = np.lexsort((scores, images))[sizes.cumsum() - 1]
    promise = np.sqrt(np.bincount(images, np.square(scores)) / sizes).astype(np.float32)
    return Ranked(points[best[promise > 0]], promise[promise > 0])


def predict_points(model: Segmenter, index: Index, points: Points) -> NDArray[np.float32]:
    """The model's class probabilities (n, K) at points of the index; NaN at any other point."""
    check_index(model, index, index.spec.keys)
    cells, found = index.at(points)
    probabilities = np.full((len(points), len(model.classes)), np.nan, np.float32)
    probabilities[found] = _probabilities(model, cells).cpu().numpy()
    return probabilities


@torch.no_grad()
def _probabilities(model: Segmenter, cells: IndexCells) -> Tensor:
    assert isinstance(model, PretrainedSegmenter)
    head, device = model.head, model.device
    chunk = 512 if device.type == "cpu" else 2**15  # on a CPU, what stays in its caches
    dtype = compute_dtype(device)
    weight = head.first.weight / head.spread
    bias = head.first.bias - weight @ head.mean
    weight, logits = weight.to(dtype), [bias.new_empty(0, len(model.classes))]
    with autocast(device):
        for first in range(0, len(cells), chunk):
            rows = index_rows(cells[first : first + chunk], device, dtype)
            logits.append(head.finish(functional.linear(rows, weight, bias).relu_())[0].float())
    return torch.cat(logits).softmax(1)


def _sample_cells(
    pool_size: int,
    features: Features,
    window_hw: tuple[int, int],
    image_hw: tuple[int, int],
    *generators: torch.Generator,
) -> Tensor:
    """(B, 3 + C, n, 1): sampled cells' y and x in their window, edge strength, and features.

    Cells are a fixed stride apart from a random start, so each is as likely, and they spread out.
    """
    count, _, height, width = features[-1].shape
    total, device = height * width, features[-1].device
    share = math.prod(window_hw) / math.prod(image_hw)
    wanted = min(total, math.ceil(share * cells_wanted(image_hw, pool_size)))
    stride = round(total * _GOLDEN)
    while math.gcd(stride, total) != 1:
        stride += 1
    shape = count // len(generators), 1
    starts = torch.cat(
        [torch.randint(total, shape, generator=g, device=device) for g in generators]
    )
    cells = (starts + stride * torch.arange(wanted, device=device)) % total
    y = (2 * (cells // width) + 1) * window_hw[0] // (2 * height)
    x = (2 * (cells % width) + 1) * window_hw[1] // (2 * width)
    return torch.cat([torch.stack([y, x], dim=2), _describe(features, cells)], dim=2).mT[..., None]


def _describe(features: Features, cells: Tensor) -> Tensor:
    """(B, n, 1 + C): the edge strength and the features of each window's cells (B, n).

    The window's border counts as an edge, since a person sees only half of the context there.
    """
    guide, coarse = features[-1], features[0]
    height, width = guide.shape[2:]
    y, x = cells // width, cells % width
    rows = torch.cat([at_cells(maps, guide, cells) for maps in features[:-1]], dim=2).float()
    own = rows[..., : coarse.shape[1]]
    above_and_below = ((y + step).clamp(0, height - 1) * width + x for step in (-1, 1))
    left_and_right = (y * width + (x + step).clamp(0, width - 1) for step in (-1, 1))
    beside = at_cells(coarse, guide, torch.cat([*above_and_below, *left_and_right], dim=1))
    change = (torch.stack(beside.chunk(4, dim=1)) - own).norm(dim=3).amax(0)
    change /= own.norm(dim=2) + 1e-6
    inset = torch.stack([y, x, height - 1 - y, width - 1 - x]).amin(0)
    return torch.cat([(change * (1 + (inset < _BORDER_CELLS)))[..., None], rows], dim=2)


def _as_cells(image: PoolImage, window: Region, sampled: NDArray[np.float32]) -> IndexCells:
    rows = sampled[..., 0].T
    points = np.full((len(rows), 3), image.id)
    points[:, 1:] = rows[:, :2].astype(np.int64) + np.array([window.top, window.left])
    return IndexCells.of(points, rows[:, 2], rows[:, 3:])
