"""A labelled set standing in for the pool, its vendors and its validation labels."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.data.dataset import LabelledSet, shapes_for
from cereals_common.errors import BadInputError
from cereals_common.experiments.mistakes import look_alikes, with_mistakes
from cereals_common.experiments.results import ValidationScore, parse
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Shape
from cereals_common.geometry.tracing import brushes
from cereals_common.learning.code_digest import code_digest
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.index import Index, open_index, shard_batches
from cereals_common.learning.job import Hooks, Trained, TrainingJob
from cereals_common.learning.pool_sample import pool_sample
from cereals_common.learning.train import train
from cereals_common.records import NO_LABEL, Answer, Labels, Patch, PlannedTask, PoolImage
from cereals_common.round import LabelTotals, round_seed
from cereals_common.scoring.indexing import write_index_shard
from cereals_common.scoring.maps import untrained_model
from cereals_common.settings import Settings
from cereals_common.settings.rounds import QUESTION_SHARE
from cereals_common.storage.release import VERSION
from cereals_common.storage.store import Store
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.types import TYPES

_GPU_MEMORY_SHARE = 0.05
_LOOK_ALIKE_IMAGES = 128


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
    def _truth(self) -> dict[int, Patch]:
        """Every training image's labels, by id."""
        return dict(zip(self.images, self._whole(self.dataset.train), strict=True))

    @cached_property
    def totals(self) -> SetTotals:
        patches = self._truth.values()
        if not LabelTotals.of(patches):
            raise BadInputError("the set has no training labels; put labelled images in train/")
        digest = hashlib.sha256(repr((self.dataset.classes, len(patches))).encode())
        for patch in (*patches, *self.validation):
            digest.update(f"{patch.image.sha256} {patch.clicks}".encode() + patch.labels.tobytes())
        clicks, pixels = sum(p.clicks for p in patches), sum(p.region.pixels for p in patches)
        return SetTotals(clicks, pixels, digest.hexdigest())

    @cached_property
    def _look_alikes(self) -> NDArray[np.uint8]:
        sample = [*self._truth.values()][:: 1 + len(self._truth) // _LOOK_ALIKE_IMAGES]
        return look_alikes((self.dataset.load(patch.image), patch.labels) for patch in sample)

    def label(self, image: PoolImage, region: Region) -> Patch:
        """The true labels of a region, with the clicks that drawing them takes."""
        return make_patch(image, region, self.dataset.answer(image, region))

    def work(self, task: PlannedTask, mistakes_seed: int | None = None) -> Labels:
        """What an annotator makes of a task. Given a seed they err, which takes no more effort."""

        def true(image: PoolImage, region: Region) -> Sequence[Shape]:
            if region.pixels > 1:
                return self.dataset.answer(image, region)
            # One pixel has no outline to count, and is not worth reading a file for.
            return _as_shapes(self._truth[image.id].labels[region.slices], region)

        def mistaken(image: PoolImage, region: Region) -> Sequence[Shape]:
            rng = np.random.default_rng([mistakes_seed or 0, image.id, region.top, region.left])
            truth = self._truth[image.id].labels
            return _as_shapes(with_mistakes(truth, region, self._look_alikes, rng), region)

        def done(seen: Callable[[PoolImage, Region], Sequence[Shape]]) -> Labels:
            kind, asked = TYPES[task.type], task.candidates
            return kind.to_labels(asked, self.images, kind.simulate(asked, self.images, seen))

        right = done(true)
        if mistakes_seed is None:
            return right
        wrong = done(mistaken)
        pairs = zip(right.patches, wrong.patches, strict=True)
        patches = [replace(patch, packed=other.packed) for patch, other in pairs]
        return replace(right, patches=patches, answers=wrong.answers)

    def index(self, settings: Settings) -> Index:
        """The index of the training images, which is built on first use."""
        pool = self.dataset.train
        scope = f"{code_digest(settings.model)} {[(image.id, image.sha256) for image in pool]}"
        index = open_index(self.store, settings, pool, scope)
        if not (missing := index.missing(pool)):
            return index
        model, done = untrained_model(index.spec.model), len(pool) - len(missing)
        write = partial(write_index_shard, model, spec=index.spec, pool_size=len(pool))
        for images in shard_batches(missing):
            self.progress("indexing", done, len(pool))
            done += len(images)
            unread = write(
                images,
                self.dataset.load,
                settings=settings.scoring,
                store=self.store,
                cache=self.cache,
            )
            for problem in unread.values():
                raise BadInputError(problem)
        return open_index(self.store, settings, pool, scope)

    def train(
        self,
        settings: Settings,
        patches: Iterable[Patch],
        round_number: int,
        answers: Sequence[Answer] = (),
        index: Index | None = None,
        priorities: Sequence[float] = (),
    ) -> Trained:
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
            answers,
            priorities,
        )
        return train(job, self.dataset.load, self.cache, Hooks(self.progress), index=index)

    def full(self, settings: Settings) -> ValidationScore:
        """The validation score of the same model trained on every label."""
        key = f"full/{self.key(settings)}.json"
        if not self.store.exists(key):
            quality = validation_score(self.train(settings, self._truth.values(), 1))
            self.store.put(key, quality.model_dump_json().encode())
        return parse(ValidationScore, self.store.get(key), key)

    def validation_effort(self, settings: Settings, training: Effort) -> Effort:
        """About what a project on this pool spends on validation, beside its `training` effort.

        That is a share of its questions, or else a quarter of each of some images.
        """
        if training.answers:
            return Effort(answers=training.answers * QUESTION_SHARE / (1 - QUESTION_SHARE))
        tasks = settings.validation.image_count(len(self.images), by_questions=False)
        share, shapes = tasks / 4 / len(self.images), sum(p.shapes for p in self._truth.values())
        return Effort(tasks, max(tasks, share * shapes), share * self.totals.clicks)

    def key(self, settings: Settings, *sections: str) -> str:
        """A hash of all that decides a model on this set, and of these sections of the settings."""
        deciding = settings.model_dump_json(
            include={"seed", "images", "model", "training", *sections}
        )
        strategy = settings.selection.strategy if "selection" in sections else ""
        deciding += f"{VERSION} {self.totals.digest} {code_digest(settings.model, strategy)}"
        return hashlib.sha256(deciding.encode()).hexdigest()[:20]

    def _whole(self, images: Sequence[PoolImage]) -> list[Patch]:
        self.progress("reading labels", 0, 0)
        with ThreadPoolExecutor(4) as threads:
            return [*threads.map(lambda i: self.label(i, Region.whole(i.size_hw)), images)]


def _as_shapes(labels: NDArray[np.uint8], region: Region) -> list[Shape]:
    return shapes_for(region, brushes(labels, region.top, region.left), NO_LABEL)


def feature_cache(settings: Settings) -> FeatureCache:
    """One cache for all of a user's simulations, on disk and in a little of a GPU's memory."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folder = settings.cache_dir or home / "cereals" / "features"
    if not torch.cuda.is_available():
        return FeatureCache.of(folder, settings)
    return FeatureCache.of(folder, settings, _GPU_MEMORY_SHARE * torch.cuda.mem_get_info()[1])


def validation_score(trained: Trained) -> ValidationScore:
    return ValidationScore(miou=trained.metrics.miou or 0, iou=trained.metrics.iou)
