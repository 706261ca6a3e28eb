"""What is asked of a scorer, and how it spends its machine."""

from typing import Annotated, Literal

from pydantic import Field

from cereals_common.settings.section import Section

Measure = Literal["class-weighted", "entropy", "vote-entropy"]


class Scoring(Section):
    """One round's request; with the model and `ScoringSettings`, it fixes every map."""

    measure: str = "class-weighted"
    """A built-in measure, or the `package.module:name` of a strategy that has its own."""
    region_size: int = Field(gt=0)
    """The side of the regions that will be selected, in pixels."""
    seed: int = 0
    """Seeds the dropout passes of vote entropy."""
    priorities: tuple[float, ...] = ()
    """By class id, how much its uncertainty counts; empty if all count once."""


class ScoringSettings(Section):
    """How images become maps."""

    passes: int = Field(10, ge=2, le=255)
    """Dropout passes for vote entropy. The encoder runs once, whatever the number."""
    batch_megapixels: float = Field(17, gt=0)
    """The most pixels in a batch on a GPU. A batch that runs out of memory is halved."""
    decode_threads: int | None = Field(None, ge=1)
    """Threads that fetch and decode images; by default, one for each core, and at least four."""
    gpu_jpeg: bool | Annotated[float, Field(ge=0, le=1)] = False
    """Whether the GPU decodes JPEGs, or the share of them that it does. It pays on one with
    decoding engines, such as an A100 or H100, when the cores cannot keep up. Its pixels differ
    slightly, and so may the regions picked."""
