"""Masks among images."""

import numpy as np

from cereals_common.data.roles import find_masks
from cereals_common.settings.data import ImageSettings
from tests.support.drawing import encoded

NOISE = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
PHOTO, GREY_PHOTO, MASK = map(encoded, (NOISE, NOISE[..., 0], np.eye(32, dtype=np.uint8)))


def masks_among(files):
    return find_masks(files, files.get, ImageSettings())


def test_photo_is_no_mask_whatever_it_is_called():
    photos = {"with_mask/1.png": PHOTO, "cars/ford_gt.png": PHOTO, "wine labels/1.png": GREY_PHOTO}
    masks = {"masks/1.png": MASK, "all/1_mask.png": MASK, "labels/broken.png": b""}
    assert masks_among(photos | masks | {"all/1.png": PHOTO}) == {*masks}


def test_export_inside_a_source_is_no_part_of_it():
    files = {"day/1.png": MASK, "out/class_names.txt": b"a", "out/day/1.png": MASK}
    assert masks_among(files) == {"out/day/1.png"}
    assert not masks_among(
        {"class_names.txt": b"a", "day/1.png": encoded(np.pad(NOISE[..., 0], 32))}
    )


def test_masks_that_were_saved_as_jpeg_are_no_photos():
    disc = np.hypot(*np.indices((128, 128)) - 64) < 30
    mask, photo = (encoded(pixels, "JPEG") for pixels in (disc.astype(np.uint8) * 255, NOISE))
    files = {"masks/1.JPG": mask, "images/1.jpg": mask, "with_mask/1.jpg": photo, "gt/1.jpg": b""}
    assert masks_among(files) == {"masks/1.JPG"}
    assert masks_among({"a.jpg": photo, "a_mask.jpg": mask}) == {"a_mask.jpg"}
    assert not masks_among({"wine_labels/on white.jpg": mask, "shelves/1.jpg": photo})
