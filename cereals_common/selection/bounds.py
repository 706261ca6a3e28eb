"""A few numbers for each image that bound its best score under every fusion."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cereals_common.selection.fusion import Extremes, Query, fuse
from cereals_common.selection.windows import Windows

BANDS = 32
OUTLINE = np.dtype(
    [
        ("least_information", np.float32),
        ("most_clicks", np.float32),
        ("step_information", np.float32, BANDS),
        ("step_clicks", np.float32, BANDS),
    ]
)
"""A staircase: every window has a step with as much information and as few clicks."""


def outline(windows: Windows) -> tuple[Any, ...]:
    """One image's row of `OUTLINE`: per band of clicks, the most information and fewest clicks."""
    information, clicks = windows.information.ravel(), windows.clicks.ravel()
    # Windows dearer than the most informative one never win, so they share its band.
    logs = np.log(clicks + 1)
    low, high = logs.min(), logs[information.argmax()]
    bands = np.minimum((logs - low) * (BANDS / (high - low or 1)), BANDS - 1).astype(np.intp)
    least_information, most_clicks = information.min(), clicks.max()
    step_information, step_clicks = np.full(BANDS, least_information), np.full(BANDS, most_clicks)
    np.maximum.at(step_information, bands, information)
    np.minimum.at(step_clicks, bands, clicks)
    return least_information, most_clicks, step_information, step_clicks


def extremes(parts: Iterable[NDArray[np.void]]) -> Extremes:
    """The pool's extremes, from arrays of `OUTLINE`."""
    low, high = np.full(2, np.inf), np.zeros(2)
    for part in filter(len, parts):
        low = np.minimum(low, [part["least_information"].min(), part["step_clicks"].min()])
        high = np.maximum(high, [part["step_information"].max(), part["most_clicks"].max()])
    return Extremes((low[0], high[0]), (low[1], high[1]))


def upper_bounds(outlines: NDArray[np.void], query: Query, pool: Extremes) -> NDArray[np.float64]:
    """For each image, a score that none of its windows exceeds."""
    steps = fuse(outlines["step_information"], outlines["step_clicks"], query, pool)
    bounds: NDArray[np.float64] = steps.max(axis=1)
    return bounds
