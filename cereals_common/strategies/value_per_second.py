"""Questions while they pay, and then drawn regions, which say more about edges."""

from dataclasses import dataclass

from cereals_common.round import CampaignState
from cereals_common.strategies.questions import QuestionStrategy
from cereals_common.strategies.value_per_click import covering_start, diversify


@dataclass(frozen=True, kw_only=True)
class _QuestionsFirst(QuestionStrategy):
    def keeps_asking(self, state: CampaignState) -> bool:
        return len(state.answers) < 3000 * state.pace.click / state.pace.answer


VALUE_PER_SECOND = _QuestionsFirst(
    measure="class-weighted", cold_start=covering_start, rerank=diversify
)
