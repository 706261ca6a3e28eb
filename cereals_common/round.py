"""A round's logic, from what is bought and what is left to spend to the next tasks.

A round is: train if there are labels, `plan_round`, score if `plan.scoring`, `next_tasks`, buy.
Simulation and the coordinator both call these, and the same campaign gives the same tasks.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import groupby, islice

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import UsageError
from cereals_common.records import Bought, Candidate, Patch, PlannedTask, PoolImage
from cereals_common.selection import draws, sizing, spending
from cereals_common.selection.diversity import covering_order, diverse_order
from cereals_common.selection.draws import Place
from cereals_common.selection.search import Query
from cereals_common.selection.spending import Limit
from cereals_common.selection.strategies import strategy_of
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from cereals_common.settings.scoring import Scoring
from cereals_common.settings.section import Section
from cereals_common.settings.selection import Fusion

Find = Callable[[Query], list[Candidate]]
Embed = Callable[[list[Place]], NDArray[np.float32]]

_SAMPLED_IMAGES = 256
_CANDIDATES_PER_PICK = 6
_PRICE_DISCOUNT = 0.3
_PAST_REGIONS = 256
_MOST_COLD_CANDIDATES, _MOST_COLD_PICKS = 4096, 512
_MOST_SPARE_CANDIDATES = 8192


@dataclass(frozen=True)
class LabelTotals:
    """The sums that planning needs of the labels; false until there is something to train on."""

    clicks: int = 0
    vertices: int = 0
    """The clicks that no border forced."""
    pixels: int = 0
    any_class: bool = False

    @classmethod
    def of(cls, patches: Iterable[Patch]) -> "LabelTotals":
        clicks, vertices, pixels, any_class = 0, 0, 0, False
        for patch in patches:
            clicks += patch.clicks
            vertices += patch.clicks if patch.vertices_xy is None else len(patch.vertices_xy)
            pixels += patch.region.pixels
            any_class = any_class or patch.has_labels
        return cls(clicks, vertices, pixels, any_class)

    def __bool__(self) -> bool:
        return self.any_class


@dataclass(frozen=True)
class Campaign:
    """Where a project stands before a round selects."""

    round: int
    """From 1."""
    pool: Sequence[PoolImage]
    """The selectable images in id order; only ever indexed, so it may be a lazy view."""
    bought: Bought
    labelled: LabelTotals
    """The labels that have arrived, which lag behind `bought`."""
    allowance: Budget | None = None
    """What this round aims to spend; None lets the plan choose."""
    left: Budget | None = None
    """What remains of the total."""
    predicted_and_real: Sequence[tuple[float, int]] = ()
    """The clicks of finished picks, from the latest round that a model chose and that has any."""


class Plan(Section):
    """What is decided before the pool is scored."""

    scoring: Scoring | None
    """None when the round needs no maps."""
    region_size: int
    allowance: Budget
    regions: int
    """About how many regions the allowance buys."""
    regions_per_task: int
    """How many regions of one image it takes to be worth a task's fee."""
    vertex_density: float
    """Per pixel, for pricing regions that no model has seen."""
    fusion: Fusion | None = None
    alpha: float | None = None
    """With `fusion`, how regions are ranked; None leaves it to the settings."""

    @property
    def tasks(self) -> int:
        return math.ceil(self.regions / self.regions_per_task)

    def query(self, settings: Settings, count: int) -> Query:
        """For the round's best regions, by the rule that it was planned with."""
        strategy = strategy_of(settings.selection)
        return Query(
            fusion=self.fusion or strategy.fusion,
            alpha=settings.selection.alpha if self.alpha is None else self.alpha,
            region_size=self.region_size,
            count=count,
            distinct=strategy.diverse,
        )


def round_seed(settings: Settings, round_number: int) -> int:
    """The seed of all that is random in one round."""
    return int(np.random.SeedSequence([settings.seed, round_number]).generate_state(1)[0] >> 1)


def stop_reason(settings: Settings, mious: Sequence[float | None]) -> str | None:
    """Why to stop after rounds with these validation scores, if there is a reason."""
    stop, known = settings.stop, [miou for miou in mious if miou is not None]
    if known and stop.target_miou is not None and known[-1] >= stop.target_miou:
        return f"target reached: mIoU {known[-1]:.3f} is at least {stop.target_miou:g}"
    rounds = stop.plateau_rounds
    earlier = known[:-rounds] if rounds else []
    if earlier and max(known[len(earlier) :]) < max(earlier) + stop.plateau_gain:
        return f"plateau: mIoU rose by less than {stop.plateau_gain:g} in {rounds} rounds"
    return None


