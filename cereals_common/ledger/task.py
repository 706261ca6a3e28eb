"""A task as the ledger holds it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from decimal import Decimal
from typing import Any

from sqlalchemy import select

from cereals_common.geometry.regions import Region
from cereals_common.ledger.pool import IMAGE_COLUMNS
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.work import tasks
from cereals_common.records import Candidate, PoolImage

OPEN = ("held", "queued", "leased")
"""The states in which a task's maximum price is reserved."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    """A row of `tasks`, whose comments explain the fields, and its image."""

    image: PoolImage
    id: int = 0
    name: str
    round_number: int
    rank: int
    kind: str
    state: str
    candidates: tuple[Candidate, ...]
    pixels: int
    currency: str
    fee: Decimal
    per_click: Decimal
    max_price: Decimal
    max_clicks: int
    margin: int | None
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
    def regions(self) -> list[Region]:
        return [candidate.region for candidate in self.candidates]

    @property
    def shown(self) -> list[Region]:
        """The parts of the image that the vendor may see."""
        height, width = self.image.size_hw
        if (by := self.margin) is None:
            return [Region(0, 0, height, width)]
        return [
            Region(
                max(region.top - by, 0),
                max(region.left - by, 0),
                min(region.bottom + by, height),
                min(region.right + by, width),
            )
            for region in self.regions
        ]

    @property
    def picture(self) -> Region:
        """The box around what is shown, in whose frame the vendor draws."""
        shown = self.shown
        return Region(
            min(part.top for part in shown),
            min(part.left for part in shown),
            max(part.bottom for part in shown),
            max(part.right for part in shown),
        )


FIELDS = [field.name for field in fields(Task)[1:]]
SELECT_TASKS = select(*IMAGE_COLUMNS, *(tasks.c[name] for name in FIELDS)).join_from(tasks, images)
