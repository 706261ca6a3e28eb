"""One picture of some images beside their labels, for a person to check at a glance."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from cereals_common.records import NO_LABEL

_SIDE = 256
_PAIRS_ACROSS = 3
_GAP = 12
_LINE = 22


def write_contact_sheet(
    path: Path,
    pictures: Iterable[tuple[str, NDArray[np.uint8], NDArray[np.uint8]]],
    key: Sequence[tuple[str, str]],
) -> None:
    """Draw each (name, RGB pixels, class ids) plain and tinted, below a key.

    The key has each class's caption and #rrggbb colour, in id order. No label is hatched.
    """
    palette = np.zeros((256, 3), np.uint8)
    palette[: len(key)] = [[*bytes.fromhex(colour[1:])] for _, colour in key]
    tiles = [(name, _side_by_side(pixels, labels, palette)) for name, pixels, labels in pictures]
    step_x = 2 * _SIDE + _GAP
    step_y = max((tile.height for _, tile in tiles), default=0) + _LINE + _GAP
    top = 2 * _GAP + _LINE * (len(key) // (2 * _PAIRS_ACROSS) + 1)
    size = _GAP + _PAIRS_ACROSS * step_x, top + step_y * -(-len(tiles) // _PAIRS_ACROSS)
    sheet, font = Image.new("RGB", size, "white"), ImageFont.load_default(14)
    pen = ImageDraw.Draw(sheet)
    for number, (caption, colour) in enumerate([*key, ("no label is hatched", "white")]):
        row, column = divmod(number, 2 * _PAIRS_ACROSS)
        x, y = _GAP + column * step_x // 2, _GAP + row * _LINE
        pen.rectangle((x, y, x + 16, y + 16), colour, "black")
        pen.text((x + 22, y), caption[-32:], "black", font)
    for number, (name, tile) in enumerate(tiles):
        row, column = divmod(number, _PAIRS_ACROSS)
        x, y = _GAP + column * step_x, top + row * step_y
        pen.text((x, y), name[-64:], "black", font)
        sheet.paste(tile, (x, y + _LINE))
    sheet.save(path)


def _side_by_side(
    pixels: NDArray[np.uint8], labels: NDArray[np.uint8], palette: NDArray[np.uint8]
) -> Image.Image:
    width, height = (max(1, side * _SIDE // max(labels.shape)) for side in labels.shape[::-1])
    photo = np.asarray(Image.fromarray(pixels).resize((width, height)))
    ids = np.asarray(Image.fromarray(labels).resize((width, height), Image.Resampling.NEAREST))
    tinted = (0.4 * photo + 0.6 * palette[ids]).astype(np.uint8)
    tinted[(ids == NO_LABEL) & (np.indices(ids.shape).sum(axis=0) % 6 == 0)] = 255
    return Image.fromarray(np.hstack([photo, tinted]))
