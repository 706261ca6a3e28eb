"""The task type in which an annotator draws every pixel of some regions of one image."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Shape
from cereals_common.records import NO_LABEL, Candidate, Labels, PoolImage
from cereals_common.tasks.effort import Effort, drawing_effort


@dataclass(frozen=True)
class Drawing:
    """Shapes in the image's frame, in the order drawn."""

    shapes: Sequence[Shape]
    scopes: Sequence[int | None] | None = None
    """For each shape, the position of the one region that it counts in, or None for all."""

    def within(self, position: int) -> list[Shape]:
        """The shapes that count in the task's region at `position`."""
        scoped = zip(self.shapes, self.scopes or [None] * len(self.shapes), strict=True)
        return [shape for shape, scope in scoped if scope in (None, position)]


class Regions:
    """The `TaskType` of drawn regions."""

    oldest_reader = "0.1.0"

    def footprint(self, candidates: Sequence[Candidate]) -> list[Region]:
        return [candidate.region for candidate in candidates]

    def expected_effort(self, candidates: Sequence[Candidate], click_scale: float = 1) -> Effort:
        return drawing_effort(click_scale * sum(candidate.clicks for candidate in candidates))

    def max_clicks(self, candidates: Sequence[Candidate], headroom: float) -> int:
        """`headroom` times the predicted clicks, and a click for each four pixels of border."""
        borders = sum(2 * sum(candidate.region.size_hw) for candidate in candidates)
        return math.ceil(headroom * self.expected_effort(candidates).clicks + borders / 4)

    def effort_of(self, clicks: int) -> Effort:
        return Effort(tasks=1, shapes=math.ceil(drawing_effort(clicks).shapes), clicks=clicks)

    def simulate(
        self,
        candidates: Sequence[Candidate],
        images: Mapping[int, PoolImage],
        truth: Callable[[PoolImage, Region], Sequence[Shape]],
    ) -> Drawing:
        drawn = [truth(images[each.image_id], each.region) for each in candidates]
        scopes = [position for position, shapes in enumerate(drawn) for _ in shapes]
        return Drawing([shape for shapes in drawn for shape in shapes], scopes)

    def to_labels(
        self,
        candidates: Sequence[Candidate],
        images: Mapping[int, PoolImage],
        work: Drawing,
        fill: int = NO_LABEL,
        prelabel: Sequence[Shape] = (),
    ) -> Labels:
        """A patch for each region, with `fill` where nothing is drawn. The `prelabel` is free."""
        # Here, so that `cereals status` does not wait for OpenCV.
        from cereals_common.geometry.clicks import make_patch

        patches = [
            make_patch(images[each.image_id], each.region, work.within(position), fill, prelabel)
            for position, each in enumerate(candidates)
        ]
        efforts = (Effort(shapes=patch.shapes, clicks=patch.clicks) for patch in patches)
        return Labels(sum(efforts, Effort(tasks=1)), patches)
