"""Block Annotation (Lin, Upchurch and Bala, 2019): a share of the blocks of each image."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.records import PlannedTask, PoolImage
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import draws
from cereals_common.settings import Settings
from cereals_common.strategies.base import Strategy, unscored
from cereals_common.strategies.schedule import WholeImages


@dataclass(frozen=True)
class Blocks:
    """Offers each image's free blocks as one task, the images in random order."""

    checkerboard: bool

    def __call__(self, state: CampaignState, plan: Plan, _: Selector) -> Iterator[PlannedTask]:
        for image in draws.shuffled(state.pool, np.random.default_rng(state.seed)):
            free = draws.unbought(self.of(image, state.settings), state.bought.get(image.id, ()))
            if candidates := tuple(unscored(plan, (image, block)) for block in free):
                yield PlannedTask(image.id, candidates)

    def of(self, image: PoolImage, settings: Settings) -> list[Region]:
        """The blocks to buy of an image, which are the same in every round."""
        rng = np.random.default_rng([settings.seed, int(image.sha256[:16], 16)])
        grid, share = settings.selection.grid, settings.selection.block_share
        return draws.blocks(image.size_hw, grid, share, rng, checkerboard=self.checkerboard)


CHECKERBOARD, RANDOM_BLOCKS = (
    Strategy(schedule=WholeImages(), cold_start=Blocks(even), own_settings=("grid", "block_share"))
    for even in (True, False)
)
