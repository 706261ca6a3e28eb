"""Settings for reading images and labels."""

from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeInt, field_validator

from cereals_common.settings.section import Section


def normal_colour(text: str) -> str:
    """Turn `3C1098`, `#3c1098` or `60, 16, 152` into `#3c1098`."""
    try:
        rgb = bytes(map(int, text.split(","))) if "," in text else bytes.fromhex(text.lstrip("#"))
    except ValueError:
        rgb = b""
    if len(rgb) != 3:
        raise ValueError(f'{text!r} is not a colour; write "#3c1098" or "60,16,152", in quotes')
    return f"#{rgb.hex()}"


class ImageSettings(Section):
    """How image files become 8-bit RGB."""

    max_pixels: int = Field(default=150_000_000, gt=0)
    """A larger image or mask is refused from its header, before it is decoded."""
    bands: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None
    """Which bands of a multi-band TIFF are red, green and blue, counted from 0."""
    value_range: tuple[float, float] | None = None
    """The values that become black and white in 16-bit and floating-point images, such as
    `[0, 4095]` for a 12-bit camera. Unset, 16-bit images span 0 to 65535 on a square-root curve,
    and floats are set aside."""

    @field_validator("value_range")
    @classmethod
    def _rises(cls, given: tuple[float, float] | None) -> tuple[float, float] | None:
        if given and not given[0] < given[1]:
            raise ValueError("the range must rise, from black to white")
        return given


class VideoSettings(Section):
    """How video files become images."""

    fps: float = Field(default=1, ge=0, le=1000)
    """The frames taken from each second of a clip; 0 passes videos over. `ingest --fps` overrules
    it for one source."""


class LabelSettings(Section):
    """How label files map to the project's classes."""

    format: str | None = None
    """The format of the labels that are imported or replayed, where their files leave doubt."""
    pattern: str = ""
    """Which files of a folder are labels, such as `masks/{stem}_gt.png` or `{class}/{stem}.png`.
    Unset, it is worked out from their names and pixels."""
    image_pattern: str = ""
    """Which files of a folder are images, such as `photos/{stem}.jpg`. Unset, all that do not look
    like masks."""
    background: str | None = None
    """The class of the pixels that an object format leaves undrawn. Unset, it is the class called
    `background` or `_background_`; without one they stay unlabelled."""
    colours: dict[Annotated[str, AfterValidator(normal_colour)], str | None] = Field(default={})
    """The class of each colour in colour masks, such as `"#3c1098": building`; `null` is no label.
    These add to the colours in the classes file."""
    values: dict[NonNegativeInt, str | None] = Field(default={})
    """The class of each value in masks that do not hold class ids, such as `255: road`; `null` is
    no label."""
    names: dict[str, str | None] = Field(default={})
    """The project's class for a name that label files use, such as `automobile: car`; `null` is no
    label."""
