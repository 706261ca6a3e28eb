"""How the segmenter is trained."""

from pydantic import Field

from cereals_common.settings.section import Section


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
    memory_mb: float = Field(1000, gt=0)
    """Memory for labelled data. A frozen model's cells take about 1 kB each, and are sampled
    beyond it; gathering them briefly takes twice as much. A whole network reads the
    remaining images again as it needs them."""
    batch_crops: int = Field(8, ge=2)
    """Crops in a step of a whole network, for each worker."""
    crop_size: int = Field(320, ge=32)
    """The side of those crops, in pixels after any reduction."""
    flip: bool = True
    """Whether crops are mirrored at random. Turn it off if left and right are different classes."""
    learning_rate: float | None = Field(None, gt=0)
    """A whole network's peak learning rate; by default, its architecture's own."""
    checkpoint_steps: int = Field(1000, ge=1)
    """Steps between checkpoints."""
    cache_gb: float = Field(10, ge=0)
    """The most disk space that a frozen encoder's cached features take. They also leave as much
    of the disk free as they take."""
