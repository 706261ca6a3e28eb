"""A model that needs no download and trains in a second, and pictures for it to learn."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.learning.job import TrainingJob
from cereals_common.records import Patch, PoolImage
from cereals_common.settings.model import ModelSettings
from cereals_common.settings.training import TrainingSettings

TINY_MODEL = ModelSettings(
    encoder="test_vit", detail_encoder="test_resnet", pretrained=False, scale=1, head_width=32
)
TINY_TRAINING = TrainingSettings(steps=60, batch_cells=256, batch_crops=2, crop_size=64)
TINY = {
    "model": TINY_MODEL.model_dump(exclude_defaults=True),
    "training": TINY_TRAINING.model_dump(exclude_defaults=True),
}
"""As in `cereals.yaml`."""

COLOURS = np.array([[200, 40, 40], [40, 200, 40], [40, 40, 200], [200, 200, 40]])


@dataclass
class Pictures:
    """Rectangles with one colour for each class."""

    count: int = 8
    size_hw: tuple[int, int] = (64, 96)
    classes: int = 3

    def __post_init__(self):
        self.loads, self.images, self.masks, self.pixels = [], [], {}, {}
        for image_id in range(1, self.count + 1):
            random = np.random.default_rng(image_id)
            mask = np.zeros(self.size_hw, np.uint8)
            for class_id in range(1, self.classes):
                top, left = random.integers(0, np.subtract(self.size_hw, 24))
                mask[top : top + 24, left : left + 24] = class_id
            pixels = (COLOURS[mask] + random.integers(-20, 20, (*self.size_hw, 3))).astype(np.uint8)
            self.masks[image_id], self.pixels[image_id] = mask, pixels
            sha256 = hashlib.sha256(pixels).hexdigest()
            self.images.append(PoolImage(image_id, sha256, f"{image_id}.png", *self.size_hw))

    def load(self, image):
        self.loads.append(image.id)
        return self.pixels[image.id]

    def patch(self, image, region=None):
        """Its vertices are every fourth pixel at which the label changes along a row."""
        region = region or Region.whole(image.size_hw)
        labels = self.masks[image.id][region.slices]
        vertices = np.argwhere(labels[:, 1:] != labels[:, :-1])[::4, ::-1]
        vertices = (vertices + np.array([region.left, region.top])).astype(np.float32)
        return Patch.of(image, region, labels, len(vertices), vertices)

    def job(self, **changes):
        """Trains on the first half, and validates on the last two."""
        job = TrainingJob(
            TINY_MODEL,
            TINY_TRAINING,
            tuple("abcd"[: self.classes]),
            patches=[self.patch(image) for image in self.images[: self.count // 2]],
            validation=[self.patch(image) for image in self.images[-2:]],
            pool_sample=self.images[:-2],
        )
        return replace(job, **changes)
