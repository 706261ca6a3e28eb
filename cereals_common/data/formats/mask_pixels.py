"""Decoding a mask file, before anything is known of what its values mean."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import tifffile
from numpy.typing import NDArray

from cereals_common.data.images import FORMATS, TIFF_MAGIC, check_pixels, decoding, open_header
from cereals_common.records import NO_LABEL

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".webp")
"""Those of lossless masks."""
JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")

_GREY_TIFF = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.MINISWHITE)
_SQUARE = np.ones((5, 5), np.uint8)


@dataclass(frozen=True, eq=False)
class Mask:
    """A decoded mask file."""

    pixels: NDArray[Any]
    """(height, width) values or palette indices; in a colour mask, RGBA packed as `uint32`."""
    is_colour: bool = False
    palette: bytes = b""
    clear: NDArray[np.bool_] | None = None
    """The pixels that are transparent, negative or NaN, if any can be."""
    is_jpeg: bool = False
    is_binary: bool = False

    def colour(self, value: int) -> str:
        """Return the #rrggbb in which a value of `pixels` is shown."""
        if self.is_colour:
            return f"#{value.to_bytes(4, 'little')[:3].hex()}"
        return f"#{(self.palette[3 * value : 3 * value + 3] or bytes([value] * 3)).hex()}"

    def channels(self) -> NDArray[Any]:
        """Return the pixels as they are shown: (height, width, 3) colours, or 1 value deep."""
        if self.is_colour:
            return self.pixels[..., None].view(np.uint8)[..., :3]
        if self.palette:
            table = np.frombuffer(self.palette.ljust(768, b"\0"), np.uint8).reshape(256, 3)
            return np.asarray(table[self.pixels])
        return self.pixels[..., None]

    def translate(self, ids_of: Callable[[list[Any]], Sequence[int]]) -> NDArray[np.uint8]:
        """Return class ids, asking `ids_of` once for those of all the distinct values."""
        if self.clear is None or not self.clear.any():
            return _translate(self.pixels, ids_of)
        labels = np.full(self.pixels.shape, NO_LABEL, np.uint8)
        if not self.clear.all():
            labels[~self.clear] = _translate(self.pixels[~self.clear][None], ids_of)[0]
        return labels


def decode_mask(data: bytes, max_pixels: int) -> Mask:
    """Decode a mask file, or raise `BadInputError`."""
    with decoding():
        if data.startswith(TIFF_MAGIC) and (mask := _grey_tiff(data, max_pixels)):
            return mask
        image = open_header(data, max_pixels, (*FORMATS, "GIF", "PPM"))
        is_jpeg, clear = image.format in ("JPEG", "MPO"), None
        if image.has_transparency_data:
            clear = np.asarray(image.convert("RGBA").getchannel("A")) == 0
        if image.mode not in ("LA", "PA") and len(image.getbands()) > 1:
            packed = np.asarray(image.convert("RGBA")).view("<u4")[..., 0]
            return Mask(packed, True, b"", clear, is_jpeg)
        pixels = np.atleast_3d(np.asarray(image))[..., 0]
        if image.mode == "1":
            return Mask(pixels.astype(np.uint8), clear=clear, is_binary=True)
        return Mask(pixels, False, bytes(image.getpalette() or ()), clear, is_jpeg)


def sharpen(mask: Mask, ids: Mapping[tuple[float, ...], int]) -> NDArray[np.uint8] | None:
    """Give each pixel of a JPEG or anti-aliased mask the class of the nearest declared colour.

    None means that blur does not explain the mask: it has a flat area of another colour.
    """
    shown, keys = mask.channels().astype(np.float32), np.array([*ids], np.float32)
    distance = np.full(shown.shape[:2], np.inf, np.float32)
    labels, detour = np.zeros(shown.shape[:2], np.uint8), np.zeros_like(distance)
    for key, class_id in zip(keys, ids.values(), strict=True):
        own = np.maximum.reduce([abs(shown[..., c % shown.shape[2]] - key[c]) for c in range(3)])
        labels[own < distance], distance = class_id, np.fmin(own, distance)
        detour += own
    if mask.clear is not None:
        labels[mask.clear], distance[mask.clear] = NO_LABEL, 0
    step = np.ptp(keys) / 255
    far = distance > (40 if mask.is_jpeg else 8) * step
    slope = np.atleast_3d(cv2.morphologyEx(shown, cv2.MORPH_GRADIENT, _SQUARE)).max(axis=2)
    if far.mean() > 0.5 or (far & (slope <= 12 * step * mask.is_jpeg)).any():
        return None
    if not mask.is_jpeg and (shown[far] > keys.max(axis=0) + 64 * step).any():
        return None
    labels[far & (detour > 1.25 * 255 * step)] = NO_LABEL  # it is not between two colours
    if len(ids) > 2:  # a blend of two colours can pass for a third
        edges = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, _SQUARE[:3, :3])
        labels[far | (edges > 0)] = NO_LABEL
    return labels


def silhouette(mask: Mask) -> NDArray[np.bool_] | None:
    """Return the bright pixels of a two-tone mask, blurred or not; None if it has more tones."""
    tones = mask.channels().max(axis=2)
    if mask.clear is not None and mask.clear.any():
        tones = np.where(mask.clear, 0, tones if tones[~mask.clear].any() else 1)
    top = max(float(tones.max()), 64 * mask.is_jpeg)
    between = tones[(tones > 0) & (tones < top)]
    middle = np.count_nonzero(abs(between / (top or 1) - 0.5) < 0.3)
    blurred = mask.is_jpeg or (middle and top > 127 and len(np.unique(between)) > 2)
    return None if between.size and not (blurred and middle < tones.size / 8) else tones > top / 2


def _grey_tiff(data: bytes, max_pixels: int) -> Mask | None:
    """Decode a one-band TIFF of any number type; None for other TIFFs, which Pillow knows."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if page.photometric not in _GREY_TIFF or page.samplesperpixel > 1:
            return None
        check_pixels(page.imagewidth, page.imagelength, max_pixels)
        pixels = page.asarray()
        # tifffile marks a boolean array as white-is-zero, without meaning to invert it.
        if page.photometric == _GREY_TIFF[1] and not page.software.startswith("tifffile"):
            pixels = ~pixels
    if pixels.dtype == np.bool_:
        return Mask(pixels.astype(np.uint8), is_binary=True)
    return Mask(pixels, clear=None if pixels.dtype.kind == "u" else ~(pixels >= 0))


def _translate(
    pixels: NDArray[Any], ids_of: Callable[[list[Any]], Sequence[int]]
) -> NDArray[np.uint8]:
    if pixels.dtype == np.uint8:
        present = np.flatnonzero(cv2.calcHist([pixels], [0], None, [256], [0, 256]))
        table = np.zeros(256, np.uint8)
        table[present] = ids_of(present.tolist())
        return np.asarray(cv2.LUT(pixels, table), np.uint8)
    flat = pixels.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    present, which = np.unique(flat[starts], return_inverse=True)
    ids = np.array(ids_of(present.tolist()), np.uint8)[which]
    return ids.repeat(np.diff(starts, append=flat.size)).reshape(pixels.shape)
