"""A labelled set standing in for the pool, its vendors and its validation labels."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from cereals_common.data.dataset import LabelledSet
from cereals_common.errors import BadInputError
from cereals_common.experiments.results import ValidationScore, parse
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.job import Hooks, Trained, TrainingJob
from cereals_common.learning.pool_sample import pool_sample
from cereals_common.learning.train import train
from cereals_common.records import Patch, PoolImage
from cereals_common.round import LabelTotals, round_seed
from cereals_common.settings import Settings
from cereals_common.storage.release import VERSION
from cereals_common.storage.store import Store

_GPU_MEMORY_SHARE = 0.05


@dataclass(frozen=True)
class SetTotals:
    """The cost of labelling every training image whole."""

    clicks: int
    pixels: int
    digest: str
    """Changes with any image, label or class of either split."""


@dataclass(frozen=True)
class Oracle:
    """Answers tasks from a set's true labels, and trains on them. Results resume from `store`."""

    dataset: LabelledSet
    cache: FeatureCache
    store: Store
    progress: Callable[[str, int, int], None] = lambda doing, done, total: None

    @cached_property
    def images(self) -> dict[int, PoolImage]:
        return {image.id: image for image in self.dataset.train}

    @cached_property
    def validation(self) -> list[Patch]:
        patches = self._whole(self.dataset.val)
        if not LabelTotals.of(patches):
            raise BadInputError("the set has no validation labels; put labelled images in val/")
        # Without vertices the cost head is not measured here; each round's picks measure it.
        return [replace(patch, vertices_xy=None) for patch in patches]

    @cached_property
    def totals(self) -> SetTotals:
        patches = self._whole(self.dataset.train)
        if not LabelTotals.of(patches):
            raise BadInputError("the set has no training labels; put labelled images in train/")
        digest = hashlib.sha256(repr((self.dataset.classes, len(patches))).encode())
        for patch in (*patches, *self.validation):
            digest.update(f"{patch.image.sha256} {patch.clicks}".encode() + patch.labels.tobytes())
        clicks, pixels = sum(p.clicks for p in patches), sum(p.region.pixels for p in patches)
        return SetTotals(clicks, pixels, digest.hexdigest())

    def label(self, image: PoolImage, region: Region) -> Patch:
        """The true labels of a region, with the clicks that drawing them takes."""
        return make_patch(image, region, self.dataset.answer(image, region))

    def train(self, settings: Settings, patches: Sequence[Patch], round_number: int) -> Trained:
        """Train a round's model on these labels."""
        sample = pool_sample(self.images, settings.training, settings.seed)
        job = TrainingJob(
            settings.model,
            settings.training,
            self.dataset.classes,
            sorted(patches, key=lambda patch: (patch.image.id, patch.region)),
            self.validation,
            [self.images[image_id] for image_id in sample],
            round_seed(settings, round_number),
        )
        return train(job, self.dataset.load, self.cache, Hooks(self.progress))

    def full(self, settings: Settings) -> ValidationScore:
        """The validation score of the same model trained on every label."""
        key = f"full/{self.key(settings)}.json"
        if not self.store.exists(key):
            quality = validation_score(self.train(settings, self._whole(self.dataset.train), 1))
            self.store.put(key, quality.model_dump_json().encode())
        return parse(ValidationScore, self.store.get(key), key)

    def key(self, settings: Settings, *sections: str) -> str:
        """A hash of all that decides a model on this set, and of these sections of the settings."""
        deciding = settings.model_dump_json(
            include={"seed", "images", "model", "training", *sections}
        )
        return hashlib.sha256(f"{VERSION} {self.totals.digest} {deciding}".encode()).hexdigest()[
            :20
        ]

    def _whole(self, images: Sequence[PoolImage]) -> list[Patch]:
        self.progress("reading labels", 0, 0)
        with ThreadPoolExecutor(4) as threads:
            return [*threads.map(lambda i: self.label(i, Region.whole(i.size_hw)), images)]


def feature_cache(settings: Settings) -> FeatureCache:
    """One cache for all of a user's simulations, on disk and in a little of a GPU's memory."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folder = settings.cache_dir or home / "cereals" / "features"
    cap = settings.training.cache_gb * 1e9
    if not torch.cuda.is_available():
        return FeatureCache(folder, cap, images=settings.images)
    memory = _GPU_MEMORY_SHARE * torch.cuda.mem_get_info()[1]
    return FeatureCache(folder, cap, memory, settings.images)


def validation_score(trained: Trained) -> ValidationScore:
    return ValidationScore(miou=trained.metrics.miou or 0, iou=trained.metrics.iou)
