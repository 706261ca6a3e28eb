"""A pool of distinct pictures of polygons, whose labels are drawn again from each one's number."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cereals_common.data.dataset import shapes_for
from cereals_common.geometry.shapes import Polygon
from cereals_common.ledger import pool

CLASSES = [f"class {number}" for number in range(8)]
COLOURS = np.random.default_rng(0).uniform(40, 215, (len(CLASSES), 3))


def polygons(random, size_hw):
    """Class ids (n,) and rings (n, 14, 2): sixty on a large frame, and three on a small picture."""
    count = max(3, min(size_hw) // 17)
    lots = random.random((count, 16, 2))
    angles = np.sort(lots[:, 2:, 0]) * 2 * np.pi
    radii = (0.3 + 0.7 * lots[:, 1, :1]) * (0.6 + 0.4 * lots[:, 2:, 1]) * min(size_hw) / count**0.5
    rings = lots[:, :1] * size_hw[::-1] + radii[..., None] * np.dstack(
        [np.cos(angles), np.sin(angles)]
    )
    return (1 + lots[:, 1, 1] * (len(CLASSES) - 1)).astype(int), rings.round()


def write_pool(folder, count, size_hw):
    """Write the pictures that the folder does not have yet."""
    grain = np.random.default_rng(0).integers(0, 24, (*size_hw, 3), np.uint8)
    for number in range(count):
        if number % 1000 == 0:
            (own := folder / str(number // 1000)).mkdir(parents=True, exist_ok=True)
        if (path := own / f"{number}.jpg").exists():
            continue
        class_ids, rings = polygons(random := np.random.default_rng(number), size_hw)
        pixels = cv2.resize(random.integers(90, 160, (6, 6, 3), np.uint8), size_hw[::-1])
        colours = COLOURS[class_ids] + random.normal(0, 20, (len(rings), 3))
        for ring, colour in zip(rings.astype(np.int32), colours.tolist(), strict=True):
            cv2.fillPoly(pixels, [ring], colour)
        cv2.imwrite(str(path), cv2.add(pixels, grain))


@dataclass
class Answers:
    """What the robot needs of a dataset."""

    train: list
    val = ()
    classes = CLASSES

    @classmethod
    def of(cls, project):
        with project.ledger.read() as tx:
            return cls([*pool.by_id(tx, range(1, pool.newest_id(tx) + 1)).values()])

    def answer(self, image, region):
        drawn = polygons(np.random.default_rng(int(Path(image.uri).stem)), image.size_hw)
        shapes = [Polygon(int(class_id), (ring,)) for class_id, ring in zip(*drawn, strict=True)]
        return shapes_for(region, shapes, 0)
