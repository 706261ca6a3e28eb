"""What every model offers to training, scoring and users."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import torch
from numpy.typing import NDArray
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.models.devices import autocast, seeded, send
from cereals_common.models.tiles import box_of, cut, grid_size
from cereals_common.settings.model import ModelSettings

Features = tuple[Tensor, ...]
"""Maps (B, C, h, w), each of which spans the whole image evenly."""

_THUMBNAIL_PIXELS, _CPU_BATCH_PIXELS = 128 * 128, 256 * 256


@dataclass(frozen=True)
class CellPredictions:
    """Predictions on a grid that spans the image evenly, in float32."""

    logits: Tensor
    """(B, K, h, w)."""
    clicks: Tensor
    """(B, h, w): the vertices expected in each cell."""


@dataclass(frozen=True)
class Hyperparameters:
    """How an architecture trains as a whole network."""

    learning_rate: float
    weight_decay: float = 0.01
    jaccard: bool = True
    """Whether soft Jaccard is added to the cross-entropy."""
    decay_power: float = 1.0
    """Of the learning rate's polynomial decay; 0 keeps it constant."""
    frozen_norms: bool = False
    """Whether batch norm keeps its published statistics."""
    epochs: int = 40
    patience: int | None = None
    """Epochs without a gain in validation mIoU after which the best weights are kept."""


class Normalise(nn.Module):
    """Resizes pixels of 0 to 255, and normalises them as an encoder's training images were."""

    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        std: Sequence[float] = IMAGENET_DEFAULT_STD,
    ) -> None:
        super().__init__()
        spread = torch.tensor(std).view(-1, 1, 1)
        self.register_buffer("gain", 1 / (255 * spread))
        self.register_buffer("offset", -torch.tensor(mean).view(-1, 1, 1) / spread)

    def forward(self, pixels: Tensor, size_hw: tuple[int, int]) -> Tensor:
        images = pixels.to(torch.float32, memory_format=torch.channels_last)
        if images.shape[2:] != size_hw:
            shrinks = images.shape[2] > 2 * size_hw[0]  # up to there, no pixel is passed over
            images = functional.interpolate(images, size_hw, mode="bilinear", antialias=shrinks)
        return torch.addcmul(self.offset, images, self.gain)


class CostHead(nn.Module):
    """Predicts the log of the vertices per pixel, from hidden features and class probabilities."""

    def __init__(self, hidden: int, classes: int, width: int = 32) -> None:
        super().__init__()
        self.from_hidden = nn.Linear(hidden, width)
        self.from_classes = nn.Linear(classes, width, bias=False)
        self.from_doubt = nn.Parameter(torch.randn(width))
        self.out = nn.Linear(width, 1)
        nn.init.zeros_(self.out.weight)
        nn.init.constant_(self.out.bias, -5.0)  # about one vertex in 150 pixels

    def forward(self, hidden: Tensor, logits: Tensor) -> Tensor:
        """The log density of vertices at each cell; both inputs have their channels last."""
        probabilities = logits.float().softmax(-1)
        gini = 1 - probabilities.square().sum(-1, keepdim=True)
        mixed = self.from_hidden(hidden) + self.from_classes(probabilities)
        mixed = mixed.addcmul(gini.to(mixed.dtype), self.from_doubt.to(mixed.dtype)).relu()
        density = functional.linear(mixed, self.out.weight).float() + self.out.bias
        return density.squeeze(-1).clamp(max=0)


