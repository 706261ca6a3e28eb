"""What a shard's summary keeps of each image, so that the search need not read most maps.

The Pareto bound limits an image's best score under every fusion. The top-k are its first picks by
value per click, a rule that needs nothing from the rest of the pool, so the scorer can run it.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.records import Candidate
from cereals_common.selection.fusion import Extremes, Query, fuse, value_per_click
from cereals_common.selection.windows import Windows, suppress

_BANDS, _K = 32, 4
# The names are those of the stored Parquet columns.
PARETO_BOUND: list[Any] = [
    ("least_information", "f4"),
    ("most_clicks", "f4"),
    ("step_information", "f4", _BANDS),
    ("step_clicks", "f4", _BANDS),
]
TOP_K: list[Any] = [
    ("leader_count", "u1"),
    ("region_hw", "i4", 2),
    ("leader_top", "i4", _K),
    ("leader_left", "i4", _K),
    ("leader_information", "f4", _K),
    ("leader_clicks", "f4", _K),
]


def pareto_bound(windows: Windows) -> tuple[Any, ...]:
    """Compute an image's `PARETO_BOUND`: the most information and fewest clicks in each cost band.

    So for every window there is a band with at least its information and at most its clicks.
    """
    information, clicks = windows.information.ravel(), windows.clicks.ravel()
    # Windows dearer than the most informative one never win, so they share its band.
    logs = np.log(clicks + 1)
    low, high = logs.min(), logs[information.argmax()]
    bands = np.minimum((logs - low) * (_BANDS / (high - low or 1)), _BANDS - 1).astype(np.intp)
    least_information, most_clicks = information.min(), clicks.max()
    band_information, band_clicks = np.full(_BANDS, least_information), np.full(_BANDS, most_clicks)
    np.maximum.at(band_information, bands, information)
    np.minimum.at(band_clicks, bands, clicks)
    return least_information, most_clicks, band_information, band_clicks


def top_k(windows: Windows) -> tuple[Any, ...]:
    """Compute an image's `TOP_K`: its first few NMS picks by value per click."""
    scores = value_per_click(windows.information, windows.clicks)
    picks = list(islice(suppress(0, windows, scores), _K))
    columns = np.zeros((4, _K))
    for at, pick in enumerate(picks):
        columns[:, at] = pick.region.top, pick.region.left, pick.information, pick.clicks
    return len(picks), picks[0].region.size_hw, *columns


def unbought_top_k(row: np.void, bought: Sequence[Region]) -> Iterator[Candidate]:
    """Yield a summary row's top-k picks, stopping at the first that overlaps a bought region."""
    information, clicks = row["leader_information"], row["leader_clicks"]
    square = Region.whole(row["region_hw"].tolist())
    columns = row["leader_top"], row["leader_left"], value_per_click(information, clicks)
    picks = zip(*(column.tolist() for column in (*columns, information, clicks)), strict=True)
    for top, left, *numbers in islice(picks, int(row["leader_count"])):
        region = square.shifted(top, left)
        if any(region.overlap(other) for other in bought):
            return
        yield Candidate(int(row["image_id"]), region, *numbers)


def extremes(summaries: Iterable[NDArray[np.void]]) -> Extremes:
    """Find the lowest and highest information and clicks of any window in shards' summaries."""
    low, high = np.full(2, np.inf), np.zeros(2)
    for rows in filter(len, summaries):
        low = np.minimum(low, [rows["least_information"].min(), rows["step_clicks"].min()])
        high = np.maximum(high, [rows["step_information"].max(), rows["most_clicks"].max()])
    return Extremes((low[0], high[0]), (low[1], high[1]))


def upper_bounds(summary: NDArray[np.void], query: Query, pool: Extremes) -> NDArray[np.float64]:
    """For each image of a summary, compute a score that none of its windows exceeds."""
    if query.fusion == "value-per-click":
        return value_per_click(summary["leader_information"][:, 0], summary["leader_clicks"][:, 0])
    bands = fuse(summary["step_information"], summary["step_clicks"], query, pool)
    bounds: NDArray[np.float64] = bands.max(axis=1)
    return bounds
