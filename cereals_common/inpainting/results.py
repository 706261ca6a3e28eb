"""Where an inpainter's work is stored. It never enters the tables of people's labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from cereals_common.data.images import encode_png
from cereals_common.errors import BadInputError
from cereals_common.experiments.results import Versioned, parse
from cereals_common.inpainting.calibration import Calibration, Threshold
from cereals_common.inpainting.uncertainty import Inpainted
from cereals_common.storage.prefetch import ahead
from cereals_common.storage.store import Store

_ROOT = "inpainting/"
_THREADS = 8


class FinishedInpainting(Versioned):
    """What the ledger holds of a run that went through the whole pool."""

    images: int
    cut: Threshold
    """The threshold, under its stored name."""


@dataclass(frozen=True)
class InpaintingResults:
    """One inpainter's results in the store: an object for each image, so that a run resumes."""

    store: Store
    model_id: int

    @property
    def prefix(self) -> str:
        return f"{_ROOT}{self.model_id}/"

    @property
    def checkpoints(self) -> str:
        return f"{self.prefix}checkpoints/"

    @property
    def hidden_key(self) -> str:
        """The store key of the model's `Calibration`."""
        return f"{self.prefix}calibration.json"

    def calibration(self) -> Calibration:
        return parse(Calibration, self.store.get(self.hidden_key), self.hidden_key)

    def image_ids(self) -> set[int]:
        entries = self.store.list(f"{self.prefix}images/")
        return {int(entry.key.rpartition("/")[2].removesuffix(".png")) for entry in entries}

    def put(self, image_id: int, inpainted: Inpainted) -> None:
        stacked = np.concatenate([inpainted.labels, inpainted.levels])
        self.store.put(self._key(image_id), encode_png(stacked))

    def get(self, image_id: int) -> Inpainted:
        data = np.frombuffer(self.store.get(key := self._key(image_id)), np.uint8)
        if not len(data) or (stacked := cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)) is None:
            raise BadInputError(f"{key} is damaged; delete it and run `cereals inpaint` again")
        return Inpainted(*np.split(np.asarray(stacked, np.uint8), 2))

    def read(self, image_ids: Iterable[int]) -> Iterator[Inpainted]:
        return ahead(self.get, image_ids, _THREADS, _THREADS)

    def delete(self, image_id: int) -> None:
        self.store.delete(self._key(image_id))

    def delete_stale(self) -> None:
        """Delete this inpainter's checkpoints, and the work of every other."""
        for entry in [*self.store.list(_ROOT)]:
            if entry.key.startswith(self.checkpoints) or not entry.key.startswith(self.prefix):
                self.store.delete(entry.key)

    def _key(self, image_id: int) -> str:
        return f"{self.prefix}images/{image_id}.png"
