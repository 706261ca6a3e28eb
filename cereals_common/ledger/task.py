"""A task as the ledger holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from decimal import Decimal
from typing import Any

from sqlalchemy import ColumnElement, select

from cereals_common.geometry.regions import Region
from cereals_common.ledger.pool import IMAGE_COLUMNS
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.work import tasks
from cereals_common.records import Candidate, PoolImage
from cereals_common.settings.money import Rates
from cereals_common.tasks.types import TYPES, TaskType

OPEN = ("held", "queued", "leased")
"""The states of a task that may still be done and paid."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """A row of `tasks`, whose comments explain the fields, and its image."""

    image: PoolImage
    id: int = 0
    name: str
    type: str = "regions"
    round_number: int
    rank: int
    kind: str
    state: str
    candidates: tuple[Candidate, ...]
    pixels: int
    currency: str
    fee: Decimal
    per_click: Decimal
    per_shape: Decimal
    per_answer: Decimal
    max_price: Decimal
    max_clicks: int
    expected_price: Decimal
    expected_clicks: int
    margin: int | None
    masked: bool = True
    priority: int = 0
    prelabel: bytes | None = None
    skips: int = 0
    answer_id: int | None = None
    rework_id: int | None = None
    lease_id: int | None = None
    vendor_id: int | None = None
    expires_at: float | None = None

    @classmethod
    def read(cls, row: Sequence[Any]) -> "Task":
        """Make a task from a row that begins with the columns of `SELECT_TASKS`."""
        own = dict(zip(FIELDS, row[len(IMAGE_COLUMNS) :], strict=False))
        return cls(image=PoolImage(*row[: len(IMAGE_COLUMNS)]), **own)

    @property
    def task_type(self) -> TaskType[Any]:
        return TYPES[self.type]

    @property
    def rates(self) -> Rates:
        return Rates(self.fee, self.per_click, self.per_shape, self.per_answer)

    @property
    def footprint(self) -> list[Region]:
        """The regions of its image that the task buys; a sheet has none."""
        return self.task_type.footprint(self.candidates)

    @property
    def regions(self) -> list[Region]:
        """Each candidate's region. Those of a sheet are single pixels, of any images."""
        return [candidate.region for candidate in self.candidates]

    @property
    def shown(self) -> list[Region]:
        """The parts of a drawn task's image that the vendor may see."""
        parts = [with_margin(region, self.margin, self.image) for region in self.regions]
        return parts if self.masked and self.margin is not None else [_around(parts)]

    @property
    def picture(self) -> Region:
        """The box around what is shown, in whose frame the vendor draws."""
        return _around(self.shown)


def with_margin(region: Region, margin: int | None, image: PoolImage) -> Region:
    """Widen a region by `margin` pixels within its image; with None, to the whole image."""
    if margin is None:
        return Region.whole(image.size_hw)
    return Region(
        max(region.top - margin, 0),
        max(region.left - margin, 0),
        min(region.bottom + margin, image.height),
        min(region.right + margin, image.width),
    )


def _around(parts: Sequence[Region]) -> Region:
    return Region(
        min(part.top for part in parts),
        min(part.left for part in parts),
        max(part.bottom for part in parts),
        max(part.right for part in parts),
    )


FIELDS = [field.name for field in fields(Task)[1:]]
SELECT_TASKS = select(*IMAGE_COLUMNS, *(tasks.c[name] for name in FIELDS)).join_from(tasks, images)
QUEUE_ORDER = tasks.c["priority", "skips", "id"]


def any_task(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Whether any task meets conditions that name its state."""
    # Asked with EXISTS, PostgreSQL may read the whole table; this order keeps it on the index.
    first = select(tasks.c.id).where(*conditions).order_by(*tasks.c["state", "type"], *QUEUE_ORDER)
    return first.limit(1).scalar_subquery().is_not(None)
