"""Fitting the cost head on the vertices that people drew."""

from collections.abc import Callable

import torch
from torch import Tensor

from cereals_common.learning.cells import CellTable
from cereals_common.learning.head_fit import batch_indices
from cereals_common.learning.loop import Loop, Stage
from cereals_common.models.devices import compute_dtype
from cereals_common.models.segmenter import Segmenter
from cereals_common.settings.training import TrainingSettings

COST_CELLS = 2**17
_STEPS = 200


def fit_cost(
    name: str,
    model: Segmenter,
    table: CellTable,
    inputs: Callable[[Tensor], Tensor],
    settings: TrainingSettings,
    loop: Loop,
) -> None:
    """Poisson regression; `inputs` turns the table's rows into hidden features, then logits."""
    generator = torch.Generator(model.device).manual_seed(0)
    known = table.counted.nonzero()[:, 0]
    if not len(known):
        return
    known = known[torch.randperm(len(known), generator=generator, device=known.device)[:COST_CELLS]]
    rows = inputs(table.rows[known]).to(compute_dtype(model.device))
    vertices, pixels = table.vertices[known], table.counted[known]
    with torch.no_grad():
        model.cost.out.bias.copy_(((vertices.sum() + 1) / pixels.sum()).log())
    steps, classes = min(_STEPS, settings.steps or _STEPS), len(model.classes)
    batches = batch_indices(len(rows), steps, settings.batch_cells, generator)

    def loss(pick: Tensor) -> Tensor:
        drawn = rows.index_select(0, pick)
        density: Tensor = model.cost(drawn[:, :-classes], drawn[:, -classes:])
        return (density.exp() * pixels[pick] - density * vertices[pick]).mean()

    groups = [([*model.cost.parameters()], 1e-2)]
    loop.run(Stage(name, model.cost, groups, steps, lambda i: [batches[i]], loss, 0.1, light=True))
