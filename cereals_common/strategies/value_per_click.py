"""The default: the most class-weighted uncertainty per predicted click, among diverse regions."""

from collections.abc import Iterator
from itertools import groupby, islice

from cereals_common.records import Candidate, PlannedTask
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection.diversity import covering_order, diverse_order
from cereals_common.strategies.base import (
    CANDIDATES_PER_PICK,
    Shortlist,
    Strategy,
    offer_places,
    random_places,
    shortlist_length,
)

_PRICE_DISCOUNT = 0.3
_MOST_COLD_CANDIDATES, _MOST_COLD_PICKS = 4096, 512


def diversify(shortlist: Shortlist) -> Iterator[Candidate]:
    """Order candidates by score, lowering those that resemble an earlier pick or a bought one."""
    candidates, plan = shortlist.candidates, shortlist.plan
    # Uncertainty is redundant across a cheap, uniform region, so a low price counts only in part.
    discount = _PRICE_DISCOUNT if plan.fusion == "value-per-click" else 0
    merits = [each.score * max(each.clicks, 1) ** discount for each in candidates]
    order = diverse_order(merits, *shortlist.embeddings, plan.regions)
    return (candidates[index] for index in order)


def covering_start(state: CampaignState, plan: Plan, selector: Selector) -> Iterator[PlannedTask]:
    """Offer random regions, first those whose features cover the rest (facility location)."""
    if plan.regions_per_task == 1:
        places = [*islice(random_places(state, plan), shortlist_length(plan))]
    else:
        drawn = random_places(state, plan, CANDIDATES_PER_PICK)
        by_image = islice(groupby(drawn, lambda place: place[0]), plan.tasks)
        places = [place for _, together in by_image for place in together]
    sample = places[:_MOST_COLD_CANDIDATES]
    order = [*islice(covering_order(selector.embed(sample)), _MOST_COLD_PICKS)] if sample else []
    order += sorted({*range(len(places))} - {*order})
    return offer_places(plan, (places[index] for index in order))


VALUE_PER_CLICK = Strategy(measure="class-weighted", cold_start=covering_start, rerank=diversify)
