"""The task type in which an annotator names the class at some points, from any images."""

import math
from collections.abc import Callable, Mapping, Sequence

from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Shape
from cereals_common.records import Answer, Candidate, Labels, PlannedTask, PoolImage
from cereals_common.tasks.effort import Effort


def question(image_id: int, y: int, x: int) -> Candidate:
    """A question about one pixel, which no model has scored."""
    return Candidate(image_id, Region(y, x, y + 1, x + 1), 0, 0, clicks=1)


def sheets(questions: Sequence[Candidate], size: int) -> list[PlannedTask]:
    """Split ranked questions into sheets of up to `size`, of even sizes and in rank order.

    Within a sheet, the questions of one image are neighbours, so the eye meets each scene once.
    """
    count = math.ceil(len(questions) / size)
    planned = []
    for index in range(count):
        own = questions[index * len(questions) // count : (index + 1) * len(questions) // count]
        ordered = tuple(sorted(own, key=lambda question: question.image_id))
        planned.append(PlannedTask(ordered[0].image_id, ordered, "questions"))
    return planned


class Questions:
    """The `TaskType` of sheets. Its work is a class id for each question, or None if left out."""

    oldest_reader = "0.2.0"

    def footprint(self, candidates: Sequence[Candidate]) -> list[Region]:
        """Nothing: a point may be asked again, and may lie in a region that is drawn."""
        return []

    def expected_effort(self, candidates: Sequence[Candidate], click_scale: float = 1) -> Effort:
        return Effort(answers=len(candidates))

    def max_clicks(self, candidates: Sequence[Candidate], headroom: float) -> int:
        return len(candidates)

    def effort_of(self, clicks: int) -> Effort:
        return Effort(answers=clicks)

    def simulate(
        self,
        candidates: Sequence[Candidate],
        images: Mapping[int, PoolImage],
        truth: Callable[[PoolImage, Region], Sequence[Shape]],
    ) -> Sequence[int | None]:
        return [
            rasterise(truth(images[each.image_id], each.region), each.region).item()
            for each in candidates
        ]

    def to_labels(
        self,
        candidates: Sequence[Candidate],
        images: Mapping[int, PoolImage],
        work: Sequence[int | None],
    ) -> Labels:
        answers = [
            Answer(images[each.image_id], each.region.top, each.region.left, class_id, each.weight)
            for each, class_id in zip(candidates, work, strict=True)
            if class_id is not None
        ]
        return Labels(Effort(answers=len(answers)), answers=answers)