def plan_round(settings: Settings, campaign: Campaign) -> Plan:
    """Choose the round's region size and allowance, and say which maps it needs."""
    strategy, price, pool = strategy_of(settings.selection), settings.price, campaign.pool
    if strategy.measure == "vote-entropy" and not settings.model.dropout:
        raise UsageError("vote entropy needs dropout: set model.dropout above 0")
    labelled = campaign.labelled
    sample = [*islice(draws.shuffled(pool, np.random.default_rng(0)), _SAMPLED_IMAGES)]
    image_pixels = sizing.typical_pixels(sample)
    density = sizing.vertex_density(labelled.vertices, labelled.pixels, image_pixels)
    side = _region_size(settings, campaign, sample, density)

    pixels = min(side**2, image_pixels)
    clicks = sizing.expected_clicks(density * pixels, whole=pixels == image_pixels)
    per_task = max(1, int(min(price.fee_clicks / clicks, image_pixels / pixels / 2)))

    if campaign.allowance:
        allowance = campaign.allowance
    elif strategy.paper:
        seed_pixels = _seed_images(settings, pool) * image_pixels
        allowance = Budget(
            Decimal(sizing.paper_round_pixels(seed_pixels, labelled.pixels)), "pixels"
        )
    else:
        # In pixels, at the real price so far, so that no model's predictions size the round.
        wanted = sizing.round_clicks(len(pool), labelled.clicks)
        allowance = Budget(Decimal(max(1, round(wanted / clicks)) * round(pixels)), "pixels")

    scoring = None
    if strategy.measure and labelled:
        seed = round_seed(settings, campaign.round)
        scoring = Scoring(measure=strategy.measure, region_size=side, seed=seed)
    limits = _limits(campaign, allowance, ranked=False)
    return Plan(
        scoring=scoring,
        region_size=side,
        allowance=allowance,
        regions=spending.regions_within(limits, price, per_task, clicks, pixels),
        regions_per_task=per_task,
        vertex_density=density,
        fusion=strategy.fusion,
        alpha=settings.selection.alpha,
    )


def next_tasks(
    settings: Settings, campaign: Campaign, plan: Plan, candidates: Find, embed: Embed
) -> list[PlannedTask]:
    """The round's tasks, best first; none means that the pool is exhausted.

    Their expected price stays within the allowance and what is left, except that the best one is
    always offered, and that the paper's seed is a number of images, whatever the allowance.
    """
    strategy = strategy_of(settings.selection)
    rng = np.random.default_rng(round_seed(settings, campaign.round))
    limits = _limits(campaign, plan.allowance, ranked=bool(plan.scoring))
    offers: Iterable[PlannedTask]
    if plan.scoring:
        offers = _singly(_ranked(settings, campaign, plan, limits, candidates, embed))
    elif strategy.paper:
        seed = islice(_drawn(campaign, plan, rng), _seed_images(settings, campaign.pool))
        offers, limits = _singly(_guessed(plan, seed)), limits[1:]
    elif strategy.unit in ("checkerboard", "random-blocks"):
        offers = _blocks(settings, campaign, plan, rng)
    elif strategy.diverse:
        offers = _singly(_cold_start(campaign, plan, rng, embed))
    else:
        offers = _singly(_guessed(plan, _drawn(campaign, plan, rng)))
    return spending.affordable(offers, limits, settings.price)


def _region_size(
    settings: Settings, campaign: Campaign, sample: Sequence[PoolImage], density: float
) -> int:
    selection, strategy = settings.selection, strategy_of(settings.selection)
    if strategy.unit != "regions" or (strategy.paper and not campaign.labelled):
        return sizing.WHOLE_IMAGES
    if selection.region_size != "auto":
        return min(selection.region_size, sizing.WHOLE_IMAGES)
    image_pixels = sizing.typical_pixels(sample)
    if strategy.paper:
        return sizing.paper_side(image_pixels)
    side = sizing.side_for(density, image_pixels, settings.price.fee_clicks)
    return sizing.side_with_room(side, sample, campaign.bought)


def _seed_images(settings: Settings, pool: Sequence[PoolImage]) -> int:
    return settings.selection.seed_images or sizing.paper_seed_images(len(pool))


def _limits(campaign: Campaign, allowance: Budget, ranked: bool) -> list[Limit]:
    """Only a model's predictions are corrected: other prices follow the real ones already."""
    scale = spending.click_scale(campaign.predicted_and_real) if ranked else 1
    return [Limit(allowance, scale), *([Limit(campaign.left)] if campaign.left else [])]


def _wanted(plan: Plan) -> int:
    """How many candidates diversity chooses among."""
    return plan.regions + min((_CANDIDATES_PER_PICK - 1) * plan.regions, _MOST_SPARE_CANDIDATES)


