"""From labels to a calibrated inpainter, and its file."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

import numpy as np
import torch
from numpy.typing import NDArray

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.inpainting.calibration import Calibration
from cereals_common.inpainting.hiding import (
    Split,
    hide_pieces,
    image_folds,
    is_sparse,
    labelled_images,
)
from cereals_common.inpainting.inpainter import Inpainter
from cereals_common.inpainting.light import LightInpainter, fit_light_inpainter, fit_segmenter
from cereals_common.inpainting.published import HintedDeepLab, PublishedInpainter, with_random_hints
from cereals_common.learning import workers
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.job import Hooks, TrainingJob
from cereals_common.learning.loop import Loop
from cereals_common.learning.network_fit import fit_network
from cereals_common.learning.tiles import Tile
from cereals_common.models.archive import unpack
from cereals_common.models.build import build_model
from cereals_common.models.devices import best_device, seeded
from cereals_common.models.files import pack_model
from cereals_common.quality.points import majorities
from cereals_common.records import NO_LABEL, Answer, Load, PoolImage
from cereals_common.settings.inpainting import InpaintingSettings
from cereals_common.settings.model import ModelSettings

Rows = NDArray[np.float64]

_CALIBRATION_IMAGES = 1000
_CALIBRATION_POINTS = 100_000
_CLOSEST_POINTS = 8
"""The least distance in pixels between the points that are taken from drawn labels."""
_FEWEST_GROUPS = 10


def fit_inpainter(
    job: TrainingJob,
    settings: InpaintingSettings,
    load: Load,
    cache: FeatureCache | None = None,
    hooks: Hooks | None = None,
    unlabelled_share: float = 0,
    validation_answers: Sequence[Answer] = (),
) -> tuple[Inpainter, Calibration]:
    """Fit an inpainter, and compare models like it with labels that were hidden from them.

    `unlabelled_share` is the fraction of the images to fill that have no labels. Questions are
    asked where models err most, so after them it is compared with the validation labels, if there
    are any: the job's regions, or else `validation_answers`. Every worker must call it.
    """
    hooks, whole = hooks or Hooks(), min(unlabelled_share, 0.5)
    changes = {"architecture": settings.architecture, "dropout": settings.dropout, "factory": None}
    drawn = [patch for patch in job.validation if patch.has_labels]
    held_out = replace(job, patches=drawn, answers=[] if drawn else majorities(validation_answers))
    job = replace(job, model=job.model.model_copy(update=changes), validation=())
    sparse, without_self_training = is_sparse(job, unlabelled_share), replace(job, pool_sample=())
    # Sparse labels are few, and what is hidden beside one is far easier than the pool.
    splits = image_folds(job) if sparse else iter([hide_pieces(job, settings.hidden_share, whole)])

    def compare(model: Inpainter, split: Split) -> list[Rows]:
        return _compare(model, *split, load, cache, settings.passes, hooks)

    if settings.architecture != "frozen":  # too slow to fit more than once
        published = _fit_published((split := next(splits))[0], load, hooks)
        return published, _calibration(compare(published, split))
    if sparse and job.answers and labelled_images(held_out):
        model = fit_light_inpainter(without_self_training, whole, load, cache, hooks)
        model.segmenter = fit_segmenter(job, load, cache, hooks)
        return model, _calibration(compare(model, (job, held_out)))
    if sparse:
        points = []
        for split in splits:
            points += compare(LightInpainter(fit_segmenter(split[0], load, cache, hooks)), split)
        model = fit_light_inpainter(without_self_training, whole, load, cache, hooks)
    else:
        job, split = without_self_training, next(splits)
        model = fit_light_inpainter(replace(split[0], pool_sample=()), whole, load, cache, hooks)
        points = compare(model, split)
    model.segmenter = fit_segmenter(job, load, cache, hooks)
    return model, _calibration(points)


def dump_inpainter(model: Inpainter) -> bytes:
    """Serialise an inpainter's weights, settings and classes."""
    return pack_model("inpainter", model.state_dict(), model.segmenter)


def load_inpainter(data: bytes) -> Inpainter:
    weights, described = unpack("inpainter", data, "the inpainter's file")
    settings, classes = ModelSettings.model_validate(described["settings"]), described["classes"]
    model = (
        LightInpainter(build_model(settings, classes, blank=True))
        if settings.architecture == "frozen"
        else PublishedInpainter(HintedDeepLab(settings, classes, blank=True))
    )
    model.segmenter.positions_in_image = described.get("positions_in_image", False)
    model.load_state_dict(weights)
    return model.to(best_device()).eval()


def _fit_published(job: TrainingJob, load: Load, hooks: Hooks) -> Inpainter:
    if not job.patches:
        raise BadInputError(
            f"inpainting.architecture {job.model.architecture} needs more drawn regions; "
            "after questions, leave it at frozen"
        )
    with seeded(job.seed, torch.device("cpu")):
        network = HintedDeepLab(job.model, job.classes, blank=False).to(best_device())
    fit_network(network, job, load, Loop(hooks, job.training.checkpoint_steps), with_random_hints)
    return PublishedInpainter(network)


def _compare(
    model: Inpainter,
    seen: TrainingJob,
    hidden: TrainingJob,
    load: Load,
    cache: FeatureCache | None,
    passes: int | None,
    hooks: Hooks,
) -> list[Rows]:
    """Inpaint each image with hidden labels, and read it at its answers and on a grid of points.

    Each image gives rows of its sixteenth, the level, the model's class, people's class, and the
    sampling weight.
    """
    images = labelled_images(hidden)
    images = images[:: 1 + len(images) // _CALIBRATION_IMAGES]
    pixels = sum(patch.labelled_pixels for patch in hidden.patches)
    step = max(_CLOSEST_POINTS, isqrt(pixels // _CALIBRATION_POINTS))

    def compare(image: PoolImage) -> Rows:
        hooks.progress("calibration", images.index(image), len(images))
        hints, drawn = (
            [p for p in job.patches if p.image.id == image.id] for job in (seen, hidden)
        )
        found = model.inpaint(image, hints, load, cache, passes)
        grid = Tile(image, Region.whole(image.size_hw), drawn).labels()[::step, ::step]
        asked = [a for a in hidden.answers if a.image.id == image.id]
        on_grid = np.c_[step * np.argwhere(grid != NO_LABEL), grid[grid != NO_LABEL]]
        y, x, truth = np.r_[
            on_grid, np.array([(a.y, a.x, a.class_id) for a in asked], np.int64).reshape(-1, 3)
        ].T
        weights = np.r_[np.ones(len(on_grid)), [a.weight for a in asked]]
        sixteenth = 16 * image.id + 4 * y // image.height * 4 + 4 * x // image.width
        rows: Rows = np.c_[sixteenth, found.levels[y, x], found.labels[y, x], truth, weights]
        return rows.compress((rows[:, 2:4] != NO_LABEL).all(1), axis=0)

    return [*workers.share_out(compare, images)]


def _calibration(by_image: Sequence[Rows]) -> Calibration:
    """Join `_compare`'s rows, grouped by image unless there are few images."""
    rows = np.concatenate([np.empty((0, 5)), *by_image])
    if len(by_image) >= _FEWEST_GROUPS:
        rows[:, 0] //= 16
    return Calibration.of(
        rows[:, :4].astype(int), rows[:, 4].tolist() if (rows[:, 4] != 1).any() else ()
    )
