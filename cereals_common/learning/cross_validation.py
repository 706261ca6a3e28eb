"""Small heads on frozen features, each of which gives its opinion of labels that it never saw."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import islice
from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cereals_common.learning.answers import answer_examples
from cereals_common.learning.head_fit import Examples, Labelled, apply_head, fit_head, standardise
from cereals_common.learning.index import Index
from cereals_common.learning.job import Hooks
from cereals_common.learning.loop import Loop
from cereals_common.learning.tiles import Tile, TileReader
from cereals_common.models.devices import compute_dtype, seeded, send
from cereals_common.models.head import Head
from cereals_common.models.pretrained import PretrainedSegmenter
from cereals_common.models.tiles import cut, grid_size
from cereals_common.quality.suspects import Grid, Probabilities
from cereals_common.records import NO_LABEL, Answer
from cereals_common.settings import Settings

Work = Mapping[int, Sequence[Grid]]
"""The labels of some submissions, by their ids."""

FOLDS = 4
FEWEST_SUBMISSIONS = 3 * FOLDS
_ROWS = 2**15
_WIDTH, _DROPOUT = 128, 0.2
_FEWEST_STEPS, _STEPS_PER_ROOT, _BATCH, _DECAY = 60, 1.5, 512, 0.05
_NOISE = 0.1
"""The share of labels that the loss takes to be random, so that wrong ones are not learnt."""


@dataclass(frozen=True)
class FrozenFeatures:
    """Gives the features of labelled points: answers' from the index, and others' from tiles."""

    reader: TileReader
    index: Index | None

    @property
    def model(self) -> PretrainedSegmenter:
        assert isinstance(self.reader.model, PretrainedSegmenter)
        return self.reader.model

    def rows(self, grids: Sequence[Grid], picks: Iterable[NDArray[np.intp]]) -> Iterator[Tensor]:
        """For each grid, the features (n, C) of its picked points, which count row by row."""
        asked = [Answer(g.image, g.region.top, g.region.left, 0) for g in grids if g.is_answer]
        answered = iter(answer_examples(asked, self.index, self.reader).rows if asked else ())
        for grid, picked in zip(grids, picks, strict=True):
            yield next(answered)[None][picked] if grid.is_answer else self._drawn(grid, picked)

    def _drawn(self, grid: Grid, picked: NDArray[np.intp]) -> Tensor:
        model, points, dtype = (
            self.model,
            grid.points_yx()[picked],
            compute_dtype(self.model.device),
        )
        rows = torch.empty(len(points), len(model.head.mean), dtype=dtype, device=model.device)
        for region in cut(grid.image.size_hw, model.tile_side):
            inside = points - (region.top, region.left)
            if (own := ((inside >= 0) & (inside < region.size_hw)).all(1)).any():
                grid_hw = grid_size(region.size_hw, model.cell)
                y, x = ((2 * inside[own] + 1) * grid_hw // (2 * np.array(region.size_hw))).T
                maps, cells = self.reader.features(Tile(grid.image, region)), y * grid_hw[1] + x
                found = Head.rows(maps, send(cells, model.device))
                rows[send(np.flatnonzero(own), model.device)] = found.to(dtype)
        return rows


@dataclass(frozen=True)
class CrossValidation:
    """A head for each fold of the submissions, trained on a sample of all the other folds."""

    features: FrozenFeatures
    heads: Sequence[Head]
    folds: Mapping[int, int]
    """By id, the folds of the submissions that were sampled."""

    @classmethod
    def fit(
        cls,
        features: FrozenFeatures,
        batches: Iterable[Work],
        count: int,
        classes: int,
        settings: Settings,
    ) -> "CrossValidation | None":
        """Train on up to `count` submissions; None if too few of them have any label."""
        seed, training = settings.seed, settings.training
        sampled = _sample(features, batches, _ROWS // count, np.random.default_rng(seed))
        if len(sampled) < FEWEST_SUBMISSIONS:
            return None
        folds, device = {id_: at % FOLDS for at, id_ in enumerate(sampled)}, features.model.device
        rows, labels = (torch.cat(column) for column in zip(*sampled.values(), strict=True))
        fold_of_row = torch.cat([torch.full_like(own, folds[i]) for i, (_, own) in sampled.items()])
        shares, like = functional.one_hot(labels, classes).float(), features.model.head
        with seeded(seed, torch.device("cpu")):
            blank = Head(like.coarse, like.fine, _WIDTH, classes, _DROPOUT).eval().to(device)
        standardise(blank, [rows], None)
        heads = [deepcopy(blank) for _ in range(FOLDS)]
        steps = max(_FEWEST_STEPS, round(_STEPS_PER_ROOT * len(rows) ** 0.5))
        steps = min(steps, training.steps or steps)
        batch = min(_BATCH, training.batch_cells, len(rows) // 4)
        for fold, head in enumerate(heads):
            others = Examples(rows[fold_of_row != fold], shares[fold_of_row != fold], _NOISE)
            labelled = Labelled([others], [batch], steps, _DECAY)
            fit_head("inspection", head, labelled, None, Loop(Hooks(), steps), seed + fold)
        return cls(features, heads, folds)

    def predict(self, work: Work) -> Iterator[tuple[int, list[Probabilities]]]:
        """Yield each submission's id, with class probabilities (h, w, K) for each of its grids."""
        grids = [grid for own in work.values() for grid in own]
        rows = self.features.rows(grids, (np.arange(grid.labels.size) for grid in grids))
        for id_, own in work.items():
            head, found = self.heads[self.folds.get(id_, id_ % FOLDS)], []
            for grid, part in zip(own, rows, strict=False):
                logits = apply_head(head, part.sub(head.mean).div_(head.spread)).float()
                found.append(logits.softmax(1).view(*grid.labels.shape, -1).cpu().numpy())
            yield id_, found


def _sample(
    features: FrozenFeatures, batches: Iterable[Work], each: int, rng: np.random.Generator
) -> dict[int, tuple[Tensor, Tensor]]:
    """By id, the features and classes of about `each` points of every submission with labels."""
    sampled = {}
    for work in batches:
        grids = [grid for own in work.values() for grid in own]
        picks = [_pick(g, ceil(each / len(own)), rng) for own in work.values() for g in own]
        parts = zip(features.rows(grids, picks), grids, picks, strict=True)
        for id_, own in work.items():
            found = [(rows, grid.labels.flat[at]) for rows, grid, at in islice(parts, len(own))]
            if any(len(labels) for _, labels in found):
                rows, labels = zip(*found, strict=True)
                classes = send(np.concatenate(labels).astype(np.int64), features.model.device)
                sampled[id_] = torch.cat(rows), classes
    return sampled


def _pick(grid: Grid, count: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Up to `count` of a grid's labelled points, with its small classes favoured."""
    labelled = np.flatnonzero(grid.labels != NO_LABEL)
    if len(labelled) <= count:
        return labelled
    labels = grid.labels.flat[labelled]
    weights = np.bincount(labels)[labels] ** -0.5
    return rng.choice(labelled, count, replace=False, p=weights / weights.sum())
