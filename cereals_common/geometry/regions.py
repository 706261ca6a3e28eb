"""Rectangles of an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, order=True, slots=True)
class Region:
    """A half-open rectangle in pixels, from the top-left corner of the upright image."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, size_hw: tuple[int, ...]) -> "Region":
        return cls(0, 0, size_hw[0], size_hw[1])

    @property
    def size_hw(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def pixels(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def shifted(self, down: int, right: int) -> "Region":
        return Region(self.top + down, self.left + right, self.bottom + down, self.right + right)

    def contains(self, points_xy: NDArray[Any], inset: float = 0) -> NDArray[np.bool_]:
        """Which of (n, 2) points lie in the rectangle, at least `inset` from its sides."""
        x, y = points_xy[:, 0], points_xy[:, 1]
        across = (x >= self.left + inset) & (x <= self.right - inset)
        return across & (y >= self.top + inset) & (y <= self.bottom - inset)

    def overlap(self, other: "Region") -> "Region | None":
        top, left = max(self.top, other.top), max(self.left, other.left)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Region(top, left, bottom, right) if top < bottom and left < right else None
