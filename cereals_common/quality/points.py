"""Measuring a model by questions: which points to ask about, and what their answers come to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import mode

import numpy as np
from numpy.typing import NDArray

from cereals_common.quality.estimates import Confusions
from cereals_common.records import MOST_ASKINGS, NO_LABEL, Answer
from cereals_common.settings.rounds import QUESTION_SHARE

Point = tuple[int, int, int]
"""An image id, y and x."""

_RARITY = 0.5
"""At 1, every predicted class gets as many points; but a rare one's misses hide in the others."""
_EDGE_SHARE, _EDGE_RATE = 0.25, 2


def questions_due(training: int, validation: int) -> int:
    """How many more validation questions keep them within a fifth of all that are asked."""
    return int(training * QUESTION_SHARE / (1 - QUESTION_SHARE)) - validation


def stratified_sample(
    predicted: NDArray[np.intp],
    edge: NDArray[np.float32],
    areas: NDArray[np.float64],
    count: int,
    rng: np.random.Generator,
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Choose cells to validate on, more of rare classes and of edges; returns them with weights.

    Each cell has a predicted class and an edge strength, and stands for an area. The weights undo
    the uneven odds and average 1, so samples that were drawn with different models can be pooled,
    and serve every later one (Stehman, 2014).
    """
    shares = areas / areas.sum()
    near_edge = edge > np.quantile(edge, 1 - _EDGE_SHARE)
    rates = np.bincount(predicted, shares)[predicted] ** -_RARITY * np.where(
        near_edge, _EDGE_RATE, 1
    )
    odds = shares * rates / (shares @ rates)
    # Even steps through the strata in turn give each its due, which independent draws would not.
    order = np.lexsort((rng.random(len(odds)), near_edge, predicted))
    steps = (np.arange(count) + rng.random()) / count
    drawn = order[odds[order].cumsum().searchsorted(steps).clip(max=len(order) - 1)]
    cells, times = np.unique(drawn, return_counts=True)
    shuffled = rng.permutation(len(cells))  # any part that is answered is a fair sample too
    return cells[shuffled], (times * shares[cells] / odds[cells])[shuffled]


def disputed(
    answers: Sequence[Answer], predicted: Iterable[int], asked: Mapping[Point, int]
) -> list[Answer]:
    """The first answers at the points to ask about again, the weightiest first.

    Those are where an answer contradicts the model or another answer, until two agree. One that is
    still out, by how often it was `asked`, is not among them.
    """
    found = []
    for point, (first, guess, given) in _by_point(zip(answers, predicted, strict=True)).items():
        unsettled = len({*given}) == len(given) < MOST_ASKINGS and given != [guess]
        if unsettled and NO_LABEL not in given and asked.get(point, 0) <= len(given):
            found.append(first)
    return sorted(found, key=lambda answer: -answer.weight)


def point_confusions(
    answers: Sequence[Answer], predicted: Iterable[int], classes: int
) -> Confusions:
    """Weigh the answers at each point against the class predicted there, leaving out the unsure.

    The majority decides a point. A lone answer that contradicts the model counts for the model as
    far as others like it were overturned when they were asked again.
    """
    found = defaultdict[int, NDArray[np.float64]](lambda: np.zeros((classes, classes)))
    repeated, overturned, lone = np.zeros((classes, classes)), np.zeros((classes, classes)), []
    pairs = zip(answers, predicted, strict=True)
    decisive = ((answer, guess) for answer, guess in pairs if guess not in answer.maybe)
    for first, guess, given in _by_point(decisive).values():
        if not (votes := Counter(each for each in given if each < classes)) or guess == NO_LABEL:
            continue
        winners = [each for each, count in votes.items() if count == max(votes.values())]
        said = next(iter(votes))
        if said != guess and votes.total() == 1:
            lone.append((first, said, guess))
            continue
        found[first.image.id][winners, guess] += first.weight / len(winners)
        if said != guess:
            repeated[said, guess] += first.weight
            overturned[said, guess] += first.weight * (guess in winners) / len(winners)
    rates = (overturned + overturned.sum() / (repeated.sum() + 1)) / (repeated + 1)
    for first, said, guess in lone:
        rate = rates[said, guess]
        found[first.image.id][[said, guess], guess] += first.weight * np.array([1 - rate, rate])
    return dict(found)


def majorities(answers: Sequence[Answer]) -> list[Answer]:
    """One answer for each point: the class that was given most often, or else first."""
    points = _by_point((answer, NO_LABEL) for answer in answers if answer.class_id != NO_LABEL)
    return [replace(first, class_id=mode(given)) for first, _, given in points.values()]


def _by_point(guessed: Iterable[tuple[Answer, int]]) -> dict[Point, tuple[Answer, int, list[int]]]:
    """For each point its first answer, the predicted class, and all the classes that were given."""
    found: dict[Point, tuple[Answer, int, list[int]]] = {}
    for answer, guess in guessed:
        point = answer.image.id, answer.y, answer.x
        found.setdefault(point, (answer, guess, []))[2].append(answer.class_id)
    return found
