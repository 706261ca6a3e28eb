"""What the owner has asked of the coming rounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from cereals_common.records import PoolImage

HIGH_PRIORITY, MOST_PRIORITY = 30, 1000
WishKind = Literal["label", "like"]


@dataclass(frozen=True)
class Wish:
    """A request, for one round, to label an image or to find more like it."""

    id: int
    kind: WishKind
    image: "PoolImage"
    point: tuple[int, int] | None = None
    """The (y, x) of the thing to find more of; None for the whole image."""


@dataclass(frozen=True)
class Steering:
    """What bends one round's choices, whatever its strategy."""

    priorities: tuple[float, ...] = ()
    """A weight for each class id; empty if all are 1."""
    preferred: Sequence["PoolImage"] = ()
    """Selectable images of the preferred folders in id order: a sample, if there are many."""
    wishes: Sequence[Wish] = ()
