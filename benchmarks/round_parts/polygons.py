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


def polygons(number, size_hw):
    """Sixty on a large frame, with about the vertices of a street scene; three on a small one."""
    random, side = np.random.default_rng(number), min(size_hw)
    count = max(3, side // 17)
    for _ in range(count):
        angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(6, 24)))
        radii = random.uniform(0.3, 1) * side / count**0.5 * random.uniform(0.6, 1, len(angles))
        ring = random.uniform(0, size_hw[::-1]) + (radii * [np.cos(angles), np.sin(angles)]).T
        yield Polygon(int(random.integers(1, len(CLASSES))), (ring.round(),))


def write_pool(folder, count, size_hw):
    grain = np.random.default_rng(0).integers(0, 24, (*size_hw, 3), np.uint8)
    for number in range(count):
        random = np.random.default_rng([number, 1])
        ground = (COLOURS[0] + random.normal(0, 20, (6, 6, 3))).clip(0, 255).astype(np.uint8)
        pixels = cv2.resize(ground, size_hw[::-1])
        for shape in polygons(number, size_hw):
            colour = COLOURS[shape.class_id] + random.normal(0, 20, 3)
            cv2.fillPoly(pixels, [shape.rings[0].astype(np.int32)], colour.tolist())
        path = folder / str(number // 1000) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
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
        return shapes_for(region, [*polygons(int(Path(image.uri).stem), image.size_hw)], 0)
