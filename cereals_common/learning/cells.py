"""Tables with a row for each cell: what the head and the cost head are fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cereals_common.errors import BadInputError
from cereals_common.learning import workers
from cereals_common.learning.outdated import split_matrix
from cereals_common.learning.tiles import Tile, sample_tile
from cereals_common.models.devices import send
from cereals_common.models.segmenter import Segmenter
from cereals_common.models.tiles import grid_size
from cereals_common.records import NO_LABEL, PoolImage

RowsAt = Callable[[Tile, Tensor], Tensor]
"""Gives the rows (n, C) for cells of a tile, which are numbered row by row."""


@dataclass(frozen=True)
class CellTable:
    """Labelled cells, one to a row."""

    rows: Tensor
    """(N, C): the features."""
    shares: Tensor
    """(N, K): the part of each cell that is labelled with each class."""
    vertices: Tensor
    """(N,): the vertices drawn in each cell."""
    counted: Tensor
    """(N,): the pixels of each cell on which vertices were counted."""
    hidden: Tensor
    """(N, K): the classes that each cell's outdated labels may hide; (N, 0) if none is outdated."""


def class_shares(
    labels: NDArray[np.uint8], grid_hw: tuple[int, int], classes: int
) -> NDArray[np.float32]:
    """The fraction of each cell of an even grid that has each class, (h × w, K)."""
    cells = _cell_numbers(labels.shape, grid_hw)
    known = labels != NO_LABEL
    counts = np.bincount(cells[known] * classes + labels[known], minlength=prod(grid_hw) * classes)
    areas = np.bincount(cells.ravel()).astype(np.float32)
    return counts.reshape(-1, classes).astype(np.float32) / areas[:, None]


def labelled_cells(
    model: Segmenter, tiles: Sequence[Tile], rows: RowsAt, cell: int, limit: int
) -> CellTable:
    """Tabulate the labelled cells of `cell` pixels square, or about `limit` of them at random."""
    labelled = sum(workers.share_out(lambda tile: _count_labelled(tile.labels(), cell), tiles))
    kept = limit / max(limit, labelled)
    any_outdated = any(patch.splits for tile in tiles for patch in tile.patches)

    def read(tile: Tile) -> tuple[Tensor, ...]:
        grid_hw = grid_size(tile.region.size_hw, cell)
        shares = class_shares(tile.labels(), grid_hw, len(model.classes))
        cells = _sample(np.flatnonzero(shares.any(1)), kept, tile)
        hidden = _hidden_classes(tile, grid_hw, shares) if any_outdated else shares[:, :0]
        columns: tuple[NDArray[Any], ...] = shares, *_count_vertices(tile, grid_hw), hidden
        found = rows(tile, send(cells, model.device))
        return found, *(torch.from_numpy(column[cells]).float() for column in columns)

    columns = zip(*workers.share_out(read, tiles), strict=True)
    return CellTable(*(_stack(column, model.device) for column in columns))


def pool_cells(
    model: Segmenter, images: Sequence[PoolImage], rows: RowsAt, cell: int, limit: int
) -> Tensor | None:
    """Features of about `limit` random cells, from one tile of each image that can be read."""
    tiles = [sample_tile(image, model.tile_side) for image in images]

    def read(tile: Tile) -> Tensor | None:
        grid_hw = grid_size(tile.region.size_hw, cell)
        cells = _sample(np.arange(prod(grid_hw)), limit / len(tiles) / prod(grid_hw), tile)
        try:
            return rows(tile, send(cells, model.device))
        except BadInputError:
            return None  # scoring sets the image aside, and says why

    parts = [found for found in workers.share_out(read, tiles) if found is not None]
    return _stack(parts, model.device) if parts else None


def _stack(parts: Sequence[Tensor], device: torch.device) -> Tensor:
    if workers.count() > 1:
        parts = [part.to(device) for part in parts]
    return torch.cat(list(parts)).to(device)


def _count_labelled(labels: NDArray[np.uint8], cell: int) -> int:
    """Count the cells that hold a label; an imported mask may fill little of its region."""
    for axis, side in enumerate(labels.shape):
        labels = np.minimum.reduceat(labels, range(0, side, cell), axis)
    return int(np.count_nonzero(labels != NO_LABEL))


def _sample(cells: NDArray[np.intp], share: float, tile: Tile) -> NDArray[np.intp]:
    if share >= 1:
        return cells
    random = np.random.default_rng([tile.image.id, tile.region.top, tile.region.left])
    return np.sort(random.choice(cells, ceil(share * len(cells)), replace=False, shuffle=False))


def _cell_numbers(size_hw: tuple[int, ...], grid_hw: tuple[int, int]) -> NDArray[np.intp]:
    rows, columns = (
        (2 * np.arange(side) + 1) * cells // (2 * side)
        for side, cells in zip(size_hw, grid_hw, strict=True)
    )
    return np.add.outer(rows * grid_hw[1], columns)


def _hidden_classes(
    tile: Tile, grid_hw: tuple[int, int], shares: NDArray[np.float32]
) -> NDArray[np.bool_]:
    """(h × w, K): the classes that each cell's labels may hide, by the last patch to touch it."""
    numbers, hidden = _cell_numbers(tile.region.size_hw, grid_hw), np.zeros(shares.shape, np.bool_)
    for patch in tile.patches:
        cells = np.unique(numbers[tile.inside(patch).slices])
        hidden[cells] = (shares[cells] > 0) @ split_matrix([patch.splits], shares.shape[1])
    return hidden


def _count_vertices(tile: Tile, grid_hw: tuple[int, int]) -> tuple[NDArray[np.intp], ...]:
    numbers = _cell_numbers(tile.region.size_hw, grid_hw)
    vertices, counted = np.zeros((2, prod(grid_hw)), np.intp)
    for patch in tile.patches:
        if patch.vertices_xy is not None:
            vertices += np.bincount(numbers[*tile.vertices_yx(patch)], minlength=len(vertices))
            counted += np.bincount(
                numbers[tile.inside(patch).slices].ravel(), minlength=len(counted)
            )
    return vertices, counted