class Segmenter(nn.Module, ABC):
    """A network with a cost head; an architecture adds `encode`, `classify` and `recipe`.

    Every method picks its own precision. Callers turn gradients off.
    """

    recipe: Hyperparameters
    stride = 4
    """The side of its finest cells, in pixels after any reduction."""
    class_shares: Tensor
    """(K,): each class's predicted share of the pool."""
    positions_in_image = False
    """Whether `place` tells each tile where it lies. If not, each is taken for a whole image."""

    def __init__(self, settings: ModelSettings, classes: Sequence[str], hidden: int) -> None:
        super().__init__()
        self.settings = settings
        self.scale = settings.scale or 1.0
        self.classes = tuple(classes)
        self.cost = CostHead(hidden, len(classes))
        self.register_buffer("class_shares", torch.full((len(classes),), 1 / len(classes)))

    @abstractmethod
    def encode(self, pixels: Tensor) -> Features:
        """Run the encoder, the costly part, on uint8 RGB pixels (B, 3, H, W) of any size."""

    @abstractmethod
    def classify(self, features: Features, grid_hw: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Logits (B, K, h, w) and the cost head's hidden features (B, C, h, w), under autocast."""

    def encode_tile(self, pixels: Tensor) -> Features:
        """`encode` for pixels that are known to fit in one tile."""
        return self.encode(pixels)

    def place(self, features: Features, boxes: Tensor) -> Features:
        """Tell encoded windows where they lie in their images; each of (B, 4) is a `box_of`."""
        return features

    def place_window(
        self, features: Features, window: Region, size_hw: tuple[int, int]
    ) -> Features:
        """`place` for one window of images of this size."""
        return self.place(features, send(np.array([box_of(window, size_hw)], "f4"), self.device))

    def forward(self, pixels: Tensor) -> Tensor:
        """Class logits, float32 (B, K, H, W), for RGB pixels (B, 3, H, W) from 0 to 255."""
        if pixels.ndim != 4 or pixels.shape[1] != 3:
            raise BadInputError(
                f"expected RGB pixels (batch, 3, height, width), not {tuple(pixels.shape)}"
            )
        count, _, height, width = pixels.shape
        logits = torch.empty(count, len(self.classes), height, width, device=pixels.device)
        for tile in cut((height, width), self.tile_side):
            features = self.encode(pixels[:, :, *tile.slices])
            features = self.place_window(features, tile, (height, width))
            logits[:, :, *tile.slices] = self._pixel_logits(features, tile.size_hw)
        return logits

    @property
    def frozen(self) -> bool:
        """Whether the encoder is never trained, so that its features are worth caching."""
        return self.settings.architecture == "frozen"

    @property
    def device(self) -> torch.device:
        return self.class_shares.device

    @property
    def cell(self) -> int:
        """The side in pixels of the cells that it is trained on and predicts from."""
        return round(self.stride / min(self.scale, 1))

    @property
    def tile_side(self) -> int:
        """The longest side in pixels of the pieces that images are encoded in."""
        return round(2048 / self.scale)

    def cpu_batch(self, size_hw: tuple[int, int]) -> int:
        """How many images of this size a CPU should encode at once: one, unless thumbnails."""
        pixels = prod(size_hw) * self.scale**2
        return int(_CPU_BATCH_PIXELS / pixels) if self.frozen and pixels <= _THUMBNAIL_PIXELS else 1

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """The parameters that a whole-network fit trains, in groups with learning-rate factors."""
        return [([p for name, p in self.named_parameters() if not name.startswith("cost.")], 1.0)]

    def logits(self, features: Features, grid_hw: tuple[int, int]) -> Tensor:
        """Class logits on a grid of this size, float32 (B, K, h, w)."""
        with autocast(self.device):
            return self.classify(features, grid_hw)[0].float()

    def decode(self, features: Features, size_hw: tuple[int, int], cell: int) -> CellPredictions:
        """Predict class logits and clicks for an image's cells, of at most `cell` pixels square."""
        grid_hw = grid_size(size_hw, cell)
        with autocast(self.device):
            logits, hidden = self.classify(features, grid_hw)
            density = self.cost(hidden.movedim(1, -1), logits.movedim(1, -1))
        return CellPredictions(logits.float(), density.exp() * (prod(size_hw) / prod(grid_hw)))

    def sample(
        self,
        features: Features,
        size_hw: tuple[int, int],
        cell: int,
        passes: int,
        generator: torch.Generator,
    ) -> Iterator[Tensor]:
        """Yield the logits (B, K, h, w) of MC-dropout passes, one at a time."""
        layers = self._dropout_layers()
        seeds = torch.randint(2**62, (passes,), generator=generator, device=generator.device)
        for seed in seeds.tolist():
            with seeded(seed, self.device):
                layers.train()
                try:
                    logits = self.dropout_pass(features, grid_size(size_hw, cell))
                finally:
                    layers.eval()
            yield logits

    def dropout_pass(self, features: Features, grid_hw: tuple[int, int]) -> Tensor:
        """Float32 logits from running again all that follows the first dropout layer."""
        return self.logits(features, grid_hw)

    def embedding(self, features: Features) -> Tensor:
        """(B, D, h, w): the most semantic map, for comparing regions."""
        return features[0]

    def label(self, features: Features, size_hw: tuple[int, int]) -> Tensor:
        """The predicted class id of each pixel, uint8 (B, H, W)."""
        return self._pixel_logits(features, size_hw).max(dim=1).indices.to(torch.uint8)

    def as_batch(self, pixels: NDArray[np.uint8]) -> Tensor:
        """Turn one RGB image (H, W, 3) into a batch (1, 3, H, W) on the model's device."""
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3:
            raise BadInputError(
                f"expected uint8 RGB pixels (height, width, 3), not {pixels.dtype} {pixels.shape}"
            )
        return send(pixels.copy(), self.device)[None].permute(0, 3, 1, 2)

    def _pixel_logits(self, features: Features, size_hw: tuple[int, int]) -> Tensor:
        return resize(self.logits(features, grid_size(size_hw, self.cell)), size_hw)

    def _dropout_layers(self) -> nn.ModuleList:
        if not (layers := dropout_layers(self)):
            raise UsageError(
                "vote entropy needs dropout, and this model has none: "
                "set model.dropout above 0, or choose another strategy"
            )
        return nn.ModuleList(layers)


def dropout_layers(network: nn.Module) -> list[nn.Module]:
    """A network's dropout layers whose probability is above zero."""
    return [m for m in network.modules() if isinstance(m, nn.Dropout | nn.Dropout2d) and m.p > 0]


def resize(maps: Tensor, size_hw: tuple[int, int]) -> Tensor:
    """Resize maps bilinearly in their own precision, which CUDA's autocast would double."""
    if maps.shape[2:] == size_hw:
        return maps
    with torch.autocast(maps.device.type, enabled=False):
        return functional.interpolate(maps, size_hw, mode="bilinear")


def scaled(size_hw: Sequence[int], scale: float, multiple: int) -> tuple[int, int]:
    """`scale` times `size_hw`, rounded up to a size that a network's stride divides."""
    height, width = (ceil(side * scale / multiple) * multiple for side in size_hw)
    return height, width
