"""Fitting the light head and the cost head on tables of cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cereals_common.learning.cells import CellTable
from cereals_common.learning.loop import Loop, Stage
from cereals_common.learning.losses import segmentation_loss
from cereals_common.models.devices import autocast, compute_dtype
from cereals_common.models.head import Head, dropout_mask
from cereals_common.models.segmenter import Segmenter
from cereals_common.settings.training import TrainingSettings

COST_CELLS = 2**17
_COST_STEPS = 200
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05
_COARSE_DROPOUT = 0.3
_STUDENT_DROPOUT = 0.5
_FINE_DROPOUT = 0.1
_CHUNK = 16384
_ANSWER_BATCH, _LARGEST_ANSWER_BATCH = 256, 1024
"""For ten classes, and for twenty or more, where the smaller batch loses 2 to 3 points of mIoU."""
_MOST_CELLS_PER_CLICK = 64
"""Labels that took few clicks, as corrected pre-labels do, still weigh by their area."""
_ANSWER_DECAY = 500
"""Weight decay times steps: a few answers are soon learnt by heart, wrong ones too."""


@dataclass(frozen=True)
class Examples:
    """Standardised rows (N, C) with their class shares (N, K)."""

    rows: Tensor
    shares: Tensor
    noise: float = 0
    """The chance, as the loss takes it, that a row's label is a random one."""
    offsets: Tensor | None = None
    """(N, K): added to the logits in the loss, for labels that are outdated."""

    def offsets_at(self, rows: Tensor) -> Tensor:
        """The offsets of these rows, which are zero if it has none."""
        if self.offsets is None:
            return self.shares.new_zeros(len(rows), self.shares.shape[1])
        return self.offsets.index_select(0, rows)


@dataclass(frozen=True)
class Labelled:
    """Drawn cells and answers, with the part of each batch that each fills."""

    sources: Sequence[Examples]
    batches: Sequence[int]
    steps: int
    weight_decay: float

    @classmethod
    def of(
        cls,
        drawn: Examples | None,
        answered: Examples | None,
        clicks: int,
        settings: TrainingSettings,
    ) -> "Labelled":
        """Divide batches by effort: an answer weighs as much as one of the drawing's `clicks`."""
        cells, answers = (len(each.rows) if each else 0 for each in (drawn, answered))
        classes = max(10, answered.shares.shape[1] if answered else 0)
        wanted = max(300 * bool(cells), 4 * cells**0.5, 200 + 3 * (classes * answers) ** 0.5)
        steps = settings.steps or round(min(5000, wanted))
        answer_batch = min(_ANSWER_BATCH * (classes / 10) ** 2, _LARGEST_ANSWER_BATCH)
        batch = settings.batch_cells if cells else min(settings.batch_cells, answer_batch)
        share = answers / (answers + max(clicks, cells / _MOST_CELLS_PER_CLICK))
        parts = [(drawn, batch * (1 - share)), (answered, batch * share)]
        sources, batches = zip(
            *((each, max(2, round(n))) for each, n in parts if each), strict=True
        )
        return cls(sources, batches, steps, _WEIGHT_DECAY + share * _ANSWER_DECAY / wanted)


