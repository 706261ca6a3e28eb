"""How the segmenter is trained."""

from pydantic import Field

from cereals_common.section import Section


class TrainingSettings(Section):
    """Training, which starts afresh in each round."""

    steps: int | None = Field(None, ge=1)
    """Steps in each fit; by default they grow with the labels."""
    self_training: bool = True
    """Whether a frozen model is fitted again with its own predictions on a sample of the pool."""
    pool_images: int = Field(512, ge=1)
    """The size of that sample, which also gives each class's share of the pool."""
    batch_cells: int = Field(2048, ge=16)
    """Cells in a step of the head."""
    cells_mb: float = Field(1000, gt=0)
    """Memory for labelled cells, at about 1 kB each; where more are labelled, they are sampled."""
    batch_crops: int = Field(8, ge=2)
    """Crops in a step of a whole network, for each worker."""
    crop_size: int = Field(320, ge=32)
    """The side of those crops, in pixels after any reduction."""
    learning_rate: float | None = Field(None, gt=0)
    """A whole network's peak learning rate; by default, its architecture's own."""
    checkpoint_steps: int = Field(1000, ge=1)
    """Steps between checkpoints."""
