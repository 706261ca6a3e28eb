"""What the steps of a round hand to each other."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.tasks.effort import Effort

NO_LABEL = 255
MOST_ASKINGS = 3
"""How often one point is asked about, at most."""

Splits = tuple[tuple[int, int], ...]
"""Pairs of class ids: a label's class, and a class that has since been split from it."""

_unpack = lru_cache(maxsize=4)(zlib.decompress)
"""Each tile of a large image asks for the same labels in turn."""


@dataclass(frozen=True, slots=True)
class PoolImage:
    """One image, known by its content."""

    id: int
    sha256: str
    uri: str
    height: int
    width: int
    perceptual_hash: int = 0
    """A signed 64-bit perceptual hash; near-duplicates differ in few bits. 0 is unknown."""

    @property
    def size_hw(self) -> tuple[int, int]:
        return self.height, self.width


Load = Callable[[PoolImage], NDArray[np.uint8]]
"""Gives upright RGB pixels (height, width, 3), from any thread, or raises `BadInputError`."""

Bought = Mapping[int, Sequence[Region]]
"""By image id, the regions that are labelled, queued or leased."""


@dataclass(frozen=True, slots=True, eq=False)
class Patch:
    """The labels of one region."""

    image: PoolImage
    region: Region
    packed: bytes
    """`labels`, compressed as in the ledger, so that a whole campaign's fit in memory."""
    clicks: int = 0
    """What the region really cost, its border included."""
    vertices_xy: NDArray[np.float32] | None = None
    """(n, 2) in the image's frame, without those that the border forced; None where unknown."""
    shapes: int = 0
    """How many shapes it is paid for; 0 in a patch that is read from the ledger."""
    splits: Splits = ()
    """Its labels of each first class are outdated: they may really be of the second."""

    @classmethod
    def of(
        cls,
        image: PoolImage,
        region: Region,
        labels: NDArray[np.uint8],
        clicks: int = 0,
        vertices_xy: NDArray[np.float32] | None = None,
        shapes: int = 0,
    ) -> Self:
        """Make a patch from uncompressed class ids of the region's size."""
        return cls(image, region, zlib.compress(labels.tobytes(), 1), clicks, vertices_xy, shapes)

    @property
    def labels(self) -> NDArray[np.uint8]:
        """Read-only class ids of the region's size, `NO_LABEL` where there is none."""
        return np.frombuffer(_unpack(self.packed), np.uint8).reshape(self.region.size_hw)

    @property
    def labelled_pixels(self) -> int:
        return int(np.count_nonzero(self.labels != NO_LABEL))

    @property
    def has_labels(self) -> bool:
        """Whether any pixel has a class, rather than being void or unsure."""
        return bool(self.labels.min() != NO_LABEL)


@dataclass(frozen=True, slots=True)
class Answer:
    """The class that an annotator gave one pixel. A point that is asked again has several."""

    image: PoolImage
    y: int
    x: int
    class_id: int
    """`NO_LABEL` is "unsure"."""
    weight: float = 1
    """A validation question's sampling weight."""
    maybe: tuple[int, ...] = ()
    """If it is outdated, the classes that were added later and that the pixel may really have."""


@dataclass(frozen=True, slots=True)
class Labels:
    """What one task's work gives, and the effort that it took."""

    effort: Effort
    patches: Sequence[Patch] = ()
    answers: Sequence[Answer] = ()


@dataclass(frozen=True, slots=True)
class Candidate:
    """A region, or the one pixel of a question, with what the model expects of it."""

    image_id: int
    region: Region
    score: float
    information: float
    clicks: float
    weight: float = 1
    """A validation question's sampling weight."""


@dataclass(frozen=True, slots=True)
class PlannedTask:
    """What is offered together: regions of one image, or a sheet of questions from any."""

    image_id: int
    """That of the first candidate."""
    candidates: tuple[Candidate, ...]
    type: str = "regions"
    """A name in `tasks.types.TYPES`."""

    @property
    def clicks(self) -> float:
        return sum(candidate.clicks for candidate in self.candidates)

    @property
    def pixels(self) -> int:
        return sum(candidate.region.pixels for candidate in self.candidates)
