"""Asking again about answers that a later class has made outdated, where it matters."""

from collections import Counter

import numpy as np

from cereals_common.learning.index import points_of
from cereals_common.lineage import due_again
from cereals_common.records import PlannedTask
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import draws
from cereals_common.tasks.questions import question, sheets

_SUSPECTED_SHARE, _SEARCHING_SHARE = 0.5, 0.25
"""The most of a round for points that look like a later class, and for finding its first ones."""
_SUSPECTED_FROM = 0.1
_FEW_EXAMPLES = 5


def outdated_questions(state: CampaignState, plan: Plan, selector: Selector) -> list[PlannedTask]:
    """Sheets of the outdated answers' points that look most like a later class.

    While such a class has few answers the model cannot tell, so other points are tried too.
    """
    old = due_again(state.answers, state.asked) if plan.questions else []
    selectable = draws.by_id(state.pool, {each.image.id for each in old})
    if not (waiting := [each for each in old if each.image.id in selectable]):
        return []
    odds = np.nan_to_num(selector.predict(points_of(waiting)))
    odds = np.pad(odds, [(0, 0), (0, 256 - odds.shape[1])])  # the model may lack the newest class
    later = np.array([row[[*each.maybe]].sum() for row, each in zip(odds, waiting, strict=True)])
    examples = Counter(each.class_id for each in state.answers)
    unknown = np.array([any(examples[new] < _FEW_EXAMPLES for new in a.maybe) for a in waiting])
    suspected = np.flatnonzero(later >= _SUSPECTED_FROM)
    suspected = suspected[np.argsort(-later[suspected], kind="stable")]
    others = np.flatnonzero(unknown & (later < _SUSPECTED_FROM))
    others = np.random.default_rng(state.seed).permutation(others)
    rows = [*suspected, *others[: int(_SEARCHING_SHARE * plan.questions)]]
    chosen = (waiting[row] for row in rows[: int(_SUSPECTED_SHARE * plan.questions)])
    return sheets([question(a.image.id, a.y, a.x) for a in chosen], plan.regions_per_task)
