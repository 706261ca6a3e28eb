"""Settings for running round after round with nobody watching."""

import re

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from cereals_common.settings.section import Section

QUESTION_SHARE = 0.2
"""The share of a project's questions that measure its models, rather than train them."""


class RoundSettings(Section):
    """When a round starts and what it scores."""

    returned_share: float = Field(default=0.8, gt=0, le=1)
    """The next round starts when this share of the last one's tasks has come back."""
    start_early: bool = True
    """Or, from half of them on, when vendors would otherwise finish before the next round is ready.
    A `returned_share` of 1 always waits for all."""
    deadline_hours: PositiveFloat = 24
    """Or after this long, whatever has come back."""
    stale_rounds: PositiveInt = 2
    """A task that nobody holds is withdrawn once this many later rounds are published."""
    approval: bool = False
    """Hold each round's tasks until `cereals approve`."""
    max_scored: PositiveInt = 1_000_000
    """The most images scored in a round; later rounds go on through the rest of the pool."""
    rescan_minutes: PositiveFloat = 10
    """How often the sources are searched for new images, for each 100,000 files in them."""


class ValidationSettings(Section):
    """The labels on which models are measured."""

    images: NonNegativeInt | None = None
    """Random images to buy labels on, unless some are imported. Unset: 5%, from 2 to 100; with
    questions 15%, up to 300."""
    group: str = "auto"
    """What is held out with a validation image, besides its near-duplicates: its `folder`, `none`,
    or the images whose paths give the same match for a regular expression, such as `clip_\\d+`.
    `auto` takes folders where that leaves most of the pool."""
    max_drop: float = Field(default=0.05, ge=0, le=1)
    """A model is not promoted if, on the same labels, its mIoU is this much below the current
    one's, and as much again for each time that the labels have doubled since."""

    def image_count(self, pool_size: int, by_questions: bool) -> int:
        """How many images to hold out of a pool. Points are spread thinly, so they want more."""
        share, most = (0.15, 300) if by_questions else (0.05, 100)
        return min(max(round(share * pool_size), 2), most) if self.images is None else self.images

    @field_validator("group")
    @classmethod
    def _compiles(cls, group: str) -> str:
        try:
            re.compile(group)
        except re.error as error:
            raise ValueError(f"{group!r} is not a regular expression: {error}") from None
        return group


class RetentionSettings(Section):
    """How much is kept of what can be recomputed."""

    rounds: PositiveInt = 3
    """The latest rounds whose maps and models are kept. The current model always is."""
