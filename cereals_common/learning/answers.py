"""Answers, and cells of the index, as rows for the head to train on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.learning.head_fit import Examples
from cereals_common.learning.index import Index, IndexCells, points_of
from cereals_common.learning.tiles import Tile, TileReader
from cereals_common.models.devices import compute_dtype, send
from cereals_common.models.head import Head
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.tiles import cut, grid_size
from cereals_common.records import Answer, Patch, PoolImage

_ANSWER_NOISE = 0.15


def reads_index(model: Segmenter, index: Index, keys: Iterable[str]) -> bool:
    """Whether these shards hold the features that the model's head reads."""
    own = model.fingerprint if isinstance(model, PretrainedSegmenter) and model.frozen else None
    return all(index.header(key).fingerprint == own for key in keys)


def check_index(model: Segmenter, index: Index, keys: Iterable[str]) -> None:
    """Raise `UsageError` unless the model's head can read these shards."""
    if not reads_index(model, index, keys):
        raise UsageError(
            f"the index under {index.spec.prefix} in the store is of another encoder than the "
            "model's. If the encoder's weights have changed, delete it, and it is made again"
        )


def index_rows(cells: IndexCells, device: torch.device, dtype: torch.dtype) -> Tensor:
    """`cells.features()` on a device, which is sent a quarter of the bytes."""
    levels = send(cells.records["levels"].copy(), device).to(dtype)
    steps = send(cells.records["step"].copy(), device).to(dtype)
    return levels.mul_(levels.abs()).mul_(steps[:, None])


def sample_index(
    index: Index, images: Sequence[PoolImage], limit: int, seed: int, device: torch.device
) -> Tensor | None:
    """The features of up to `limit` random cells of these images; None if none is indexed."""
    cells = index.cells(image.id for image in images)
    chosen = np.sort(np.random.default_rng(seed).permutation(len(cells))[:limit])
    return index_rows(cells[chosen], device, compute_dtype(device)) if len(cells) else None


def answer_examples(answers: Sequence[Answer], index: Index | None, reader: TileReader) -> Examples:
    """A row for each answer, with features from the index or else from encoding its tile."""
    model = reader.model
    assert isinstance(model, PretrainedSegmenter)
    rows = torch.empty(len(answers), len(model.head.mean), device=model.device)
    found = np.zeros(len(answers), np.bool_)
    if index:
        cells, found = index.at(points_of(answers))
        if len(cells):
            rows[send(found, model.device)] = index_rows(cells, model.device, rows.dtype)
    by_tile = defaultdict(list)
    for row in np.flatnonzero(~found).tolist():
        answer = answers[row]
        tiles = cut(answer.image.size_hw, model.tile_side)
        region = next(tile for tile in tiles if tile.overlap(_around(answer, 0)))
        by_tile[Tile(answer.image, region)].append(row)
    for tile in sorted(by_tile, key=lambda tile: tile.image.id):
        grid_hw, corner = grid_size(tile.region.size_hw, model.cell), tile.region
        inside = [(answers[r].y - corner.top, answers[r].x - corner.left) for r in by_tile[tile]]
        y, x = ((2 * np.array(inside) + 1) * grid_hw // (2 * np.array(corner.size_hw))).T
        numbers = send(y * grid_hw[1] + x, model.device)
        rows[by_tile[tile]] = Head.rows(reader.features(tile), numbers).float()
    classes = send(np.array([answer.class_id for answer in answers]), model.device)
    shares = functional.one_hot(classes, len(model.classes)).float()
    return Examples(rows.to(compute_dtype(model.device)), shares, _ANSWER_NOISE)


def as_patch(answer: Answer) -> Patch:
    """An answer as a patch of 3×3 pixels, for networks that train on crops."""
    region = _around(answer, 1)
    patch = Patch.of(answer.image, region, np.full(region.size_hw, answer.class_id, np.uint8))
    return replace(patch, splits=tuple((answer.class_id, new) for new in answer.maybe))


def _around(answer: Answer, reach: int) -> Region:
    y, x, (height, width) = answer.y, answer.x, answer.image.size_hw
    top, left = max(0, y - reach), max(0, x - reach)
    return Region(top, left, min(height, y + reach + 1), min(width, x + reach + 1))
