"""Questions while they pay, and then drawn regions, which say more about edges."""

from dataclasses import dataclass

from cereals_common.records import NO_LABEL
from cereals_common.round import CampaignState
from cereals_common.strategies.questions import QuestionStrategy, classes_given
from cereals_common.strategies.value_per_click import covering_start, diversify

_CLICKS, _CLICKS_PER_CLASS = 1400, 140
"""In the time of about this many drawing clicks, questions teach most of what they can."""
_LONGER_WITH_ERRORS = 3
"""People who err make questions pay for up to this many times longer again. A wrong answer is
asked again or outvoted by its neighbours, whereas a wrong drawing spoils hundreds of cells."""
_AGREEING_PRIOR = 5
"""Counted as asked again with the same answer, so that a slip or two changes little."""


@dataclass(frozen=True, kw_only=True)
class _QuestionsFirst(QuestionStrategy):
    def keeps_asking(self, state: CampaignState) -> bool:
        """Whether the labels so far took less time than questions pay for.

        That time grows with the classes found, and with the annotators' errors. It is counted in
        drawing clicks at the project's own pace, so where answering is slow, regions come sooner.
        """
        answering = len(state.answers) * state.pace.answer / state.pace.click
        classes = len({answer.class_id for answer in state.answers} - {NO_LABEL})
        paying = _CLICKS + _CLICKS_PER_CLASS * classes
        paying_longer = paying * (1 + _LONGER_WITH_ERRORS * _disagreement(state))
        return answering + state.labelled.clicks < paying_longer


def _disagreement(state: CampaignState) -> float:
    """The share of the points that were asked again whose second answer differs from the first."""
    again = [classes for classes in classes_given(state).values() if len(classes) > 1]
    return sum(first != second for first, second, *_ in again) / (len(again) + _AGREEING_PRIOR)


VALUE_PER_SECOND = _QuestionsFirst(
    measure="class-weighted", cold_start=covering_start, rerank=diversify, screens=True
)
