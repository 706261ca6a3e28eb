"""What every type of task can do, and the types by name. None needs a database."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Shape
from cereals_common.records import Candidate, Labels, PoolImage
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.questions import Questions
from cereals_common.tasks.regions import Regions

Work = TypeVar("Work")


class TaskType(Protocol[Work]):
    """One kind of work. `Work` is what an annotator hands in, and `images` are given by id."""

    oldest_reader: str
    """The first release that knows the type."""

    def footprint(self, candidates: Sequence[Candidate]) -> list[Region]:
        """The regions that a task buys, which no other task may overlap."""

    def expected_effort(self, candidates: Sequence[Candidate], click_scale: float = 1) -> Effort:
        """The effort to expect of a task, with `click_scale` real clicks for a predicted one."""

    def max_clicks(self, candidates: Sequence[Candidate], headroom: float) -> int:
        """The most clicks, or answers, that a task pays for."""

    def effort_of(self, clicks: int) -> Effort:
        """The effort, in whole numbers, of a task that takes this many clicks or answers."""

    def simulate(
        self,
        candidates: Sequence[Candidate],
        images: Mapping[int, PoolImage],
        truth: Callable[[PoolImage, Region], Sequence[Shape]],
    ) -> Work:
        """What a faultless annotator hands in, given the true shapes that cover any region."""

    def to_labels(
        self, candidates: Sequence[Candidate], images: Mapping[int, PoolImage], work: Work
    ) -> Labels:
        """The labels that work gives, with the effort that it took."""


TYPES: Mapping[str, TaskType[Any]] = {"regions": Regions(), "questions": Questions()}
