"""Block Annotation replayed on a labelled set: some blocks are hints, and the rest the test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.data.dataset import Dataset
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.segments import count_segments, errors_by_size
from cereals_common.inpainting.calibration import Calibration, Threshold, choose_threshold
from cereals_common.inpainting.fitting import fit_inpainter
from cereals_common.inpainting.inpainter import Inpainter
from cereals_common.inpainting.uncertainty import Counts, Inpainted
from cereals_common.learning.evaluation import confusion, summarise
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.job import Hooks, TrainingJob
from cereals_common.records import NO_LABEL, Patch, PoolImage
from cereals_common.selection import draws
from cereals_common.settings import Settings
from cereals_common.settings.inpainting import InpaintingSettings
from cereals_common.strategies.blocks import Blocks

_SHOWN = 3


@dataclass(frozen=True)
class StudyCounts:
    """Counts over the pixels that were not hints; a first axis of 2 is with hints, then without."""

    counts: Counts
    agreement_counts: Counts
    hinted: int
    """The pixels that people labelled."""
    confusions: Counts
    errors_by_size: Counts
    segments: Counts
    """Blocks that are at most half void, and people's and the machine's segments in them."""

    def __add__(self, other: "StudyCounts") -> "StudyCounts":
        return StudyCounts(*(value + vars(other)[name] for name, value in vars(self).items()))


@dataclass(frozen=True)
class Study:
    model: Inpainter
    calibration: Calibration
    sums: StudyCounts
    shown: Sequence[tuple[PoolImage, Inpainted]]

    def threshold(self, settings: InpaintingSettings) -> Threshold:
        """The threshold that `cereals inpaint` would choose, knowing no label but the hints."""
        return choose_threshold(self.sums.counts, self.calibration, settings)

    def coverage(self, level: int) -> float:
        """The fraction of pixels with a true class that get a label, keeping up to `level`."""
        judged, hinted = self.sums.agreement_counts[0], self.sums.hinted
        return float((hinted + judged[: level + 1].sum()) / (hinted + judged.sum()))

    def agreement(self, level: int) -> float | None:
        """The fraction of the machine's labels up to this level that are right."""
        judged, right = self.sums.agreement_counts[:, : level + 1].sum(1).tolist()
        return right / judged if judged else None

    @property
    def mious(self) -> list[float]:
        """The mIoU of all the machine's labels, however uncertain: with hints, then without."""
        return [summarise(torch.from_numpy(each)).miou or 0 for each in self.sums.confusions]


def truth_of(dataset: Dataset, image: PoolImage) -> NDArray[np.uint8]:
    """The set's true class ids for a whole image."""
    whole = Region.whole(image.size_hw)
    return rasterise(dataset.answer(image, whole), whole)


def labelled_blocks(dataset: Dataset, settings: Settings) -> list[Patch]:
    """Label blocks of each training image: random ones under `random-blocks`, or a checkerboard."""
    blocks, patches = Blocks(settings.selection.strategy != "random-blocks"), list[Patch]()
    for image in dataset.train:
        truth = truth_of(dataset, image)
        patches += (
            Patch.of(image, each, truth[each.slices]) for each in blocks.of(image, settings)
        )
    return patches


def study(
    dataset: Dataset,
    settings: Settings,
    cache: FeatureCache | None = None,
    progress: Callable[[str, int, int], None] = lambda doing, done, total: None,
) -> Study:
    """Fit the inpainter on the blocks, and measure it on the rest of the same images."""
    patches, passes = labelled_blocks(dataset, settings), settings.inpainting.passes
    job = TrainingJob(
        settings.model, settings.training, dataset.classes, patches, seed=settings.seed
    )
    model, calibration = fit_inpainter(
        job, settings.inpainting, dataset.load, cache, Hooks(progress)
    )
    sums, shown, count = None, [], len(dataset.train)
    for done, (image, own) in enumerate(groupby(patches, key=lambda patch: patch.image)):
        progress("inpainting", done, count)
        hints = [*own]
        hinted, plain = (model.inpaint(image, h, dataset.load, cache, passes) for h in (hints, []))
        blocks = chain(*draws.block_grid(image.size_hw, settings.selection.grid))
        free = {*blocks} - {hint.region for hint in hints}
        more = _measure(truth_of(dataset, image), hinted, plain, free, len(dataset.classes))
        sums = sums + more if sums else more
        if done % -(-count // _SHOWN) == 0:
            shown.append((image, hinted))
    assert sums
    return Study(model, calibration, sums, shown)


def _measure(
    truth: NDArray[np.uint8], hinted: Inpainted, plain: Inpainted, free: set[Region], classes: int
) -> StudyCounts:
    filled, void = hinted.labels != NO_LABEL, truth == NO_LABEL
    answers = torch.from_numpy(truth[filled])
    guesses = hinted.labels, plain.labels
    machine = np.where(void, truth, hinted.labels)
    segments = [
        (1, count_segments(truth[block.slices]), count_segments(machine[block.slices]))
        for block in free
        if void[block.slices].mean() <= 0.5
    ]
    return StudyCounts(
        hinted.counts(classes),
        hinted.agreement_counts(truth),
        int(np.count_nonzero(~filled)),
        np.stack([confusion(answers, torch.from_numpy(ids[filled]), classes) for ids in guesses]),
        np.stack([errors_by_size(truth, ids != truth, filled) for ids in guesses]),
        np.sum([(0, 0, 0), *segments], axis=0),
    )
