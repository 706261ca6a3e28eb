"""Sums over every place where a region can lie, and non-maximum suppression (NMS) among them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.clicks import CORNER_CLICKS
from cereals_common.geometry.regions import Region
from cereals_common.records import Candidate
from cereals_common.selection.maps import CLICK_LEVELS, StoredMaps


@dataclass(frozen=True, slots=True)
class WindowAxis:
    """Windows along one side: one at each cell's edge that fits, and one flush with the end."""

    side: int
    length: int
    cell: int

    @property
    def count(self) -> int:
        return -(-(self.side - self.length) // self.cell) + 1

    def start(self, index: int) -> int:
        return min(index * self.cell, self.side - self.length)

    def touching(self, begin: int, end: int) -> slice:
        """The windows that share a pixel with the half-open span."""
        return slice(self._starting_before(begin - self.length + 1), self._starting_before(end))

    def _starting_before(self, pixel: int) -> int:
        return self.count if pixel > self.side - self.length else max(0, -(-pixel // self.cell))


@dataclass(frozen=True, slots=True, eq=False)
class Windows:
    """An image's information and clicks in each window, both (rows.count, columns.count)."""

    rows: WindowAxis
    columns: WindowAxis
    information: NDArray[np.float32]
    clicks: NDArray[np.float32]

    def region(self, row: int, column: int) -> Region:
        top, left = self.rows.start(row), self.columns.start(column)
        return Region(top, left, top + self.rows.length, left + self.columns.length)

    def touching(self, region: Region) -> tuple[slice, slice]:
        return (
            self.rows.touching(region.top, region.bottom),
            self.columns.touching(region.left, region.right),
        )


def sum_windows(maps: StoredMaps, region_size: int) -> Windows:
    """Sum an image's information and clicks over every window of `region_size` pixels a side.

    Whole numbers are summed and scaled last, so that equal windows tie exactly.
    """
    rows, columns = (WindowAxis(side, min(region_size, side), maps.cell) for side in maps.size_hw)

    def total(levels: NDArray[Any], unit: float) -> NDArray[np.float32]:
        table: NDArray[Any] = cv2.integral(levels, sdepth=cv2.CV_64F)
        table, row_pixels = _sum_rows(table, rows)
        table, column_pixels = _sum_rows(table.T, columns)
        table *= row_pixels * column_pixels
        table *= unit
        return table.T.astype(np.float32, order="C")

    clicks = total(cv2.LUT(maps.clicks, CLICK_LEVELS), maps.click_unit)
    if max(maps.size_hw) > region_size:
        clicks += CORNER_CLICKS
    return Windows(rows, columns, total(maps.information, maps.information_unit), clicks)


def suppress(
    image_id: int, windows: Windows, scores: NDArray[np.float64], taken: Iterable[Region] = ()
) -> Iterator[Candidate]:
    """Yield windows by falling score that overlap nothing taken or yielded; overwrites `scores`."""
    for region in taken:
        scores[windows.touching(region)] = -np.inf
    while scores[best := divmod(int(scores.argmax()), windows.columns.count)] > -np.inf:
        region = windows.region(*best)
        sums = float(windows.information[best]), float(windows.clicks[best])
        yield Candidate(image_id, region, float(scores[best]), *sums)
        scores[windows.touching(region)] = -np.inf


def _sum_rows(running: NDArray[Any], axis: WindowAxis) -> tuple[NDArray[Any], int]:
    """Turn running totals at cells' edges into each window's sum; also give its unit in pixels."""
    if axis.length % axis.cell == axis.side % axis.cell == 0:
        return running[axis.length // axis.cell :] - running[: axis.count], axis.cell

    def up_to(pixels: NDArray[np.int64]) -> Any:
        cells = np.minimum(pixels // axis.cell, len(running) - 2)
        inside = (pixels - cells * axis.cell)[:, None]
        return running[cells] * (axis.cell - inside) + running[cells + 1] * inside

    starts = np.minimum(np.arange(axis.count) * axis.cell, axis.side - axis.length)
    return up_to(starts + axis.length) - up_to(starts), 1
