"""From an image file's bytes to upright 8-bit RGB."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from cereals_common.data.perceptual_hash import SIDE, perceptual_hash
from cereals_common.errors import BadInputError
from cereals_common.settings.data import ImageSettings

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp"})
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_INVERTED = tifffile.PHOTOMETRIC.MINISWHITE
_PLAIN_TIFF = (tifffile.PHOTOMETRIC.MINISBLACK, _INVERTED, tifffile.PHOTOMETRIC.RGB)
_MAX_BYTES_PER_PIXEL = 8

Image.MAX_IMAGE_PIXELS = None  # `images.max_pixels` is the limit
logging.getLogger("imagecodecs").setLevel(logging.ERROR)  # it warns of every interlaced PNG


@dataclass(frozen=True, slots=True)
class ImageInfo:
    height: int
    width: int
    perceptual_hash: int


def decode(data: bytes, settings: ImageSettings) -> NDArray[np.uint8]:
    """Decode an image file to upright RGB (height, width, 3), or raise `BadInputError`."""
    with decoding():
        if data.startswith(TIFF_MAGIC):
            return _decode_tiff(data, settings)
        header = open_header(data, settings.max_pixels)
        if header.format == "PNG":
            pixels = _to_rgb(imagecodecs.png_decode(data), settings)
        elif header.format == "JPEG" and header.mode == "RGB" and data.endswith(b"\xff\xd9"):
            # Faster than OpenCV, but it would pad a file that lacks its end marker.
            pixels = imagecodecs.jpeg8_decode(data)
        else:
            pixels = _decode_with_opencv(data, cv2.IMREAD_COLOR_RGB)
        return _upright(pixels, _orientation(header))


def probe(data: bytes, settings: ImageSettings) -> ImageInfo:
    """Return an image file's upright size and perceptual hash, failing where `decode` would."""
    if data.startswith(b"\xff\xd8"):
        with decoding():
            header = open_header(data, settings.max_pixels)
            reduce = min(header.size) >= 8 * SIDE
            mode = cv2.IMREAD_REDUCED_GRAYSCALE_8 if reduce else cv2.IMREAD_GRAYSCALE
            orientation = _orientation(header)
            grey: NDArray[Any] = _upright(_decode_with_opencv(data, mode), orientation)
        height, width = header.size if orientation > 4 else header.size[::-1]
    else:
        grey = cv2.cvtColor(decode(data, settings), cv2.COLOR_RGB2GRAY)
        height, width = grey.shape
    thumbnail: NDArray[Any] = cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    return ImageInfo(height, width, perceptual_hash(thumbnail))


def encode_png(array: NDArray[np.uint8]) -> bytes:
    """Grey (height, width), RGB or RGBA as a PNG with no metadata."""
    if array.ndim == 3:
        array = array[..., [2, 1, 0, 3][: array.shape[2]]]
    return cv2.imencode(".png", array)[1].tobytes()


def encode_photo_png(pixels: NDArray[np.uint8]) -> bytes:
    """`encode_png` for an RGB photograph: twice as fast, as it looks for no runs of one colour."""
    png, room = imagecodecs.PNG, 2 * pixels.nbytes + 1024  # its own guess is short for thin images
    options = {"level": 1, "strategy": png.STRATEGY.HUFFMAN_ONLY, "filter": png.FILTER.UP}
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels), out=room, **options))


def encode_jpeg(pixels: NDArray[np.uint8], quality: int) -> bytes:
    """RGB as a JPEG with no metadata, and with colour at full resolution."""
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    options = cv2.IMWRITE_JPEG_QUALITY, quality, *sampling
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def open_header(data: bytes, max_pixels: int, formats: tuple[str, ...] = FORMATS) -> Image.Image:
    """Open an image without decoding it, refusing one too large. Call it within `decoding`."""
    header = Image.open(io.BytesIO(data), formats=formats)
    check_pixels(*header.size, max_pixels)
    return header


