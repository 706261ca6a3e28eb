"""Photographs, and the maps and labels that are laid over them, as files for a browser."""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from cereals_common.data.images import encode_png
from cereals_common.geometry.regions import Region
from cereals_common.records import NO_LABEL

_BRIGHTEST = 0.995


@dataclass(frozen=True)
class View:
    """A part of an image, shown with at most `side` pixels on its longer side."""

    box: Region
    side: int

    @classmethod
    def around(cls, regions: Sequence[Region], size_hw: tuple[int, int], side: int) -> "View":
        """A view of the regions with some context, square where the image has room."""
        starts = np.min([(region.top, region.left) for region in regions], 0)
        ends = np.max([(region.bottom, region.right) for region in regions], 0)
        size = np.minimum(round(1.6 * (ends - starts).max()), size_hw)
        corner = np.clip((starts + ends - size) // 2, 0, size_hw - size)
        return cls(Region(*corner.tolist(), *(corner + size).tolist()), side)

    @classmethod
    def close_up(cls, y: int, x: int, size_hw: tuple[int, int]) -> "View":
        """A view of a pixel with enough around it to tell its class."""
        reach = max(min(size_hw) // 9, 16)
        return cls.around(
            [Region(y - reach, x - reach, y + reach + 1, x + reach + 1)], size_hw, 320
        )

    @classmethod
    def with_context(cls, box: Region | None, size_hw: tuple[int, int]) -> "View":
        """A thumbnail of a box, with no less around it than a close-up, or of the whole image."""
        if not box:
            return cls(Region.whole(size_hw), 320)
        least = cls.close_up((box.top + box.bottom) // 2, (box.left + box.right) // 2, size_hw)
        return max(cls.around([box], size_hw, 320), least, key=lambda view: view.box.pixels)

    @property
    def size_hw(self) -> tuple[int, int]:
        height, width = self.box.size_hw
        scale = min(1, self.side / max(height, width))
        return max(1, round(height * scale)), max(1, round(width * scale))


def photo_jpeg(pixels: NDArray[np.uint8], view: View) -> bytes:
    small = cv2.resize(pixels[view.box.slices], view.size_hw[::-1], interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def marked_jpeg(pixels: NDArray[np.uint8], view: View, y: int, x: int) -> bytes:
    """Enlarge the pixels of a view's box, with a ring around the image's pixel at (y, x)."""
    box, zoom = view.box, view.side / max(view.box.size_hw)
    close = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    centre = round((x - box.left + 0.5) * zoom), round((y - box.top + 0.5) * zoom)
    for colour, width in (((0, 0, 0), 5), ((255, 255, 255), 2)):
        cv2.circle(close, centre, 18, colour, width, cv2.LINE_AA)
    return cv2.imencode(".jpg", close[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()


def heat_png(values: NDArray[np.number], side: int = 1024) -> bytes:
    """A PNG heatmap of (H, W) values, scaled so that a few outliers do not dim the rest."""
    size_hw = View(Region.whole(values.shape), side).size_hw
    small = cv2.resize(values.astype(np.float32), size_hw[::-1], interpolation=cv2.INTER_AREA)
    small -= small.min()
    peak = np.quantile(small, _BRIGHTEST) or small.max() or 1
    levels = np.rint(255 * np.minimum(small / peak, 1)).astype(np.uint8)
    return encode_png(np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO))[..., ::-1])


def labels_png(
    pieces: Iterable[tuple[Region, NDArray[np.uint8]]], colours: Sequence[str], view: View
) -> bytes:
    """A PNG of each region's class ids in their #rrggbb colours, transparent where unlabelled.

    Ids that are on a coarser grid are stretched over their region.
    """
    box, (height, width) = view.box, view.size_hw
    rows = box.top + (2 * np.arange(height) + 1) * box.size_hw[0] // (2 * height)
    columns = box.left + (2 * np.arange(width) + 1) * box.size_hw[1] // (2 * width)
    shown = np.full((height, width), NO_LABEL, np.uint8)
    for region, labels in pieces:
        down = slice(*np.searchsorted(rows, (region.top, region.bottom)))
        across = slice(*np.searchsorted(columns, (region.left, region.right)))
        y = (rows[down] - region.top) * labels.shape[0] // region.size_hw[0]
        x = (columns[across] - region.left) * labels.shape[1] // region.size_hw[1]
        shown[down, across] = labels[np.ix_(y, x)]
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(colours)] = [[*bytes.fromhex(colour[1:]), 255] for colour in colours]
    return encode_png(palette[shown])


def data_url(file: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"
