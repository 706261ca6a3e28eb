"""The recipe of Block Annotation's networks."""

from typing import Literal

from pydantic import Field

from cereals_common.section import Section


class DeepLabSettings(Section):
    """How `deeplabv3+` and `mobilenetv2` are trained and run; the defaults are the paper's."""

    training_stride: Literal[8, 16, 32] = 16
    """The encoder's output stride in training."""
    evaluation_stride: Literal[8, 16, 32] = 8
    """Its output stride at all other times. Halving it takes about three times as long."""
    frozen_norms: bool = True
    """Whether a pretrained encoder's batch norm is left as published, as small batches need."""
    decay_power: float = Field(0.9, ge=0, le=10)
    """The power of the learning rate's polynomial decay."""
    ignore_above: float = Field(0.95, gt=0.5, le=1)
    """No loss where the predicted class is more probable than this."""
