"""Asking "what class is at this point?", about the cells of the index that would teach most."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.learning.index import CellQuery, Index, IndexCells, Points, outside
from cereals_common.records import MOST_ASKINGS, NO_LABEL, Candidate, PlannedTask
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import draws
from cereals_common.selection.diversity import covering_order
from cereals_common.settings.money import Budget
from cereals_common.strategies.base import Strategy
from cereals_common.strategies.schedule import WholeImages, steady_round
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.questions import sheets

_FIRST_ROUND, _DOUBLING_ROUND, _GROWTH, _LARGEST_ROUND = 50, 200, 0.4, 5000
_SAMPLED_IMAGES, _SAMPLED_CELLS, _MOST_COVERING = 256, 2048, 256
_CANDIDATES_PER_PICK, _FEWEST_CANDIDATES, _MOST_SPARE_CANDIDATES = 6, 2000, 8192
_PAST_POINTS = 4096
_SIMILARITY_POWER, _MOST_SIMILAR = 4, 0.995
_ASKED_AGAIN, _DOUBTED_BELOW = 0.05, 0.3


@dataclass(frozen=True, kw_only=True)
class QuestionStrategy(Strategy):
    """Asks questions for as long as `keeps_asking` says, and after that buys regions as usual."""

    asks_questions: bool = True

    def keeps_asking(self, state: CampaignState) -> bool:
        """Whether this round is one of questions."""
        return True

    def plan(self, state: CampaignState) -> Plan:
        if (architecture := state.settings.model.architecture) != "frozen":
            raise UsageError(
                f"the strategy {state.settings.selection.strategy} asks questions, which need the "
                f"features of a frozen encoder, but model.architecture is {architecture}. Set it "
                "to frozen; any architecture can be trained on the answers afterwards"
            )
        if not self.keeps_asking(state):
            return super().plan(state)
        count = _affordable(state)
        return Plan(
            scoring=None,
            questions=count,
            allowance=state.settings.budget.round or Budget(Decimal(count), "clicks"),
            region_size=1,
            regions=count,
            regions_per_task=state.settings.tasks.sheet_size,
            vertex_density=0,
        )

    def select(self, state: CampaignState, plan: Plan, selector: Selector) -> list[PlannedTask]:
        if not state.pool:
            return []
        if not plan.questions:
            return super().select(state, plan, selector)
        chooser = _Chooser(state, selector, selector.index())
        points = chooser.by_model(plan.questions) if state.labelled else chooser.covering()
        questions = [
            Candidate(image_id, Region(y, x, y + 1, x + 1), score, score, clicks=1)
            for (image_id, y, x), score in islice(points, plan.questions)
        ]
        if self.measure and not questions:  # a small pool's index has run out
            return super().select(state, self.schedule.size_round(state), selector)
        return sheets(questions, plan.regions_per_task)


def round_questions(answers: float, pool_size: int = 0) -> int:
    """The size of the round after so many answers: rounds double at first, and then grow by 40%.

    They also grow with the pool, whose index every round reads.
    """
    least = max(_FIRST_ROUND, 2 * math.sqrt(pool_size), min(answers, _DOUBLING_ROUND))
    return round(max(least, _GROWTH * answers))


def classes_given(state: CampaignState) -> dict[tuple[int, int, int], list[int]]:
    """The classes that each point was given, in order, unless someone was unsure of it."""
    given: dict[tuple[int, int, int], list[int]] = {}
    for answer in state.answers:
        given.setdefault((answer.image.id, answer.y, answer.x), []).append(answer.class_id)
    return {point: classes for point, classes in given.items() if NO_LABEL not in classes}


def _affordable(state: CampaignState) -> int:
    """The number of questions to ask, at least one."""

    def bought_by(budget: Budget | None) -> float:
        each = budget and state.settings.price.cost(budget.unit, Effort(answers=1), 0)
        return float(budget.amount / each) if budget and each else math.inf

    aim = min(bought_by(state.settings.budget.round), state.most_questions or math.inf)
    left = bought_by(state.left)
    if aim == math.inf:
        steady = steady_round(state, left) if left < math.inf else 0
        aim = min(max(round_questions(len(state.answers), len(state.pool)), steady), _LARGEST_ROUND)
    return max(1, int(min(aim, left)))


_Scored = Iterator[tuple[list[int], float]]
"""Points with their scores, in the order in which to ask."""


@dataclass(frozen=True)
class _Chooser:
    """Puts one round's possible questions in order."""

    state: CampaignState
    selector: Selector
    index: Index

    def covering(self) -> _Scored:
        """Random cells, first those whose features cover the rest (facility location)."""
        cells = self._sample[self._is_new(self._sample.points)]
        if not len(cells):
            return
        first = [*islice(covering_order(self._embed(cells[:_SAMPLED_CELLS])), _MOST_COVERING)]
        rest = np.setdiff1d(np.arange(len(cells)), first).tolist()
        yield from ((point, 0) for point in cells.points[first + rest].tolist())

    def by_model(self, count: int) -> _Scored:
        """Doubted answers again, and then the most uncertain cells that are unlike each other."""
        again = islice(self._doubted(), round(_ASKED_AGAIN * count))
        return chain(again, self._diverse(count))

    def _doubted(self) -> _Scored:
        """Answers that the model finds unlikely though trained on them, least likely first.

        A point is asked again until two answers agree, and never while it is still out.
        """
        unsettled = sorted(
            (*point, *classes[:1])
            for point, classes in classes_given(self.state).items()
            if self.state.asked.get(point, 0) <= len(classes) == len({*classes}) < MOST_ASKINGS
        )
        if not unsettled:
            return
        rows = np.array(unsettled)
        points = rows[:, :3]
        belief = self.selector.predict(points)[np.arange(len(rows)), rows[:, 3]]
        doubted = np.flatnonzero((belief < _DOUBTED_BELOW) & outside(points, self.state.bought))
        selectable = draws.by_id(self.state.pool, points[doubted, 0].tolist())
        for row in doubted[np.argsort(belief[doubted], kind="stable")]:
            if points[row, 0] in selectable:
                yield points[row].tolist(), 1 - float(belief[row])

    def _diverse(self, count: int) -> _Scored:
        """Greedily, where each pick and the likest earlier question lower a cell's score."""
        spare = min(_CANDIDATES_PER_PICK * count, _MOST_SPARE_CANDIDATES)
        wanted = count + max(spare, _FEWEST_CANDIDATES)
        query = CellQuery(count=wanted + len(self.state.asked))
        points, scores = self.selector.uncertain(query)
        new = np.flatnonzero(self._is_new(points))[:wanted]
        points, scores = points[new], scores[new]
        if not len(points):
            return
        vectors = self._embed(self.index.at(points)[0])
        merit = np.log(scores.clip(1e-30))
        asked = np.array(sorted(self.state.asked), np.int64).reshape(-1, 3)
        if len(past := self.index.at(asked[:: 1 + len(asked) // _PAST_POINTS])[0]):
            merit += _penalty((vectors @ self._embed(past).T).max(1))
        for _ in range(len(points)):
            best = int(merit.argmax())
            yield points[best].tolist(), float(scores[best])
            merit[best] = -np.inf
            merit += _penalty(vectors @ vectors[best])

    def _is_new(self, points: Points) -> NDArray[np.bool_]:
        asked = self.state.asked
        return np.array([(image, y, x) not in asked for image, y, x in points.tolist()], np.bool_)

    @cached_property
    def _sample(self) -> IndexCells:
        """Free cells of some selectable images, in random order."""
        rng = np.random.default_rng(self.state.seed)
        ids, cells = rng.permutation(self.index.image_ids), IndexCells.join([])
        for first in range(0, len(ids), _SAMPLED_IMAGES):
            some = ids[first : first + _SAMPLED_IMAGES].tolist()
            cells = self.index.cells(draws.by_id(self.state.pool, some))
            free = np.flatnonzero(outside(cells.points, self.state.bought))
            if len(cells := cells[rng.permutation(free)[: 2 * _LARGEST_ROUND]]):
                break
        return cells

    @cached_property
    def _mean_and_spread(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        features = self._sample[:_SAMPLED_CELLS].features()
        spread = features.std(0)
        return features.mean(0), spread + 0.01 * spread.mean() + 1e-6

    def _embed(self, cells: IndexCells) -> NDArray[np.float32]:
        """Unit vectors of the main encoder's features, standardised over the pool."""
        mean, spread = self._mean_and_spread
        coarse = self.index.header(self.index.spec.keys[0]).coarse
        vectors: NDArray[np.float32] = ((cells.features() - mean) / spread)[:, :coarse]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors


def _penalty(cosines: NDArray[np.float32]) -> NDArray[np.float32]:
    """The logarithm of the factor by which such a resemblance lowers a score."""
    logs: NDArray[np.float32] = np.log1p(-(cosines.clip(0, _MOST_SIMILAR) ** _SIMILARITY_POWER))
    return logs


QUESTIONS = QuestionStrategy(schedule=WholeImages())
