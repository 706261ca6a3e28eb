"""CEREALS (Mackowiak et al., 2018) and its baselines, which start from whole random images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from cereals_common.records import PlannedTask, PoolImage
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import sizing
from cereals_common.selection.spending import Limit
from cereals_common.strategies.base import Strategy, random_start
from cereals_common.strategies.schedule import Schedule, WholeImages


class PaperSchedule(Schedule):
    """The paper's region size and rounds, in proportion to the images and the pool."""

    def region_size(self, state: CampaignState, sample: Sequence[PoolImage], density: float) -> int:
        if not state.labelled:
            return sizing.WHOLE_IMAGES
        if state.settings.selection.region_size == "auto":
            return sizing.paper_side(sizing.typical_pixels(sample))
        return super().region_size(state, sample, density)

    def round_pixels(
        self, state: CampaignState, image_pixels: float, clicks: float, pixels: float
    ) -> int:
        return sizing.paper_round_pixels(_seed_images(state) * image_pixels, state.labelled.pixels)

    def limits(self, state: CampaignState, plan: Plan) -> list[Limit]:
        """The usual limits, except that the allowance does not bind the seed set."""
        limits = super().limits(state, plan)
        return limits if plan.scoring else limits[1:]


class _PaperImages(WholeImages, PaperSchedule):
    """The paper's rounds, of whole images."""


def seed_set(state: CampaignState, plan: Plan, selector: Selector) -> Iterator[PlannedTask]:
    """Offer the few whole random images that the paper starts from."""
    return islice(random_start(state, plan, selector), _seed_images(state))


def _seed_images(state: CampaignState) -> int:
    return state.settings.selection.seed_images or sizing.paper_seed_images(len(state.pool))


CEREALS = Strategy(
    measure="entropy",
    fusion="g2",
    schedule=PaperSchedule(),
    cold_start=seed_set,
    own_settings=("seed_images",),
)
ENTROPY = replace(CEREALS, fusion="information")
VOTE_ENTROPY = replace(ENTROPY, measure="vote-entropy")
ENTROPY_IMAGES = replace(ENTROPY, schedule=_PaperImages())
