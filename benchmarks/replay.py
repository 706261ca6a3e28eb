"""Validate a recorded campaign's models as a project would, with the sample drawn afresh."""

import json
from functools import cached_property

import numpy as np

from cereals_common.experiments import mistakes
from cereals_common.experiments.results import RoundResult
from cereals_common.geometry.regions import Region
from cereals_common.quality import points
from cereals_common.quality.estimates import estimate
from cereals_common.quality.progress import occurring_classes
from cereals_common.records import Answer, PoolImage
from cereals_common.settings import Settings

SETTINGS = Settings()
DRAWINGS = 2
"""How many times each quarter of an image is drawn by someone who errs."""


def confusion(truth, predicted, classes):
    pairs = truth.ravel().astype(np.intp) * classes + predicted.ravel()
    return np.bincount(pairs, minlength=classes**2)[: classes**2].reshape(classes, classes)


def quarters(mask):
    height, width = (side // 2 for side in mask.shape)
    corners = [(y, x) for y in (0, height) for x in (0, width)]
    return [Region(y, x, y + height, x + width) for y, x in corners]


class Recording:
    """A folder that recordings.py wrote. Models are numbered by round, from 0."""

    def __init__(self, folder):
        self.folder, self.about = folder, json.loads((folder / "run.json").read_text())
        self.played = [RoundResult.model_validate(each) for each in self.about["played"]]
        self.classes, self.asks = self.about["classes"], bool(self.played[0].answers)
        self.truths = dict(np.load(folder / "truth.npz"))
        self.points, self.edge, self.alike = map(self.truths.pop, ("points", "edge", "alike"))
        self.rows = {name: np.flatnonzero(self.points[:, 0] == int(name)) for name in self.truths}
        self.models = [dict(np.load(folder / f"{each.number}.npz")) for each in self.played]
        self.names = [*self.truths]

    @cached_property
    def true(self):
        """Each model's scores on every pixel of the unseen images."""
        return [
            estimate(
                {
                    0: sum(
                        confusion(t, model[name], self.classes) for name, t in self.truths.items()
                    )
                },
                self.classes,
            )
            for model in self.models
        ]

    def hold_out(self, rng, replace=True):
        """Names of as many unseen images as a project on the whole set would validate on."""
        count = SETTINGS.validation.image_count(self.about["size"], self.asks)
        return rng.choice(self.names, count, replace).tolist()

    def answer(self, name, y, x, rng, errors):
        """What `with_mistakes` gives one pixel, at a tenth of its cost."""
        truth = self.truths[name]
        if not errors:
            return int(truth[y, x])
        down, across = mistakes._OFFSETS[rng.integers(len(mistakes._OFFSETS))] - mistakes._REACH
        seen = truth[
            min(max(y + down, 0), len(truth) - 1), min(max(x + across, 0), truth.shape[1] - 1)
        ]
        return int(self.alike[seen] if rng.random() < mistakes._MIXED_UP else seen)

    def ask(self, names, rng, errors):
        """Yield for each round the validation answers so far, and the recorded cell of each."""
        images = [PoolImage(at, "", "", *self.truths[name].shape) for at, name in enumerate(names)]
        rows = np.concatenate([self.rows[name] for name in names])
        sizes = [len(self.rows[name]) for name in names]
        owners = np.repeat(np.arange(len(names)), sizes)
        areas = (np.array([image.height * image.width for image in images]) / sizes)[owners]
        answers, cells, new, asked = [], [], np.ones(len(rows), bool), {}
        yield [], []
        for model, played in zip(self.models, self.played[1:], strict=False):
            due = points.questions_due(int(played.effort.answers), len(answers))
            if due >= SETTINGS.tasks.sheet_size:
                doubts = points.disputed(answers, model["cells"][cells].tolist(), {})
                wanted = [(asked[a.image.id, a.y, a.x], a.weight) for a in doubts[:due]]
                free = np.flatnonzero(new)
                strata = model["cells"][rows[free]], self.edge[rows[free]], areas[free]
                chosen, weights = points.stratified_sample(*strata, due - len(wanted), rng)
                for at, weight in [
                    *wanted,
                    *zip(free[chosen].tolist(), weights.tolist(), strict=True),
                ]:
                    _, y, x = self.points[rows[at]].tolist()
                    given = self.answer(names[owners[at]], y, x, rng, errors)
                    answers.append(Answer(images[owners[at]], y, x, given, weight))
                    cells.append(rows[at])
                    new[at], asked[owners[at], y, x] = False, at
            yield [*answers], [*cells]

    def validate(self, rng, errors):
        """Yield each model's estimate, and that of the model before on the same labels."""
        names, classes = self.hold_out(rng), self.classes
        if self.asks:
            for number, (answers, cells) in enumerate(self.ask(names, rng, errors)):
                seen = {given[3] for past in self.played[: number + 1] for given in past.answers}
                seen = occurring_classes(seen, len(answers), classes)
                guesses = (self.models[n]["cells"][cells] for n in (number, max(0, number - 1)))
                both = (points.point_confusions(answers, g.tolist(), classes) for g in guesses)
                yield [estimate(each, classes, occurring=seen) for each in both]
            return
        drawn = [
            self.drawn[
                self.names.index(name), rng.integers(4), errors * (1 + rng.integers(DRAWINGS))
            ]
            for name in names
        ]
        old = None
        for confusions in np.swapaxes(drawn, 0, 1):
            yield (new := estimate(dict(enumerate(confusions)), classes, drawn=True)), old
            old = new

    @cached_property
    def drawn(self):
        """Confusions by image, quarter, annotator and model. Annotator 0 makes no mistakes."""
        if (path := self.folder / f"drawn-{len(self.models)}.npy").exists():
            return np.load(path)
        rng, found = np.random.default_rng(0), []
        for name, truth in self.truths.items():
            for region in quarters(truth):
                erring = (
                    mistakes.with_mistakes(truth, region, self.alike, rng) for _ in range(DRAWINGS)
                )
                for labels in (truth[region.slices], *erring):
                    guesses = (model[name][region.slices] for model in self.models)
                    found.append([confusion(labels, each, self.classes) for each in guesses])
        table = np.reshape(found, (len(self.truths), 4, 1 + DRAWINGS, *np.shape(found)[1:]))
        np.save(path, table)
        return table
