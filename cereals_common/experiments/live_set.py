"""A live project's fully labelled images, as a set to replay."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from cereals_common.data.dataset import shapes_for
from cereals_common.errors import BadInputError
from cereals_common.geometry.raster import covered, rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon, Shape
from cereals_common.geometry.tracing import brushes
from cereals_common.learning.pool_sample import pool_sample
from cereals_common.ledger import annotations, classes, labels, pool
from cereals_common.project import Project
from cereals_common.records import NO_LABEL, PoolImage

FEWEST_IMAGES = 20


@dataclass(frozen=True)
class Snapshot:
    """The labels at one moment, so that every trial sees the same while vendors work on."""

    classes: Sequence[str]
    train: Sequence[PoolImage]
    val: Sequence[PoolImage]
    annotation_ids: Mapping[int, Sequence[int]]
    """By image id."""


def take_snapshot(project: Project) -> Snapshot:
    """List a project's fully labelled and validation images, for a sweep to replay."""
    with project.ledger.read() as tx:
        train = labels.fully_labelled(tx)
        if len(train) < FEWEST_IMAGES:
            raise BadInputError(
                f"a sweep needs {FEWEST_IMAGES} fully labelled images outside validation, and the "
                f"project has {len(train)}; `cereals import` labels for "
                f"{FEWEST_IMAGES - len(train)} more, or name a labelled DATASET"
            )
        if not (own := labels.by_image(tx, labels.current(tx, validation=True))):
            raise BadInputError(
                "the project has no validation labels to compare settings on; "
                "add some with `cereals import --validation`"
            )
        val = [*pool.by_id(tx, own).values()]
        sample = pool.by_id(
            tx, pool_sample(train, project.settings.training, project.settings.seed)
        )
        bought = labels.by_image(tx, labels.current(tx, validation=False))
        own |= {image_id: bought[image_id] for image_id in sample}
        return Snapshot(classes.names(tx), [*sample.values()], val, own)


class LiveSet:
    """Answers with the shapes that people drew, where one drawing holds an image's labels."""

    def __init__(self, project: Project, snapshot: Snapshot) -> None:
        self.classes, self.train, self.val = snapshot.classes, snapshot.train, snapshot.val
        self._project, self._annotation_ids = project, snapshot.annotation_ids
        self._drawn: Callable[[PoolImage], tuple[Sequence[Shape], int]] = lru_cache(16)(self._read)

    @cached_property
    def simulated_clicks(self) -> bool:
        sample = self.train[:: max(1, len(self.train) // 16)]
        return not any(isinstance(s, Polygon) for image in sample for s in self._drawn(image)[0])

    def load(self, image: PoolImage) -> NDArray[np.uint8]:
        return self._project.load(image)

    def answer(self, image: PoolImage, region: Region) -> list[Shape]:
        return shapes_for(region, *self._drawn(image))

    def _read(self, image: PoolImage) -> tuple[Sequence[Shape], int]:
        """The image's shapes, and the class that lies behind them."""
        own, whole = self._annotation_ids[image.id], Region.whole(image.size_hw)
        ids = np.full(image.size_hw, NO_LABEL, np.uint8)
        with self._project.ledger.read() as tx:
            for patch in labels.patches(tx, own):
                np.copyto(ids[patch.region.slices], patch.labels, where=patch.labels != NO_LABEL)
            shapes = annotations.drawing(tx, own[0]).shapes
        background = int(ids[~covered(shapes, whole)].min(initial=NO_LABEL))
        if np.array_equal(rasterise(shapes, whole, background), ids):
            return shapes, background
        return brushes(ids), NO_LABEL
