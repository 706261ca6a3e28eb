"""Which segmenter to train."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from cereals_common.settings.section import Section

if TYPE_CHECKING:
    from cereals_common.records import PoolImage

SMALL_IMAGE = 2**19
"""Images of up to this many pixels are enlarged for the encoder, and get finer cells."""


def default_scale(images: Sequence["PoolImage"]) -> float:
    """The factor to resize images by: 1.5 if most are small, so objects span a token, or 1."""
    return 1.5 if median(image.height * image.width for image in images) <= SMALL_IMAGE else 1.0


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


class ModelSettings(Section):
    """The segmenter."""

    architecture: Literal[
        "frozen", "fine-tuned", "fcn8s", "deeplabv3+", "mobilenetv2", "custom"
    ] = "frozen"
    """`frozen` trains a light head on a timm encoder, in seconds. `fine-tuned` then trains the
    encoder too, `fcn8s` is the CEREALS paper's network, `deeplabv3+` and `mobilenetv2` are Block
    Annotation's, and `custom` is your own; these want a GPU."""
    encoder: str = "vit_small_patch14_dinov2.lvd142m"
    """The timm model that recognises things. Left at this default, `deeplabv3+` takes ResNet-50
    and `mobilenetv2` MobileNetV2."""
    detail_encoder: str | None = "resnet18.a1_in1k"
    """The timm model whose first stages place the edges; null for none."""
    pretrained: bool = True
    """Whether encoders start from published weights, which are downloaded once."""
    weights: Path | None = None
    """A folder that holds `<timm name>.safetensors` for each encoder, to use with no download."""
    scale: float | None = Field(None, ge=0.05, le=4)
    """Resizes images for the encoder; time goes with its square. By default 1.5 for a timm encoder
    on images of up to half a megapixel, and otherwise 1."""
    tile_size: int = Field(512, ge=32, le=4096)
    """The longest side that a timm encoder sees at once, in pixels after any reduction."""
    head_width: int = Field(256, ge=8, le=4096)
    """Hidden units in each layer of the head."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """The share of hidden units dropped in training and in vote entropy's passes."""
    width_multiplier: float = Field(0.25, gt=0, le=1)
    """The share of VGG-16's channels that `fcn8s` has."""
    deeplab: DeepLabSettings = Field(default_factory=DeepLabSettings)
    """The recipe of `deeplabv3+` and `mobilenetv2`."""
    factory: str | None = Field(None, pattern=r"^[\w.]+:[\w.]+$")
    """For `custom`: `package.module:function`, which takes the number of classes and returns a
    `torch.nn.Module` from ImageNet-normalised images to logits."""

    @model_validator(mode="after")
    def _custom_goes_with_a_factory(self) -> Self:
        if (self.architecture == "custom") != (self.factory is not None):
            raise ValueError("architecture 'custom' and factory go together: set both or neither")
        return self
