"""Settings of what is bought each round, and of when to stop."""

import re
from typing import Annotated, Literal, get_args

from pydantic import Field, field_validator

from cereals_common.settings.scoring import Measure
from cereals_common.settings.section import Section

StrategyName = Literal[
    "value-per-click",
    "questions",
    "value-per-second",
    "cereals",
    "entropy",
    "vote-entropy",
    "entropy-images",
    "random-regions",
    "random-images",
    "checkerboard",
    "random-blocks",
]
Fusion = Literal["g1", "g2", "g3", "value-per-click", "information"]
BlockCount = Annotated[int, Field(ge=1, le=100)]


class SelectionSettings(Section):
    """Which regions are bought."""

    strategy: str = "value-per-click"
    """A name from the page on strategies, or your own as `package.module:name`. The default buys
    the most information per click; `value-per-second` asks one-key questions first, and `cereals`
    is the paper's rule."""

    region_size: Annotated[int, Field(ge=8)] | Literal["auto"] = "auto"
    """A region's side in pixels. `auto` follows the labels so far, up to whole images."""

    measure: Measure | None = None
    """The information measure, in place of the strategy's own."""

    fusion: Fusion | None = None
    """How information and cost make one score, in place of the strategy's own."""

    alpha: float = Field(default=0.5, ge=0, le=1)
    """The weight of information in fusion g3."""

    scored_share: float | None = Field(default=None, gt=0, le=1)
    """The share of the pool that gets maps in a round of `value-per-click` or `value-per-second`;
    the index says which images. Unset: about 4%, or all of a pool that fits `training.cache_gb`."""

    seed_images: int | None = Field(default=None, ge=1)
    """Whole random images that the paper's strategies start from. Unset: 1.7%, at most 50."""

    grid: tuple[BlockCount, BlockCount] = (10, 10)
    """Rows and columns of blocks, for `checkerboard` and `random-blocks`."""

    block_share: float = Field(default=0.5, gt=0, le=1)
    """The share of each image's blocks that those two buy."""

    @field_validator("strategy")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if name not in get_args(StrategyName) and not re.fullmatch(r"[\w.]+:[\w.]+", name):
            raise ValueError(
                f"choose from {', '.join(get_args(StrategyName))}, or package.module:name"
            )
        return name


class StopSettings(Section):
    """When rounds end, besides a spent budget and an empty pool."""

    target_miou: float | None = Field(default=None, gt=0, le=1)
    """Stop when the validation mIoU, from 0 to 1, reaches this."""

    plateau_rounds: int | None = Field(default=None, ge=1)
    """Stop when this many rounds in a row have not raised the best mIoU by `plateau_gain`."""

    plateau_gain: float = Field(default=0.005, ge=0, le=1)
    """The rise in mIoU that counts as progress."""