@contextmanager
def decoding() -> Iterator[None]:
    """Turn whatever a decoder raises on a bad file into `BadInputError`."""
    try:
        yield
    except (BadInputError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise BadInputError(f"empty, or not an image of the kinds {', '.join(FORMATS)}") from None
    except Exception as error:  # the four decoders share no narrower base
        raise BadInputError(f"truncated or corrupt image ({error})") from error


def check_pixels(width: int, height: int, max_pixels: int) -> None:
    """Refuse an image of more than `max_pixels`."""
    if width * height > max_pixels:
        raise BadInputError(
            f"{width}×{height} is over the limit of {max_pixels:,} pixels; "
            "cut it into tiles, or raise images.max_pixels"
        )


def _decode_with_opencv(data: bytes, mode: int) -> NDArray[Any]:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), mode | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise BadInputError("truncated or corrupt image")
    return pixels


def _decode_tiff(data: bytes, settings: ImageSettings) -> NDArray[np.uint8]:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_pixels(page.imagewidth, page.imagelength, settings.max_pixels)
        if page.nbytes > settings.max_pixels * _MAX_BYTES_PER_PIXEL:
            raise BadInputError(
                f"{page.nbytes:,} bytes of bands are more than images.max_pixels allows"
            )
        if (pages := len(file.series[0])) > 1:
            raise BadInputError(
                f"it is a stack of {pages} pages; save each as an image, or all as bands of one"
            )
        if page.photometric not in _PLAIN_TIFF or page.bitspersample < 8:
            # Pillow knows TIFF's colour models, and turns the image upright itself.
            return np.array(open_header(data, settings.max_pixels).convert("RGB"))
        bands = page.asarray()
        if page.axes.startswith("S"):
            bands = np.moveaxis(bands, 0, -1)
        if settings.bands and bands.ndim == 3:
            if max(settings.bands) >= bands.shape[2]:
                raise BadInputError(
                    f"images.bands is {settings.bands}, but it has {bands.shape[2]} bands"
                )
            bands = bands[..., settings.bands]
        pixels = _to_rgb(bands, settings)
        pixels = ~pixels if page.photometric == _INVERTED else pixels
        return _upright(pixels, page.tags.valueof("Orientation", 1))


def _to_rgb(bands: NDArray[Any], settings: ImageSettings) -> NDArray[np.uint8]:
    """Drop alpha, repeat grey, and scale deeper values alike in every image."""
    bands = np.atleast_3d(bands)
    if bands.shape[2] > 4:
        raise BadInputError(f"it has {bands.shape[2]} bands; choose three with images.bands")
    bands = bands[..., :3] if bands.shape[2] >= 3 else bands[..., :1]
    if bands.dtype == np.uint16:
        bands = _scaled(np.arange(1 << 16), settings)[bands]
    elif bands.dtype != np.uint8:
        if not settings.value_range:
            raise BadInputError(f"it holds {bands.dtype} values; give their images.value_range")
        bands = _scaled(bands, settings)
    return bands if bands.shape[2] == 3 else bands.repeat(3, axis=2)


def _scaled(values: NDArray[Any], settings: ImageSettings) -> NDArray[np.uint8]:
    black, white = settings.value_range or (0, 65535)
    shares = np.nan_to_num((values.astype(np.float32) - black) / (white - black)).clip(0, 1)
    if not settings.value_range:
        # Sensors seldom fill 16 bits: in proportion, a 12-bit frame would be 17 shades of black.
        shares = np.sqrt(shares)
    scaled: NDArray[np.uint8] = (255 * shares).round().astype(np.uint8)
    return scaled


def _orientation(header: Image.Image) -> int:
    # `getexif` would decode a whole PNG to look for EXIF after the pixels, which browsers ignore.
    exif = Image.Exif()
    try:
        exif.load(header.info.get("exif", b""))
    except (SyntaxError, ValueError):
        return 1
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _upright(pixels: NDArray[np.uint8], orientation: int) -> NDArray[np.uint8]:
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])