def standardise(head: Head, labelled: Sequence[Tensor], pool: Tensor | None) -> None:
    """Set the head's feature means and spreads, and standardise all the rows in place."""
    measured = labelled[0] if pool is None else pool
    measured = measured[:: 1 + len(measured) // _CHUNK].float()
    head.mean.copy_(measured.mean(0))
    spread = measured.std(0, correction=0)
    head.spread.copy_(spread + 0.01 * spread.mean() + 1e-6)
    for rows in (*labelled, *([] if pool is None else [pool])):
        for chunk in rows.split(_CHUNK // 8):
            chunk.copy_((chunk - head.mean).div_(head.spread))


def fit_head(
    name: str, head: Head, labelled: Labelled, guessed: Examples | None, loop: Loop, seed: int
) -> None:
    """Train the head on the labels.

    With a teacher's `guessed` labels for half of each batch it is a student, which must match its
    teacher from fewer features.
    """
    device, steps = head.mean.device, labelled.steps
    generator = torch.Generator(device).manual_seed(seed)
    sources, sizes = [*labelled.sources], [*labelled.batches]
    if guessed:
        sizes = [size // 2 for size in sizes]
        sources, sizes = [*sources, guessed], [*sizes, sum(sizes)]
    batches_by_source = [
        batch_indices(len(source.rows), steps, size, generator)
        for source, size in zip(sources, sizes, strict=True)
    ]
    # Rows land on random places of a batch, so fixed masks drop random units at no cost.
    coarse = _STUDENT_DROPOUT if guessed else _COARSE_DROPOUT
    layers = [(head.coarse, coarse), (head.fine, _FINE_DROPOUT)]
    layers += [(head.second.in_features, head.dropout.p)] * 2
    masks = [
        dropout_mask((sum(sizes), units), share, generator).to(compute_dtype(device))
        for units, share in layers
    ]
    first, masks = torch.cat(masks[:2], dim=1), masks[2:]

    noise = None
    if any(source.noise for source in sources):
        noise = torch.cat(
            [first.new_full([n], s.noise).float() for s, n in zip(sources, sizes, strict=True)]
        )

    def loss(*picks: Tensor) -> Tensor:
        drawn = list(zip(sources, picks, strict=True))
        rows = torch.cat([source.rows.index_select(0, pick) for source, pick in drawn])
        shares = torch.cat([source.shares.index_select(0, pick) for source, pick in drawn])
        logits = head(rows * first, masks)[0]
        if any(source.offsets is not None for source in sources):
            logits = logits + torch.cat([source.offsets_at(pick) for source, pick in drawn])
        return segmentation_loss(logits, shares, noise=noise)

    loop.run(
        Stage(
            name,
            head,
            [([*head.parameters()], _LEARNING_RATE)],
            steps,
            batch=lambda step: [batches[step] for batches in batches_by_source],
            loss=loss,
            weight_decay=labelled.weight_decay,
            light=True,
        )
    )


def fit_cost(
    name: str,
    model: Segmenter,
    table: CellTable,
    inputs: Callable[[Tensor], Tensor],
    settings: TrainingSettings,
    loop: Loop,
) -> None:
    """Fit the cost head to the vertices that people drew, by Poisson regression.

    `inputs` turns the table's rows into hidden features, then logits.
    """
    generator = torch.Generator(model.device).manual_seed(0)
    known = table.counted.nonzero()[:, 0]
    if not len(known):
        return
    known = known[torch.randperm(len(known), generator=generator, device=known.device)[:COST_CELLS]]
    rows = inputs(table.rows[known]).to(compute_dtype(model.device))
    vertices, pixels = table.vertices[known], table.counted[known]
    with torch.no_grad():
        model.cost.out.bias.copy_(((vertices.sum() + 1) / pixels.sum()).log())
    steps, classes = min(_COST_STEPS, settings.steps or _COST_STEPS), len(model.classes)
    batches = batch_indices(len(rows), steps, settings.batch_cells, generator)

    def loss(pick: Tensor) -> Tensor:
        drawn = rows.index_select(0, pick)
        density: Tensor = model.cost(drawn[:, :-classes], drawn[:, -classes:])
        return (density.exp() * pixels[pick] - density * vertices[pick]).mean()

    groups = [([*model.cost.parameters()], 1e-2)]
    loop.run(Stage(name, model.cost, groups, steps, lambda i: [batches[i]], loss, 0.1, light=True))


def batch_indices(rows: int, steps: int, batch: int, generator: torch.Generator) -> Tensor:
    """Random row numbers (steps, batch), drawn with replacement."""
    shape, device = (steps, batch), generator.device
    return torch.randint(rows, shape, generator=generator, device=device, dtype=torch.int32)


@torch.no_grad()
def apply_head(head: Head, rows: Tensor, hidden: bool = False) -> Tensor:
    """The logits (N, K) of standardised rows, after their hidden features if `hidden`."""
    with autocast(rows.device):
        chunks = (head(chunk.to(compute_dtype(rows.device))) for chunk in rows.split(_CHUNK))
        return torch.cat([torch.cat(out[::-1], dim=1) if hidden else out[0] for out in chunks])


def pseudo_labels(logits: Tensor) -> Tensor:
    """Sharpened class probabilities (N, K): a student's targets on unlabelled cells."""
    return (2 * logits.float()).softmax(1)
