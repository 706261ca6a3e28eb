"""Cutting an image into equal tiles, and joining the maps made from them."""

from math import ceil

import torch
from torch import Tensor

from cereals_common.geometry.regions import Region
from cereals_common.settings.model import SMALL_IMAGE as SMALL_IMAGE


def grid_size(size_hw: tuple[int, int], side: int) -> tuple[int, int]:
    """The rows and columns of a grid whose squares are at most `side` pixels."""
    return (size_hw[0] + side - 1) // side, (size_hw[1] + side - 1) // side


def cut(size_hw: tuple[int, int], side: int) -> list[Region]:
    """Cover an image with equal tiles of at most `side`, row by row, overlapping by 0 or 1."""
    rows, columns = grid_size(size_hw, side)
    height, width = ceil(size_hw[0] / rows), ceil(size_hw[1] / columns)
    tops = [row * size_hw[0] // rows for row in range(rows)]
    lefts = [column * size_hw[1] // columns for column in range(columns)]
    return [Region(top, left, top + height, left + width) for top in tops for left in lefts]


def box_of(window: Region, size_hw: tuple[int, int]) -> tuple[float, float, float, float]:
    """A window's top, left, bottom and right, as fractions of its image's sides."""
    height, width = size_hw
    return window.top / height, window.left / width, window.bottom / height, window.right / width


def join(tiles: Tensor, rows: int, columns: int) -> Tensor:
    """Stitch tiles (B × rows × columns, C, h, w) into maps (B, C, rows × h, columns × w)."""
    _, channels, height, width = tiles.shape
    grid = torch.unflatten(tiles, 0, (-1, rows, columns)).permute(0, 1, 4, 2, 5, 3)
    return grid.contiguous().view(-1, rows * height, columns * width, channels).movedim(-1, 1)


def split(joined: Tensor, rows: int, columns: int) -> list[Tensor]:
    """Undo `join` for one map: its tiles, row by row, as views."""
    return [tile for row in joined.chunk(rows, dim=2) for tile in row.chunk(columns, dim=3)]
