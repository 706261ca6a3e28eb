"""A project with a folder of images, and the labels that it has stored."""

import zlib

import cv2
import numpy as np

from cereals_common.data.exporting import labelled_images
from cereals_common.data.ingest import ingest
from cereals_common.project import Project
from tests.support.drawing import save

SIZE = (48, 64)


def start(folder, images, classes="abc", **labels):
    save(folder / "cereals.yaml", {"labels": labels})
    project = Project.create(folder, [(name, None) for name in classes])
    ingest(project, str(images))
    return project


def stored(project):
    """Labels by file name."""
    with project.ledger.read() as tx:
        return {image.uri.rpartition("/")[2]: ids for image, ids in labelled_images(tx)}


def photo(name, size_hw=SIZE):
    """Smooth shades with some grain, different for each name."""
    random = np.random.default_rng(zlib.crc32(str(name).encode()))
    shades = cv2.resize(random.uniform(20, 235, (6, 8, 3)), size_hw[::-1])
    return (shades + random.uniform(-6, 6, shades.shape)).astype(np.uint8)


def block(left, value=1, rest=0, dtype=np.uint8):
    """A mask with a 16-pixel square."""
    mask = np.full(SIZE, rest, dtype)
    mask[8:24, left : left + 16] = value
    return mask
