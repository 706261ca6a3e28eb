"""People's labels with the machine's in the gaps, and where each pixel came from."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals_common.errors import NotFoundError
from cereals_common.experiments.results import parse
from cereals_common.inpainting.calibration import Threshold
from cereals_common.inpainting.results import FinishedInpainting, InpaintingResults
from cereals_common.inpainting.uncertainty import LEVELS, Inpainted
from cereals_common.ledger import classes, labels, models, pool
from cereals_common.records import NO_LABEL, PoolImage
from cereals_common.storage.store import Store

LAYERS = ("origin", "uncertainty")
NOBODY, PERSON, MACHINE = range(3)

LabelMask = NDArray[np.uint8]


@dataclass(frozen=True)
class Filler:
    """Fills images from the last inpainting that was finished."""

    results: InpaintingResults
    threshold: Threshold
    image_ids: frozenset[int]

    @classmethod
    def latest(cls, tx: Connection, store: Store, dense: bool = False) -> "Filler":
        """Open the last finished inpainting, unless its labels were withdrawn or lost.

        A `dense` filler keeps every label, whatever the threshold.
        """
        if not (last := models.last_cut(tx)):
            raise NotFoundError("nothing is inpainted yet; run `cereals inpaint`")
        model_id, done = (
            last[0],
            parse(FinishedInpainting, last[1].encode(), "the inpainting in the ledger"),
        )
        results = InpaintingResults(store, model_id)
        if not {*models.order_of(tx, model_id).annotation_ids} <= {*labels.current(tx, None)}:
            raise NotFoundError("labels that it used were withdrawn; run `cereals inpaint` again")
        if any(each.at > models.get(tx, model_id).created_at for each in classes.changes(tx)):
            raise NotFoundError("the classes have changed since; run `cereals inpaint` again")
        stored, selectable = results.image_ids(), {*pool.selectable_ids(tx).tolist()}
        if len(stored) < done.images and selectable - stored:  # an erased image is no loss
            raise NotFoundError("the store has lost inpainted labels; run `cereals inpaint` again")
        threshold = done.cut.model_copy(update={"level": LEVELS}) if dense else done.cut
        return cls(results, threshold, frozenset(stored & selectable))

    def images(
        self, tx: Connection, labelled: Iterator[tuple[PoolImage, LabelMask]]
    ) -> Iterator[tuple[PoolImage, LabelMask]]:
        """Add to the labelled images, in id order, a blank mask for each other inpainted one."""
        blanks = (
            (image, np.full(image.size_hw, NO_LABEL, np.uint8))
            for image in (pool.get(tx, image_id) for image_id in sorted(self.image_ids))
        )
        both = merge(labelled, blanks, key=lambda each: each[0].id)
        return (next(same) for _, same in groupby(both, key=lambda each: each[0].id))

    def fill(self, image: PoolImage, people: LabelMask) -> tuple[LabelMask, LabelMask, LabelMask]:
        """Fill the gaps in people's labels; returns the labels, their origin and uncertainty."""
        if image.id in self.image_ids:
            found = self.results.get(image.id)
        else:
            found = Inpainted(*np.full((2, *image.size_hw), NO_LABEL, np.uint8))
        drawn, machine = people != NO_LABEL, found.kept(self.threshold.level)
        origin = np.where(drawn, PERSON, np.where(machine != NO_LABEL, MACHINE, NOBODY))
        relative = np.ceil(255 * (np.arange(LEVELS) / self.threshold.peak).clip(max=1) ** 2)
        uncertainty = relative.astype(np.uint8)[found.levels] * ~drawn
        return np.where(drawn, people, machine), origin.astype(np.uint8), uncertainty
