"""The default: the most class-weighted uncertainty per predicted click, among diverse regions."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby, islice

import numpy as np
from numpy.typing import NDArray

from cereals_common.records import Candidate, PlannedTask
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import draws
from cereals_common.selection.diversity import covering_order, diverse_order
from cereals_common.selection.draws import Place
from cereals_common.strategies.base import (
    CANDIDATES_PER_PICK,
    Shortlist,
    Strategy,
    offer_places,
    random_places,
    random_start,
    shortlist_length,
)
from cereals_common.strategies.screening import embed_from_index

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
    """Offer random regions, first those whose features cover the rest (facility location).

    A frozen encoder's features come from the index, however little of the pool that holds yet.
    """
    if not state.pool:
        return
    most = _MOST_COLD_CANDIDATES
    embed: Callable[[list[Place]], NDArray[np.float32]]
    if state.settings.model.architecture == "frozen":
        index, rng = selector.index(), np.random.default_rng(state.seed)
        count = min(shortlist_length(plan), _MOST_COLD_PICKS)
        ids = rng.permutation(index.image_ids)[:count].tolist()
        indexed = replace(state, pool=[*draws.by_id(state.pool, ids).values()])
        sample, embed = _random_sample(indexed, plan), partial(embed_from_index, index)
        if len(indexed.pool) < len(state.pool):  # lest a large round crowd into a few images
            most = len(indexed.pool) * plan.regions_per_task
    else:
        sample, embed = _random_sample(state, plan), selector.embed
    order = [*islice(covering_order(embed(sample)), _MOST_COLD_PICKS)] if sample else []
    order += sorted({*range(len(sample))} - {*order})
    first = [sample[at] for at in order[:most]]
    yield from offer_places(plan, first)
    taken = {image_id: [*regions] for image_id, regions in state.bought.items()}
    for image, region in first:
        taken.setdefault(image.id, []).append(region)
    yield from random_start(replace(state, bought=taken), plan, selector)


def _random_sample(state: CampaignState, plan: Plan) -> list[Place]:
    """Several free regions for each that the round will buy; with a fee, on as few images."""
    places: Iterator[Place]
    if plan.regions_per_task == 1:
        places = islice(random_places(state, plan), shortlist_length(plan))
    else:
        drawn = random_places(state, plan, CANDIDATES_PER_PICK)
        by_image = islice(groupby(drawn, lambda place: place[0]), plan.tasks)
        places = (place for _, together in by_image for place in together)
    return [*islice(places, _MOST_COLD_CANDIDATES)]


VALUE_PER_CLICK = Strategy(
    measure="class-weighted", cold_start=covering_start, rerank=diversify, screens=True
)
