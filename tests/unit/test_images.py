import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageOps

from cereals_common.data.images import decode, encode_png, probe
from cereals_common.data.perceptual_hash import near_duplicates
from cereals_common.errors import BadInputError
from cereals_common.settings.data import ImageSettings
from tests.support.drawing import encoded

DEFAULT = ImageSettings()


def picture(height=40, width=56, seed=0):
    coarse = np.random.default_rng(seed).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def tiff(bands, photometric="minisblack", **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, bands, photometric=photometric, **options)
    return buffer.getvalue()


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + bytes([8, 2, 0, 0, 0])
    png = encoded(picture())
    return png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]


def near(pixels, expected, tolerance=1):
    return pixels.shape == expected.shape and abs(pixels - expected.astype(int)).mean() <= tolerance


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation_comes_out_upright(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(picture(264, 320), kind, exif=exif, lossless=True)
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    info = probe(data, DEFAULT)
    assert near(decode(data, DEFAULT), upright)
    assert (info.height, info.width) == ((320, 264) if orientation > 4 else (264, 320))
    assert near_duplicates(
        np.array([info.perceptual_hash]), probe(encoded(upright), DEFAULT).perceptual_hash
    ).all()


@pytest.mark.parametrize(
    "case",
    [
        "L JPEG",
        "CMYK JPEG",
        "RGBA PNG",
        "LA PNG",
        "P PNG",
        "1 PNG",
        "P BMP",
        "RGBA WEBP",
        "CMYK TIFF",
        "P TIFF",
        "1 TIFF",
        "RGBA TIFF",
    ],
)
def test_every_colour_model_becomes_rgb(case):
    mode, kind = case.split()
    data = encoded(Image.fromarray(picture()).convert(mode), kind)
    assert near(decode(data, DEFAULT), np.array(Image.open(io.BytesIO(data)).convert("RGB")), 2)


@pytest.mark.parametrize("write", [encoded, tiff])
def test_sixteen_bits_are_scaled_alike_in_every_image(write):
    data = write(np.array([[0, 256, 1000, 4095]], np.uint16))
    assert decode(data, DEFAULT)[0, :, 0].tolist() == [0, 16, 31, 64]
    assert decode(data, ImageSettings(value_range=(0, 4095)))[0, :, 0].tolist() == [0, 16, 62, 255]


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_five_bands_are_read_as_the_settings_say(planes):
    bands = np.broadcast_to(np.arange(5, dtype=np.uint8), (4, 6, 5))
    stored = bands if planes == "contig" else np.moveaxis(bands, -1, 0)
    data = tiff(stored, planarconfig=planes, compression="lzw")
    assert (decode(data, ImageSettings(bands=(4, 0, 2))) == np.full((4, 6, 3), (4, 0, 2))).all()
    with pytest.raises(BadInputError, match=r"5 bands.*images\.bands"):
        decode(data, DEFAULT)
    with pytest.raises(BadInputError, match="has 5 bands"):
        decode(data, ImageSettings(bands=(0, 1, 5)))


def test_stack_is_never_read_as_its_first_page():
    with pytest.raises(BadInputError, match="stack of 5 pages"):
        decode(tiff(np.zeros((5, 8, 8), np.uint8)), DEFAULT)


def test_inverted_sixteen_bits_are_not_clipped():
    data = tiff(np.array([[0, 256, 1000, 65535]], np.uint16), photometric="miniswhite")
    assert decode(data, DEFAULT)[0, :, 0].tolist() == [255, 239, 224, 0]


def test_floats_need_their_range():
    data = tiff(np.array([[0, 0.2, 7, np.nan]], np.float32))
    assert decode(data, ImageSettings(value_range=(0, 1)))[0, :, 0].tolist() == [0, 51, 255, 0]
    with pytest.raises(BadInputError, match=r"float32.*images\.value_range"):
        decode(data, DEFAULT)
    with pytest.raises(ValueError, match="must rise"):
        ImageSettings(value_range=(1, 1))


@pytest.mark.parametrize("read", [decode, probe])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"hello", "not an image"),
        (encoded(picture(300, 300), "JPEG")[:-2000], "truncated"),
        (encoded(picture(300, 300), "JPEG", progressive=True)[:-2000], "truncated"),
        (encoded(picture())[:-200], "truncated"),
        (tiff(picture()[..., 0])[:-200], "truncated"),
        (claiming(100_000, 100_000), "100000×100000 is over the limit of 150,000,000 pixels"),
        (claiming(18_000, 14_000), "images.max_pixels"),
    ],
    ids=range(8),
)
def test_bad_file_is_refused_with_its_cause(read, data, cause):
    with pytest.raises(BadInputError, match=cause):
        read(data, DEFAULT)


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(["JPEG", "PNG", "TIFF", "BMP", "WEBP"]),
    st.integers(0, 200),
    st.binary(max_size=4),
)
def test_damaged_file_decodes_or_is_refused(kind, at, damage):
    data = encoded(picture(), kind)
    try:
        pixels = decode(
            data[:at] + damage + data[at + len(damage) :], ImageSettings(max_pixels=10**6)
        )
    except BadInputError:
        return
    assert (pixels.ndim, pixels.shape[2], pixels.dtype) == (3, 3, np.uint8)


@given(arrays(np.uint8, (5, 7, 3)))
def test_png_is_lossless(pixels):
    assert (decode(encode_png(pixels), DEFAULT) == pixels).all()


def test_noisy_copies_look_alike_and_other_images_do_not():
    noise = np.random.default_rng(0).normal(0, 8, (20, 120, 160, 3))
    copies = (picture(120, 160) + noise).clip(0, 255).astype(np.uint8)
    others = [picture(120, 160, seed) for seed in range(1, 21)]
    hashes = np.array(
        [probe(encoded(p, "JPEG"), DEFAULT).perceptual_hash for p in [*copies, *others]]
    )
    assert near_duplicates(hashes, int(hashes[0])).tolist() == [True] * 20 + [False] * 20
    assert not near_duplicates(np.array([0, 1]), 0).any()


@pytest.mark.filterwarnings("ignore:Palette images")
def test_pngsuite_decodes_as_pillow_does(shared):
    paths = sorted((shared / "formats/pngsuite").glob("*.png"))
    assert len(paths) > 150
    linear = ImageSettings(value_range=(0, 65535))
    for path in paths:
        image = ImageOps.exif_transpose(Image.open(path))
        if image.mode == "I;16":
            image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
        assert near(decode(path.read_bytes(), linear), np.array(image.convert("RGB"))), path.name
