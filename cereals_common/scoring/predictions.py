"""Maps and embeddings from the output of a model that is trained elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from cereals_common.errors import BadInputError
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.models.tiles import grid_size
from cereals_common.records import NO_LABEL, PoolImage
from cereals_common.scoring.cost import border_clicks, boundaries
from cereals_common.scoring.embed import LEAST_WEIGHT, region_mean
from cereals_common.scoring.information import class_weighted
from cereals_common.scoring.maps import cell_size
from cereals_common.selection.maps import Maps
from cereals_common.strategies.base import MeasureFunction

_SUM_TOLERANCE = 0.02
"""Wide enough for a softmax in bfloat16."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model's output for one image. Each array spans the whole image, at any resolution."""

    probabilities: Tensor | NDArray[np.floating]
    """(classes, h, w), summing to 1 over the classes."""
    size_hw: tuple[int, int] | None = None
    """The image's size, in whose pixels regions are given; by default (h, w)."""
    features: Tensor | NDArray[np.floating] | None = None
    """(channels, h, w) from the encoder. With them, the default strategy picks diverse regions."""


@dataclass(frozen=True, eq=False)
class CheckedPrediction:
    """A checked prediction, as float32 batches of one on the device where it was made."""

    probabilities: Tensor
    size_hw: tuple[int, int]
    features: Tensor | None

    def vertices_xy(self) -> NDArray[np.float32]:
        """Where drawing the predicted classes would take a click, from 0 to 1 on each axis."""
        labels = self.probabilities[0].max(0).indices.byte().cpu().numpy()
        image = PoolImage(0, "", "", labels.shape[0], labels.shape[1])
        vertices = make_patch(image, Region.whole(labels.shape), brushes(labels)).vertices_xy
        assert vertices is not None
        return (vertices / labels.shape[::-1]).astype(np.float32)

    def maps(self, measure: MeasureFunction, class_prior: Tensor, region_size: int) -> Maps:
        """The measure and the traced clicks of each cell."""
        cell = cell_size(self.size_hw)
        grid_hw = grid_size(self.size_hw, cell)
        x, y = self.vertices_xy().T
        vertices = np.histogram2d(y, x, grid_hw, [(0, 1), (0, 1)])[0]
        on_cells = interpolate(self.probabilities, grid_hw, mode="bilinear")
        edges = boundaries(on_cells)[0].cpu().numpy()
        border = border_clicks(self.size_hw, region_size, cell) * edges
        information = measure(on_cells, class_prior)[0].cpu().numpy()
        return Maps(information, (vertices + border).astype(np.float32), cell)

    def embed(self, regions: Sequence[Region], class_prior: Tensor) -> NDArray[np.float32]:
        """(n, channels): each region's information-weighted mean features."""
        if self.features is None:
            raise BadInputError("some predictions have features and others none; give all or none")
        information = class_weighted(self.probabilities, class_prior).cpu()
        height, width = self.features.shape[2:]
        weight = adaptive_avg_pool2d(information, (height, width)).numpy() + LEAST_WEIGHT
        both = np.concatenate([self.features[0].cpu().numpy(), weight])
        whole = Region.whole(self.size_hw)  # a user's bought region may overshoot it
        return np.stack([region_mean(both, whole, r.overlap(whole) or whole) for r in regions])


def read_prediction(
    given: Prediction | Tensor | NDArray[np.floating], classes: int | None
) -> CheckedPrediction:
    """Check a user's prediction, which must have `classes` classes if that is given."""
    given = given if isinstance(given, Prediction) else Prediction(given)
    probabilities = _batch_of_one(given.probabilities, "probabilities")
    _, found, height, width = probabilities.shape
    if not 2 <= found <= NO_LABEL or classes not in (None, found):
        raise BadInputError(
            f"the probabilities have {found} classes on their first axis, and need "
            f"{classes or f'2 to {NO_LABEL}'}; for one class, stack 1 - p and p"
        )
    if probabilities.min() < 0 or (probabilities.sum(1) - 1).abs().max() > _SUM_TOLERANCE:
        raise BadInputError(
            "the probabilities must be 0 or more and sum to 1 over the first axis; "
            "put the classes first, and apply softmax to logits"
        )
    size_hw = (height, width) if given.size_hw is None else tuple(map(int, given.size_hw))
    if len(size_hw) != 2 or min(size_hw) < 1:
        raise BadInputError(f"size_hw is {given.size_hw}; it must be a height and a width")
    features = None if given.features is None else _batch_of_one(given.features, "features")
    return CheckedPrediction(probabilities.clamp(max=1), size_hw, features)


def _batch_of_one(values: Tensor | NDArray[np.floating], name: str) -> Tensor:
    if not isinstance(values, Tensor):
        # A copy, since torch takes neither flipped nor read-only arrays.
        values = torch.from_numpy(np.array(values, np.float32))
    if not values.numel() or values.shape[:-3] not in ((), (1,)) or values.ndim < 3:
        raise BadInputError(f"the {name} are {tuple(values.shape)}; they must be (channels, h, w)")
    if not values.sum(dtype=torch.float32).isfinite():
        raise BadInputError(f"the {name} have NaN or infinite values")
    return values.detach().float().reshape(1, *values.shape[-3:])
