"""Questions while they pay, and then drawn regions, which say more about edges."""

from dataclasses import dataclass

from cereals_common.records import NO_LABEL
from cereals_common.round import CampaignState
from cereals_common.strategies.questions import QuestionStrategy
from cereals_common.strategies.value_per_click import covering_start, diversify

_CLICKS, _CLICKS_PER_CLASS = 1400, 140
"""In the time of about this many drawing clicks, questions teach most of what they can."""


@dataclass(frozen=True, kw_only=True)
class _QuestionsFirst(QuestionStrategy):
    def keeps_asking(self, state: CampaignState) -> bool:
        """Whether the labels so far took less time than questions pay for.

        That time grows with the classes found, and is counted in drawing clicks at the project's
        own pace. So where answering is slow, or drawing is fast, regions come sooner.
        """
        answering = len(state.answers) * state.pace.answer / state.pace.click
        classes = len({answer.class_id for answer in state.answers} - {NO_LABEL})
        return answering + state.labelled.clicks < _CLICKS + _CLICKS_PER_CLASS * classes


VALUE_PER_SECOND = _QuestionsFirst(
    measure="class-weighted", cold_start=covering_start, rerank=diversify, screens=True
)
