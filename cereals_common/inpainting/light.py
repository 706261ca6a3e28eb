"""The default inpainter: the light head's prediction, corrected by the hints around each cell.

The light head has seen the hints in training and seldom errs on them, so they teach nothing about
when to trust a hint. So a light head is fitted without some of the labels, and the hint head
learns to mend its mistakes on those.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import torch
from torch import Tensor, nn

from cereals_common.errors import BadInputError
from cereals_common.inpainting.hiding import hide, labelled_images
from cereals_common.inpainting.hint_head import HintHead, close_seams, evidence
from cereals_common.inpainting.inpainter import Inpainter, tile_of
from cereals_common.learning.cells import class_shares, labelled_cells
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.head_fit import batch_indices
from cereals_common.learning.job import Hooks, TrainingJob
from cereals_common.learning.loop import Loop, Stage
from cereals_common.learning.losses import segmentation_loss
from cereals_common.learning.tiles import Tile, TileReader, labelled_tiles
from cereals_common.learning.train import train
from cereals_common.models.devices import autocast, compute_dtype, seeded, send
from cereals_common.models.segmenter import Features, Segmenter
from cereals_common.models.tiles import grid_size
from cereals_common.records import Load

_WITHHELD_SHARE = 0.3
_MOST_CELLS = 2**20
_EPOCHS = 6
"""With more, the hint head learns one light head's mistakes by heart."""
_FEWEST_STEPS = 100
_LEARNING_RATE = 1e-2
_WEIGHT_DECAY = 0.1


class LightInpainter(Inpainter):
    """A frozen segmenter whose logits a hint head shifts; without hints it is that segmenter."""

    default_passes = 16

    def __init__(self, segmenter: Segmenter) -> None:
        super().__init__(segmenter)
        with seeded(0, torch.device("cpu")):
            self.head = HintHead(len(segmenter.classes)).to(segmenter.device)

    def sample(
        self, tile: Tile, load: Load, cache: FeatureCache | None, passes: int
    ) -> Iterator[Tensor]:
        model, size_hw = self.segmenter, tile.region.size_hw
        features, shift = TileReader(model, load, cache).features(tile), None
        if tile.patches:
            with autocast(model.device):
                shift = self.head(self.rows(features, tile)[1]).float()
            shift = shift.T.unflatten(1, grid_size(size_hw, model.cell))
        generator = torch.Generator(model.device).manual_seed(torch.initial_seed())
        for logits in model.sample(features, size_hw, model.cell, passes, generator):
            yield logits if shift is None else logits + shift

    def refine(self, probabilities: Tensor, tile: Tile, load: Load) -> Tensor:
        if not tile.patches:  # with its features cached, the image need not be read
            return probabilities
        return close_seams(probabilities, tile.labels(), load(tile.image)[tile.region.slices])

    def uncertainty(self, mean: Tensor, variance: Tensor) -> Tensor:
        """One minus the mean probability: a head's passes agree even where it is unsure."""
        return 1 - mean

    @torch.no_grad()
    def rows(
        self, features: Features, tile: Tile, cells: Tensor | slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """For cells of a tile, the light head's logits (n, K) and the hint head's input."""
        model = self.segmenter
        grid_hw = grid_size(tile.region.size_hw, model.cell)
        logits = model.logits(features, grid_hw)[0].log_softmax(0)
        hints = send(class_shares(tile.labels(), grid_hw, len(logits)), model.device)
        with torch.autocast(model.device.type, enabled=False):
            found = evidence(logits, hints.T.unflatten(1, grid_hw), features[-1][0], cells)
        return logits.flatten(1).T[cells], found.to(compute_dtype(model.device))


def fit_segmenter(
    job: TrainingJob, load: Load, cache: FeatureCache | None, hooks: Hooks
) -> Segmenter:
    """Train the frozen segmenter, without checkpoints since it is quick."""
    if not labelled_images(job):
        raise BadInputError("the labels are too few to inpaint from; label more first")
    return train(job, load, cache, Hooks(hooks.progress)).model


def fit_light_inpainter(
    job: TrainingJob, whole_image_share: float, load: Load, cache: FeatureCache | None, hooks: Hooks
) -> LightInpainter:
    """Fit the light head on some of the labels, and the hint head on its errors in the rest."""
    given, withheld = hide(job.patches, _WITHHELD_SHARE, job.seed + 1, whole_image_share)
    if not (given and withheld):
        return LightInpainter(fit_segmenter(job, load, cache, hooks))
    model = LightInpainter(fit_segmenter(replace(job, patches=given), load, cache, hooks))
    segmenter, head, settings = model.segmenter, model.head, job.training
    reader, classes = TileReader(segmenter, load, cache), len(job.classes)
    hints = {image: [*own] for image, own in groupby(given, key=lambda patch: patch.image)}

    def rows(tile: Tile, cells: Tensor) -> Tensor:
        hinted = tile_of(tile.image, tile.region, hints.get(tile.image, ()))
        logits, found = model.rows(reader.features(tile), hinted, cells)
        return torch.cat([logits[..., None].to(found.dtype), found], dim=-1)

    limit = min(_MOST_CELLS, int(settings.memory_mb * 1e6 / (4 * classes * head.inputs)))
    tiles = labelled_tiles(withheld, segmenter.tile_side)
    table = labelled_cells(segmenter, tiles, rows, segmenter.cell, limit)

    def loss(pick: Tensor) -> Tensor:
        drawn = table.rows.index_select(0, pick)
        logits = drawn[..., 0].float() + head(drawn[..., 1:])
        return segmentation_loss(logits, table.shares.index_select(0, pick))

    generator = torch.Generator(segmenter.device).manual_seed(job.seed)
    steps = max(_FEWEST_STEPS, _EPOCHS * len(table.rows) // settings.batch_cells)
    steps = min(steps, settings.steps or steps)
    batches = batch_indices(len(table.rows), steps, settings.batch_cells, generator)
    groups: list[tuple[list[nn.Parameter], float]] = [([*head.parameters()], _LEARNING_RATE)]
    fit = Stage(
        "hint head", head, groups, steps, lambda i: [batches[i]], loss, _WEIGHT_DECAY, light=True
    )
    Loop(Hooks(hooks.progress), steps).run(fit)
    return model
