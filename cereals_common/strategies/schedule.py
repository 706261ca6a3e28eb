"""How large each round's regions are, and how much it aims to spend."""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice

import numpy as np

from cereals_common.records import PoolImage
from cereals_common.round import CampaignState, Plan
from cereals_common.selection import draws, sizing, spending
from cereals_common.selection.spending import Limit
from cereals_common.settings.money import Budget

_SAMPLED_IMAGES = 256
_LAST_ROUND = 10


def steady_round(state: CampaignState, clicks_left: float) -> float:
    """The clicks of this round if rounds are to grow steadily and spend the total by the ninth.

    The tenth aims at whatever that left.
    """
    so_far = state.labelled.clicks + len(state.answers)
    if not so_far or state.round > _LAST_ROUND:
        return 0
    return so_far * (math.pow(1 + clicks_left / so_far, 1 / max(1, _LAST_ROUND - state.round)) - 1)


class Schedule:
    """Regions that suit the detail of the labels so far, in rounds that grow with them."""

    own_settings: tuple[str, ...] = ("region_size",)
    """The names under `selection` that it reads."""

    def size_round(self, state: CampaignState) -> Plan:
        """A plan with the region size and the allowance, and no scoring yet."""
        labelled, price = state.labelled, state.settings.price
        sample = [*islice(draws.shuffled(state.pool, np.random.default_rng(0)), _SAMPLED_IMAGES)]
        image_pixels = sizing.typical_pixels(sample)
        drawn = labelled.pixels - labelled.corrected_pixels
        density = sizing.vertex_density(labelled.vertices, drawn, image_pixels)
        side = self.region_size(state, sample, density)
        pixels = min(side**2, image_pixels)
        clicks = sizing.expected_clicks(density * pixels, whole=pixels == image_pixels)
        per_task = max(1, int(min(price.fee_clicks / clicks, image_pixels / pixels / 2)))
        allowance = state.settings.budget.round or self._allowance(
            state, image_pixels, clicks, pixels
        )
        limits = [Limit(each) for each in (allowance, state.left) if each]
        return Plan(
            scoring=None,
            region_size=side,
            allowance=allowance,
            regions=spending.regions_within(limits, price, per_task, clicks, pixels),
            regions_per_task=per_task,
            vertex_density=density,
        )

    def region_size(self, state: CampaignState, sample: Sequence[PoolImage], density: float) -> int:
        """The side of the round's regions, given a sample of the pool and its vertices a pixel."""
        if (size := state.settings.selection.region_size) != "auto":
            return min(size, sizing.WHOLE_IMAGES)
        fee_clicks = state.settings.price.fee_clicks
        side = sizing.side_for(density, sizing.typical_pixels(sample), fee_clicks)
        return sizing.side_with_room(side, sample, state.bought)

    def _allowance(
        self, state: CampaignState, image_pixels: float, clicks: float, pixels: float
    ) -> Budget:
        """What to spend without `budget.round`: the usual pixels, or more to use the total up."""
        # In pixels, at the real price so far, so that no model's predictions size the round.
        usual = self.round_pixels(state, image_pixels, clicks, pixels)
        if left := state.left:
            each = state.settings.price.cost(left.unit, clicks, round(pixels))
            regions = steady_round(state, clicks * float(left.amount / each)) / clicks
            if regions * pixels > usual:
                return replace(left, amount=each * math.ceil(regions))
        return Budget(Decimal(usual), "pixels")

    def round_pixels(
        self, state: CampaignState, image_pixels: float, clicks: float, pixels: float
    ) -> int:
        """The pixels to buy without `budget.round`, in regions of these clicks and pixels."""
        so_far = state.labelled.clicks + len(state.answers)
        wanted = sizing.round_clicks(sizing.frame_count(state.pool), so_far)
        return max(1, round(wanted / clicks)) * round(pixels)

    def limits(self, state: CampaignState, plan: Plan) -> list[Limit]:
        """The allowance and what is left in all, corrected for the last model's mispricing."""
        scale = spending.click_scale(state.predicted_and_real) if plan.scoring else 1
        return [Limit(plan.allowance, scale), *([Limit(state.left, scale)] if state.left else [])]


class WholeImages(Schedule):
    """The same rounds, of whole images."""

    own_settings: tuple[str, ...] = ()

    def region_size(self, state: CampaignState, sample: Sequence[PoolImage], density: float) -> int:
        return sizing.WHOLE_IMAGES
