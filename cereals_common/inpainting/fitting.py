"""From labels to a calibrated inpainter, and its file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from cereals_common.errors import BadInputError
from cereals_common.geometry.regions import Region
from cereals_common.inpainting.hiding import hide
from cereals_common.inpainting.inpainter import Inpainter
from cereals_common.inpainting.light import LightInpainter, fit_light_inpainter, fit_segmenter
from cereals_common.inpainting.published import HintedDeepLab, PublishedInpainter, with_random_hints
from cereals_common.inpainting.uncertainty import LEVELS, CalibrationCounts, Counts
from cereals_common.learning import workers
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.job import Hooks, TrainingJob
from cereals_common.learning.loop import Loop
from cereals_common.learning.network_fit import fit_network
from cereals_common.learning.tiles import Tile
from cereals_common.models.archive import pack, snapshot, unpack
from cereals_common.models.build import build_model
from cereals_common.models.devices import best_device, seeded
from cereals_common.records import Load, Patch, PoolImage
from cereals_common.settings.inpainting import InpaintingSettings
from cereals_common.settings.model import ModelSettings

_CALIBRATION_IMAGES = 1000


def fit_inpainter(
    job: TrainingJob,
    settings: InpaintingSettings,
    load: Load,
    cache: FeatureCache | None = None,
    hooks: Hooks | None = None,
    unlabelled_share: float = 0,
) -> tuple[Inpainter, CalibrationCounts]:
    """Fit an inpainter, and count how often it is right on labels that were hidden from it.

    `unlabelled_share` is the fraction of the images to fill that have no labels. That fraction of
    the labelled images, up to half, is hidden whole. Every worker must call it.
    """
    hooks, whole = hooks or Hooks(), min(unlabelled_share, 0.5)
    changes = {"architecture": settings.architecture, "dropout": settings.dropout, "factory": None}
    job = replace(job, model=job.model.model_copy(update=changes), validation=(), pool_sample=())
    seen, hidden = hide(job.patches, settings.hidden_share, job.seed, whole)
    if not seen:
        raise BadInputError("the labels are too few to inpaint from; label more regions first")
    if settings.architecture != "frozen":
        with seeded(job.seed, torch.device("cpu")):
            network = HintedDeepLab(job.model, job.classes, blank=False).to(best_device())
        loop = Loop(hooks, job.training.checkpoint_steps)
        fit_network(network, replace(job, patches=seen), load, loop, with_random_hints)
        model = PublishedInpainter(network)
        return model, _calibrate(model, seen, hidden, load, cache, settings, hooks)
    light = fit_light_inpainter(replace(job, patches=seen), whole, load, cache, hooks)
    counts = _calibrate(light, seen, hidden, load, cache, settings, hooks)
    light.segmenter = fit_segmenter(job, load, cache, hooks)
    return light, counts


def dump_inpainter(model: Inpainter) -> bytes:
    """Serialise an inpainter's weights, settings and classes."""
    settings = model.segmenter.settings.model_dump(mode="json", exclude={"weights"})
    described = {"classes": model.segmenter.classes, "settings": settings}
    return pack("inpainter", snapshot(model.state_dict()), described)


def load_inpainter(data: bytes) -> Inpainter:
    weights, described = unpack("inpainter", data, "the inpainter's file")
    settings, classes = ModelSettings.model_validate(described["settings"]), described["classes"]
    model = (
        LightInpainter(build_model(settings, classes, blank=True))
        if settings.architecture == "frozen"
        else PublishedInpainter(HintedDeepLab(settings, classes, blank=True))
    )
    model.load_state_dict(weights)
    return model.to(best_device()).eval()


def _calibrate(
    model: Inpainter,
    seen: Sequence[Patch],
    hidden: Sequence[Patch],
    load: Load,
    cache: FeatureCache | None,
    settings: InpaintingSettings,
    hooks: Hooks,
) -> CalibrationCounts:
    hints, answers = (
        {image: [*own] for image, own in groupby(patches, key=lambda patch: patch.image)}
        for patches in (seen, hidden)
    )
    images = [*answers][:: 1 + len(answers) // _CALIBRATION_IMAGES]

    def count(image: PoolImage) -> Counts:
        hooks.progress("calibration", images.index(image), len(images))
        inpainted = model.inpaint(image, hints.get(image, ()), load, cache, settings.passes)
        return inpainted.agreement_counts(
            Tile(image, Region.whole(image.size_hw), answers[image]).labels()
        )

    return CalibrationCounts.of(
        sum(workers.share_out(count, images), np.zeros((2, LEVELS), np.int64))
    )
