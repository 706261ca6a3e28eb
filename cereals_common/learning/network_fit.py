"""Training a whole network on crops."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from cereals_common.learning import workers
from cereals_common.learning.crops import Crops
from cereals_common.learning.evaluation import evaluate
from cereals_common.learning.head_fit import pseudo_labels
from cereals_common.learning.job import TrainingJob
from cereals_common.learning.loop import Loop, Stage
from cereals_common.learning.losses import segmentation_loss
from cereals_common.learning.tiles import TileReader
from cereals_common.models.devices import seeded
from cereals_common.models.segmenter import Segmenter
from cereals_common.records import Load

CropLoss = Callable[..., Tensor]
"""The loss of a model on the parts of a batch, as `Crops.batch` gives them."""

_MOST_STEPS = 40_000
_JITTER = 0.25


def cell_shares(model: Segmenter, labels: Tensor) -> Tensor:
    """The fraction of each cell that has each class, (N, K), from labels (B, S, S)."""
    blocks = labels.reshape(len(labels), -1, model.cell, labels.shape[2] // model.cell, model.cell)
    ids = torch.arange(len(model.classes), dtype=torch.uint8, device=labels.device)
    return (blocks[..., None] == ids).float().mean((2, 4)).flatten(0, 2)


def cell_logits(model: Segmenter, pixels: Tensor, boxes: Tensor) -> Tensor:
    """The logits (N, K) of every cell of some crops, in the order of `cell_shares`."""
    side = pixels.shape[2] // model.cell
    features = model.place(model.encode(pixels), boxes)
    return model.logits(features, (side, side)).movedim(1, -1).flatten(0, 2)


def adjusted(logits: Tensor, shares: Tensor, offsets: Tensor | None) -> Tensor:
    """Cells' logits (N, K), with the offsets (B, K, K) that each crop has for its labels."""
    if offsets is None:
        return logits
    return logits + (shares.view(len(offsets), -1, shares.shape[1]) @ offsets).flatten(0, 1)


def supervised(
    model: Segmenter, pixels: Tensor, labels: Tensor, boxes: Tensor, offsets: Tensor | None = None
) -> Tensor:
    """The loss on labelled pixels alone."""
    logits, shares = cell_logits(model, pixels, boxes), cell_shares(model, labels)
    return segmentation_loss(adjusted(logits, shares, offsets), shares, model.recipe.jaccard)


def distillation_loss(teacher: Segmenter) -> CropLoss:
    """A loss that also holds the model, on recoloured crops, to a teacher's unlabelled cells."""

    def loss(
        model: Segmenter,
        pixels: Tensor,
        labels: Tensor,
        boxes: Tensor,
        offsets: Tensor | None = None,
    ) -> Tensor:
        shares = cell_shares(model, labels)
        with torch.no_grad():
            guessed = pseudo_labels(cell_logits(teacher, pixels, boxes)) * (1 - shares.sum(1, True))
        gain = 1 + _JITTER * (2 * torch.rand(len(pixels), 1, 1, 1, device=pixels.device) - 1)
        logits = cell_logits(model, (pixels * gain).clamp(max=255).to(torch.uint8), boxes)
        weight = guessed.sum(1).mean()
        given = segmentation_loss(adjusted(logits, shares, offsets), shares)
        return given + weight * segmentation_loss(logits, guessed)

    return loss


def fit_network(
    model: Segmenter, job: TrainingJob, load: Load, loop: Loop, loss: CropLoss = supervised
) -> None:
    """Train a whole network with its own hyperparameters, each worker on its own crops."""
    recipe, settings = model.recipe, job.training
    crops = Crops(job.patches, load, model, settings, job.seed)
    best = _EarlyStopping(model, recipe.patience if job.validation else None)

    def batch(step: int) -> tuple[Tensor, ...]:
        seed = torch.tensor(hash((job.seed, step, workers.rank())))
        return seed, *(part.to(model.device) for part in crops.batch(step))

    def seeded_loss(seed: Tensor, *parts: Tensor) -> Tensor:
        with seeded(int(seed), model.device):
            return loss(model, *parts)

    def stop(done: int) -> bool:
        if best.patience is None or (done % crops.epoch and done < steps):
            return False
        _set_training(model, False)
        miou = evaluate(TileReader(model, load, None), job.validation, model, None).miou
        _set_training(model, True)
        return best.should_stop(miou or 0, last=done == steps)

    rate = settings.learning_rate or recipe.learning_rate
    groups = [(parameters, rate * factor) for parameters, factor in model.parameter_groups()]
    steps = settings.steps or min(_MOST_STEPS, recipe.epochs * crops.epoch)
    decay = recipe.weight_decay, recipe.decay_power
    _set_training(model, True)
    loop.run(Stage("network", best, groups, steps, batch, seeded_loss, *decay, stop=stop))
    _set_training(model, False)


def _set_training(model: Segmenter, training: bool) -> None:
    model.train(training)
    workers.broadcast(model.buffers())  # each has seen other crops, so batch statistics differ
    for layer in model.modules():
        if model.recipe.frozen_norms and isinstance(layer, nn.BatchNorm2d):
            layer.eval()


class _EarlyStopping(nn.Module):
    """A model with its best weights so far, as one module so that checkpoints hold both."""

    miou: Tensor
    waited: Tensor

    def __init__(self, model: Segmenter, patience: int | None) -> None:
        super().__init__()
        self.model, self.patience = model, patience
        self.kept = deepcopy(model) if patience else nn.Module()
        self.register_buffer("miou", torch.tensor(-1.0))
        self.register_buffer("waited", torch.tensor(0))

    def should_stop(self, miou: float, last: bool) -> bool:
        """Record an epoch's mIoU and say whether to stop; if so, restore the best weights."""
        self.waited += 1
        if torch.tensor(miou) > self.miou:
            self.miou.fill_(miou)
            self.waited.zero_()
            self.kept.load_state_dict(self.model.state_dict())
        if over := last or int(self.waited) == self.patience:
            self.model.load_state_dict(self.kept.state_dict())
        return over