def _ranked(
    settings: Settings,
    campaign: Campaign,
    plan: Plan,
    limits: Sequence[Limit],
    find: Find,
    embed: Embed,
) -> Iterator[Candidate]:
    """The selector's candidates, in the order in which to buy them."""
    strategy, price = strategy_of(settings.selection), settings.price
    query = plan.query(settings, _wanted(plan) if strategy.diverse else plan.regions)
    found = find(query)
    # The best regions may be far cheaper than those bought so far.
    if len(found) == query.count:
        clicks = sum(candidate.clicks for candidate in found) / len(found)
        pixels = sum(candidate.region.pixels for candidate in found) / len(found)
        regions = spending.regions_within(limits, price, plan.regions_per_task, clicks, pixels)
        if regions > plan.regions * (1.5 if strategy.diverse else 1):
            plan = plan.model_copy(update={"regions": regions})
            query = replace(query, count=_wanted(plan) if strategy.diverse else 2 * regions)
            found = find(query)
    if plan.regions_per_task > 1:
        best_images = [*dict.fromkeys(candidate.image_id for candidate in found)]
        found = find(replace(query, images=tuple(best_images[: plan.tasks])))
    if not (strategy.diverse and found):
        return iter(found)
    # Doubt is redundant across a cheap, uniform region, so a low price earns less than in full.
    discount = _PRICE_DISCOUNT if query.fusion == "value-per-click" else 0
    merits = [each.score * max(each.clicks, 1) ** discount for each in found]
    return _diversified(campaign, plan, found, merits, embed)


def _diversified(
    campaign: Campaign,
    plan: Plan,
    found: Sequence[Candidate],
    merits: Sequence[float],
    embed: Embed,
) -> Iterator[Candidate]:
    images = draws.by_id(campaign.pool, {candidate.image_id for candidate in found})
    places = [(images[candidate.image_id], candidate.region) for candidate in found]
    past = draws.bought_sample(campaign.pool, campaign.bought, _PAST_REGIONS)
    embeddings = embed(places + past)
    order = diverse_order(merits, embeddings[: len(found)], embeddings[len(found) :], plan.regions)
    return (found[index] for index in order)


def _drawn(
    campaign: Campaign, plan: Plan, rng: np.random.Generator, spare: int = 1
) -> Iterator[Place]:
    images = draws.shuffled(campaign.pool, rng)
    return draws.random_regions(
        images, plan.region_size, campaign.bought, rng, spare * plan.regions_per_task
    )


def _cold_start(
    campaign: Campaign, plan: Plan, rng: np.random.Generator, embed: Embed
) -> Iterator[Candidate]:
    """Random regions that together look like the pool, and beyond a limit plain random ones."""
    if plan.regions_per_task == 1:
        places = [*islice(_drawn(campaign, plan, rng), _wanted(plan))]
    else:
        drawn = _drawn(campaign, plan, rng, _CANDIDATES_PER_PICK)
        by_image = islice(groupby(drawn, lambda place: place[0]), plan.tasks)
        places = [place for _, together in by_image for place in together]
    sample = places[:_MOST_COLD_CANDIDATES]
    order = [*islice(covering_order(embed(sample)), _MOST_COLD_PICKS)] if sample else []
    order += sorted({*range(len(places))} - {*order})
    return _guessed(plan, (places[index] for index in order))


def _blocks(
    settings: Settings, campaign: Campaign, plan: Plan, rng: np.random.Generator
) -> Iterator[PlannedTask]:
    """An image's blocks depend on the image alone, so no later round adds to its share."""
    selection = settings.selection
    for image in draws.shuffled(campaign.pool, rng):
        blocks = draws.blocks(
            image.size_hw,
            selection.grid,
            selection.block_share,
            np.random.default_rng([settings.seed, int(image.sha256[:16], 16)]),
            checkerboard=selection.strategy == "checkerboard",
        )
        free = draws.unbought(blocks, campaign.bought.get(image.id, ()))
        if candidates := tuple(_guessed(plan, ((image, block) for block in free))):
            yield PlannedTask(image.id, candidates)


def _guessed(plan: Plan, places: Iterable[Place]) -> Iterator[Candidate]:
    for image, region in places:
        vertices, whole = plan.vertex_density * region.pixels, region.size_hw == image.size_hw
        yield Candidate(image.id, region, 0, 0, sizing.expected_clicks(vertices, whole=whole))


def _singly(candidates: Iterable[Candidate]) -> Iterator[PlannedTask]:
    return (PlannedTask(candidate.image_id, (candidate,)) for candidate in candidates)
