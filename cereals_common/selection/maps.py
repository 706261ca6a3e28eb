"""An image's information and predicted clicks, and their stored form of a byte a value."""

import struct
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import BadInputError

FORMAT = 1
_HEADER = struct.Struct("<4I2d")  # format, height, width, cell, and the two units

_CODES_PER_DOUBLING = 16
CLICK_LEVELS = np.rint(2 ** (20 + np.arange(-255, 1) / _CODES_PER_DOUBLING)).astype(np.float32)
"""What each code of a click map stands for. Whole numbers, so that window sums are exact."""
CLICK_LEVELS[0] = 0


@dataclass(frozen=True, slots=True, eq=False)
class Maps:
    """An image's two maps, each (ceil(height / cell), ceil(width / cell)), finite and from 0."""

    information: NDArray[np.float32]
    """The mean over each cell's pixels."""
    clicks: NDArray[np.float32]
    """Predicted clicks in each cell, with the estimate of border crossings folded in."""
    cell: int


@dataclass(frozen=True, slots=True, eq=False)
class StoredMaps:
    """Maps quantised to a byte a cell.

    A pixel holds `information * information_unit` and `CLICK_LEVELS[clicks] * click_unit`.
    """

    size_hw: tuple[int, int]
    cell: int
    information: NDArray[np.uint8]
    information_unit: float
    clicks: NDArray[np.uint8]
    click_unit: float


def quantise(maps: Maps, size_hw: tuple[int, int]) -> StoredMaps:
    """Encode maps in a byte a cell: information to 0.2% of its peak, and clicks to 2.2%."""
    areas = _cell_areas(size_hw, maps.cell)
    for name, values in ("information", maps.information), ("click", maps.clicks):
        if values.shape != areas.shape:
            raise BadInputError(
                f"the {name} map is {values.shape}; an image of {size_hw} in cells of "
                f"{maps.cell} needs {areas.shape}"
            )
        # Rounding leaves an entropy of zero slightly negative.
        if not -1e-3 < values.min() <= values.max() < np.inf:
            raise BadInputError(f"the {name} map has NaN, infinite or negative values")
    information, most_information = _scaled_to_peak(maps.information)
    density, most_clicks = _scaled_to_peak(maps.clicks / areas)
    click_codes = 255 + _CODES_PER_DOUBLING * np.log2(np.maximum(density, 1e-9))
    return StoredMaps(
        size_hw,
        maps.cell,
        _codes(255 * information),
        most_information / 255,
        _codes(click_codes),
        most_clicks / float(CLICK_LEVELS[-1]),
    )


def restore(stored: StoredMaps) -> Maps:
    """Decode quantised maps to floats."""
    clicks = CLICK_LEVELS[stored.clicks] * _cell_areas(stored.size_hw, stored.cell)
    return Maps(
        (stored.information * stored.information_unit).astype(np.float32),
        (clicks * stored.click_unit).astype(np.float32),
        stored.cell,
    )


def dump_maps(stored: StoredMaps) -> bytes:
    units = stored.information_unit, stored.click_unit
    header = _HEADER.pack(FORMAT, *stored.size_hw, stored.cell, *units)
    return header + stored.information.tobytes() + stored.clicks.tobytes()


def load_maps(data: bytes) -> StoredMaps:
    try:
        version, height, width, cell, information_unit, click_unit = _HEADER.unpack_from(data)
        check_format("a stored map", version)
        codes = np.frombuffer(data, np.uint8, offset=_HEADER.size)
        information, clicks = codes.reshape(2, -(-height // cell), -(-width // cell))
    except (struct.error, ValueError):
        raise BadInputError("a stored map is cut short; score its shard again") from None
    return StoredMaps((height, width), cell, information, information_unit, clicks, click_unit)


def check_format(what: str, version: int | None) -> None:
    if version != FORMAT:
        raise BadInputError(
            f"{what} is in format {version}, and this release reads format {FORMAT}; "
            "use the release that wrote it, or score again"
        )


def _cell_areas(size_hw: tuple[int, int], cell: int) -> NDArray[np.float32]:
    """Pixels in each cell: the last row and column may be cut by the image's edge."""
    heights, widths = (
        np.minimum(cell, np.arange(side, 0, -cell, dtype=np.float32)) for side in size_hw
    )
    return np.outer(heights, widths)


def _scaled_to_peak(values: NDArray[np.floating]) -> tuple[NDArray[np.floating], float]:
    peak = max(float(values.max()), 0.0)
    return values / (peak or 1), peak


def _codes(values: NDArray[np.floating]) -> NDArray[np.uint8]:
    codes: NDArray[np.uint8] = np.rint(values).clip(0, 255).astype(np.uint8)
    return codes
