"""How the gaps between people's labels are filled."""

from typing import Literal

from pydantic import Field

from cereals_common.settings.section import Section


class InpaintingSettings(Section):
    """`cereals inpaint`. The encoder and the training are those of `model` and `training`."""

    architecture: Literal["frozen", "deeplabv3+", "mobilenetv2"] = "frozen"
    """`frozen` gives hints to light heads on frozen features. The others take them as input
    channels, as in the paper, and want a GPU."""
    dropout: float = Field(0.2, gt=0, lt=1)
    """The share of units dropped in training and in each pass."""
    passes: int | None = Field(None, ge=2, le=1000)
    """Dropout passes that are averaged; by default 16 for `frozen`, and otherwise 100."""
    hidden_share: float = Field(0.15, gt=0, le=0.5)
    """The share of dense labels that is hidden from the model, to calibrate agreement on."""
    agreement: float = Field(0.98, gt=0, lt=1)
    """The least share of the kept labels that should match what people would draw."""
    threshold: float | None = Field(None, ge=0, le=1)
    """In place of `agreement`: keep labels up to this fraction of the highest uncertainty."""
    publish_above: float = Field(0.25, ge=0, lt=1)
    """`--publish` offers a block of `selection.grid` when more of it than this stays uncertain."""
