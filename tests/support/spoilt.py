"""Pictures that a tiny model learns in a moment, and wrong labels for them."""

import numpy as np
from PIL import Image

from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from tests.support.models import Pictures

SWAPPED, MISSED, BLANKET = 3, 8, 14
"""The numbers of the images whose labels are wrong."""


def add_pictures(project, count=20):
    """Ingest pictures 1, 2, ..., which get those ids in an empty pool; return their true masks."""
    pictures, folder = Pictures(count), project.folder / "images"
    folder.mkdir()
    for number, pixels in pictures.pixels.items():
        Image.fromarray(pixels).save(folder / f"{number:02}.png")
    ingest(project, str(folder))
    return pictures.masks


def spoil(masks):
    """Class b is given as c in one mask, c is left out of another, and a third is all a."""
    return masks | {
        SWAPPED: np.uint8([0, 2, 2])[masks[SWAPPED]],
        MISSED: np.uint8([0, 1, 0])[masks[MISSED]],
        BLANKET: 0 * masks[BLANKET],
    }


def import_masks(project, masks, **options):
    (folder := project.folder / "masks").mkdir(exist_ok=True)
    for number, mask in masks.items():
        Image.fromarray(mask).save(folder / f"{number:02}.png")
    return import_labels(project, folder, **options)
