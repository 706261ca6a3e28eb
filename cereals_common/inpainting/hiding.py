"""Hiding some of people's labels, so that a model can be fitted without them and tested on them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from cereals_common.learning.job import TrainingJob
from cereals_common.records import NO_LABEL, Patch, PoolImage

_FEWEST_PIECES, _MOST_PIECES = 4, 24
_SPARSE_SHARE = 0.25
_FOLDS, _ENOUGH_IMAGES = 4, 200

Split = tuple[TrainingJob, TrainingJob]
"""A job with the labels that stay, and one with those that are hidden."""


def is_sparse(job: TrainingJob, unlabelled_share: float) -> bool:
    """Whether the labels are spread over several images, and cover under a quarter of the pool.

    `unlabelled_share` is the fraction of the pool's images that have none.
    """
    images, pixels = labelled_images(job), sum(patch.labelled_pixels for patch in job.patches)
    area = sum(image.height * image.width for image in images)
    return len(images) > _FOLDS and pixels * (1 - unlabelled_share) < _SPARSE_SHARE * area


def hide_pieces(job: TrainingJob, share: float, whole_image_share: float) -> Split:
    """Split a job's patches as `hide` does, and its answers point by point."""
    seen, hidden = hide(job.patches, share, job.seed, whole_image_share)
    random = np.random.default_rng(job.seed)
    hides = {(a.image, a.y, a.x): random.random() < share for a in job.answers}
    stay, go = ([a for a in job.answers if hides[a.image, a.y, a.x] == side] for side in (0, 1))
    return replace(job, patches=seen, answers=stay), replace(job, patches=hidden, answers=go)


def image_folds(job: TrainingJob) -> Iterator[Split]:
    """Hide each quarter of the labelled images in turn, until all or enough of them have been."""
    ids, done = [image.id for image in labelled_images(job)], 0
    for fold in np.array_split(np.random.default_rng(job.seed).permutation(ids), _FOLDS):
        hidden = {*fold.tolist()}
        yield _of_images(job, {*ids} - hidden), _of_images(job, hidden)
        if (done := done + len(hidden)) >= _ENOUGH_IMAGES:
            return


def labelled_images(job: TrainingJob) -> list[PoolImage]:
    """The images in which a job has a label or a sure answer, by id."""
    drawn = (patch.image for patch in job.patches if patch.has_labels)
    asked = (answer.image for answer in job.answers if answer.class_id != NO_LABEL)
    return sorted({*drawn, *asked}, key=lambda image: image.id)


def _of_images(job: TrainingJob, ids: set[int]) -> TrainingJob:
    patches = [patch for patch in job.patches if patch.image.id in ids]
    return replace(job, patches=patches, answers=[a for a in job.answers if a.image.id in ids])


def hide(
    patches: Iterable[Patch], share: float, seed: int, whole_image_share: float = 0
) -> tuple[list[Patch], list[Patch]]:
    """Split labels at random into those that stay, and about `share` of them that are hidden.

    Each image is cut on a random grid, or with probability `whole_image_share` not at all. The cuts
    ignore the patches' borders, so that hidden pixels lie both beside labels and far from them, as
    unlabelled pixels do; the blocks of a checkerboard would only ever touch at their corners.
    """
    kept, hidden = list[Patch](), list[Patch]()
    for patch in patches:
        random = np.random.default_rng([seed, int(patch.image.sha256[:16], 16)])
        pieces = _FEWEST_PIECES * (_MOST_PIECES / _FEWEST_PIECES) ** random.random(2)
        pieces *= random.random() >= whole_image_share
        rows, columns = (
            (np.arange(span.start, span.stop) * count / side + random.random()).astype(np.intp)
            for span, count, side in zip(
                patch.region.slices, pieces, patch.image.size_hw, strict=True
            )
        )
        hiding = (random.random((_MOST_PIECES + 1,) * 2) < share)[rows][:, columns]
        for parts, where in ((kept, ~hiding), (hidden, hiding)):
            labels = np.where(where, patch.labels, np.uint8(NO_LABEL))
            if labels.min() != NO_LABEL:
                part = Patch.of(patch.image, patch.region, labels)
                parts.append(replace(part, splits=patch.splits))
    return kept, hidden
