"""An image's first few picks by value per click, kept in its summary.

That rule needs nothing from the rest of the pool, so the scorer can run it. A search by it then
reads an image's maps only to go past the leaders, or when one of them is bought.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.records import Candidate
from cereals_common.selection.fusion import value_per_click
from cereals_common.selection.suppression import suppress
from cereals_common.selection.windows import Windows

_COUNT = 4
LEADERS: list[Any] = [
    ("leader_count", "u1"),
    ("region_hw", "i4", 2),
    ("leader_top", "i4", _COUNT),
    ("leader_left", "i4", _COUNT),
    ("leader_information", "f4", _COUNT),
    ("leader_clicks", "f4", _COUNT),
]


def find_leaders(windows: Windows) -> tuple[Any, ...]:
    """One image's fields of `LEADERS`."""
    scores = value_per_click(windows.information, windows.clicks)
    picks = list(islice(suppress(0, windows, scores), _COUNT))
    columns = np.zeros((4, _COUNT))
    for at, pick in enumerate(picks):
        columns[:, at] = pick.region.top, pick.region.left, pick.information, pick.clicks
    return len(picks), picks[0].region.size_hw, *columns


def free_leaders(entry: np.void, bought: Sequence[Region]) -> Iterator[Candidate]:
    """The leaders up to the first that overlaps a bought region, where NMS takes another course."""
    information, clicks = entry["leader_information"], entry["leader_clicks"]
    square = Region.whole(entry["region_hw"].tolist())
    columns = entry["leader_top"], entry["leader_left"], value_per_click(information, clicks)
    rows = zip(*(column.tolist() for column in (*columns, information, clicks)), strict=True)
    for top, left, *numbers in islice(rows, int(entry["leader_count"])):
        region = square.shifted(top, left)
        if any(region.overlap(other) for other in bought):
            return
        yield Candidate(int(entry["image_id"]), region, *numbers)
