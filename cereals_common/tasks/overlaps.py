"""Finding the planned tasks that would buy a pixel twice, in linear time."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from cereals_common.geometry.regions import Region
from cereals_common.records import Bought, PlannedTask
from cereals_common.tasks.types import TYPES

log = logging.getLogger(__name__)


def without_overlaps(
    planned: Sequence[PlannedTask], bought: Bought
) -> Iterator[tuple[int, PlannedTask]]:
    """Yield the index and plan of each task that overlaps no bought or earlier region."""
    footprints = [TYPES[plan.type].footprint(plan.candidates) for plan in planned]
    wanted: defaultdict[int, list[Region]] = defaultdict(list)
    for plan, footprint in zip(planned, footprints, strict=True):
        wanted[plan.image_id] += footprint
    grids = {id_: _Grid(bought.get(id_, ()), regions) for id_, regions in wanted.items()}
    for index, (plan, footprint) in enumerate(zip(planned, footprints, strict=True)):
        if grids[plan.image_id].add_if_free(footprint):
            yield index, plan
        else:
            log.warning("dropped a task of image %d that overlaps other regions", plan.image_id)


class _Grid:
    """One image's regions, listed under each square cell that they touch."""

    def __init__(self, taken: Sequence[Region], coming: Sequence[Region]) -> None:
        # With cells of the regions' mean area, a cell has few regions and a region few cells.
        areas = [region.pixels for region in (*taken, *coming)]
        self._side = math.isqrt(int(sum(areas)) // max(len(areas), 1)) + 1
        self._cells: defaultdict[tuple[int, int], list[Region]] = defaultdict(list)
        for region in taken if coming else ():
            for cell in self._touched(region):
                cell.append(region)

    def add_if_free(self, regions: Sequence[Region]) -> bool:
        """Add all the regions, or none if any overlaps another; return which."""
        added: list[list[Region]] = []
        for region in regions:
            for cell in self._touched(region):
                if any(map(region.overlap, cell)):
                    for each in added:
                        each.pop()
                    return False
                cell.append(region)
                added.append(cell)
        return True

    def _touched(self, region: Region) -> Iterator[list[Region]]:
        rows = range(region.top // self._side, (region.bottom - 1) // self._side + 1)
        columns = range(region.left // self._side, (region.right - 1) // self._side + 1)
        return (self._cells[key] for key in product(rows, columns))
