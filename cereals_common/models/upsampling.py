"""Reading a map at the cells of a grid, so that coarse features keep to the image's edges."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

_REACH = 0.6
"""The standard deviation of the spatial weights, in entries of the coarse map."""
_CONTRAST = 25.0
"""The distance in RGB at which a neighbour's weight falls to 1/e."""


def is_coarse(maps: Tensor, guide: Tensor) -> bool:
    """Whether `at_cells` must blend the entries of a map, and cannot just pick one."""
    return maps.shape[2] < guide.shape[2] or maps.shape[3] < guide.shape[3]


def at_cells(maps: Tensor, guide: Tensor, cells: Tensor | None = None) -> Tensor:
    """Sample maps (B, C, h, w) at these cells of the guide's grid, or all, giving (B, n, C).

    The guide (B, 3, H, W) holds the cells' colours, and cells are numbered row by row: (n,) for
    every map, or (B, n). A cell blends the nine entries around it, by nearness in place and in
    colour (joint bilateral upsampling). That is linear, so it commutes with a linear layer.
    """
    count, _, height, width = maps.shape
    if not is_coarse(maps, guide):
        rows = nearest(maps, (guide.shape[2], guide.shape[3])).movedim(1, -1).flatten(1, 2)
        if cells is None:
            return rows
        places = torch.arange(count, device=maps.device)[:, None] * rows.shape[1] + cells
        return rows.flatten(0, 1).index_select(0, places.flatten()).view(count, -1, rows.shape[2])
    with torch.autocast(maps.device.type, enabled=False):
        entries, weights = _neighbours(guide.float(), (height, width), cells)
        if torch.compiler.is_exporting():  # ONNX would run an embedding bag cell by cell
            table = maps.flatten(2).mT
            return reduce(
                torch.add, (table[:, entries[i]] * weights[:, i, :, None] for i in range(9))
            )
        if maps.is_cuda and cells is None and not maps.requires_grad:
            return _blend_by_rows(maps, entries, weights, guide.shape[3])
        starts = torch.arange(count, device=maps.device)[:, None, None] * height * width
        blended = functional.embedding_bag(
            (starts + entries.mT.contiguous()).flatten(0, 1),
            maps.movedim(1, -1).flatten(0, 2).contiguous(),
            per_sample_weights=weights.to(maps.dtype).mT.flatten(0, 1).contiguous(),
            mode="sum",
        )
    return blended.view(count, -1, maps.shape[1])


def nearest(maps: Tensor, grid_hw: tuple[int, int]) -> Tensor:
    """Resize maps by nearest neighbour; averaging would give cells unlike those of training."""
    if maps.shape[2:] == grid_hw:
        return maps
    with torch.autocast(maps.device.type, enabled=False):
        return functional.interpolate(maps, grid_hw, mode="nearest-exact")


def _blend_by_rows(maps: Tensor, entries: Tensor, weights: Tensor, across: int) -> Tensor:
    """Do `at_cells`' blend as one matrix product for each row of cells, for tensor cores."""
    count, channels, height, width = maps.shape
    padded = functional.pad(maps.movedim(1, -1), (0, 0, 0, -width % 8))
    span = padded.shape[2]
    places = entries % width + torch.arange(9, device=maps.device)[:, None] // 3 * span
    band = maps.new_zeros(count, entries.shape[1], 3 * span)
    band.scatter_add_(2, places.T.expand(count, -1, -1), weights.mT.to(maps.dtype))
    starts = torch.arange(count, device=maps.device)[:, None, None] * height
    rows = (starts + entries[::3, ::across].T // width).flatten()
    near = padded.reshape(count * height, -1).index_select(0, rows).view(-1, 3 * span, channels)
    return band.view(-1, across, 3 * span).bmm(near).view(count, -1, channels)


def _neighbours(
    guide: Tensor, size_hw: tuple[int, int], cells: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The indices ([B,] 9, n) of the map entries around each cell, and their weights (B, 9, n)."""
    _, _, height, width = guide.shape
    colours = guide.flatten(2).contiguous()
    if cells is None:
        cells = torch.arange(height * width, device=guide.device)
    else:
        colours = colours.gather(2, cells.unsqueeze(-2).expand(*colours.shape[:2], -1))
    steps = torch.arange(-1, 2, device=guide.device)[:, None]
    cells = cells.unsqueeze(-2)
    row = cells // width
    y = (row + 0.5) * (size_hw[0] / height) - 0.5
    x = (cells - row * width + 0.5) * (size_hw[1] / width) - 0.5
    rows = (y.round() + steps).clamp(0, size_hw[0] - 1)
    columns = (x.round() + steps).clamp(0, size_hw[1] - 1)
    entries = _pair_sums(rows.long() * size_hw[1], columns.long())
    apart = _pair_sums((rows - y).square(), (columns - x).square())
    coarse = functional.interpolate(guide, size_hw, mode="bilinear").flatten(2).contiguous()
    places = entries.flatten(-2).unsqueeze(-2).expand(*coarse.shape[:2], -1)
    around = coarse.gather(2, places).unflatten(2, (9, -1))
    unlike = (around - colours[:, :, None]).square().sum(1).sqrt()
    return entries, (apart / (-2 * _REACH**2) - unlike / _CONTRAST).softmax(1)


def _pair_sums(rows: Tensor, columns: Tensor) -> Tensor:
    """Add each of three rows' values (..., 3, n) to each of three columns', giving (..., 9, n)."""
    return (rows.unsqueeze(-2) + columns.unsqueeze(-3)).flatten(-3, -2)
