"""Pages of tasks and images for people to look through, each read from an index."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from cereals_common.errors import NotFoundError
from cereals_common.ledger.pool import IMAGE_COLUMNS
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.work import annotations, patches, tasks
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.records import PoolImage


@dataclass(frozen=True)
class TaskOutcome:
    """A task, with its accepted annotation if it has one."""

    task: Task
    annotation_id: int | None
    clicks: tuple[int, ...]
    """The real ones, by region; empty without an annotation."""

    @property
    def information(self) -> float:
        return sum(candidate.information for candidate in self.task.candidates)

    @property
    def predicted_clicks(self) -> float:
        return sum(candidate.clicks for candidate in self.task.candidates)


@dataclass(frozen=True)
class PoolEntry:
    image: PoolImage
    path: str
    role: str
    set_aside: str | None


def last_rank(tx: Connection, round_number: int) -> int:
    return tx.scalar(select(func.max(tasks.c.rank)).filter_by(round_number=round_number)) or 0


def ranked(tx: Connection, round_number: int, first: int, last: int) -> list[TaskOutcome]:
    """A round's tasks from one rank to another. Each kind of task counts its ranks from 1."""
    return _outcomes(tx, (tasks.c.round_number == round_number) & tasks.c.rank.between(first, last))


def on_image(tx: Connection, image_id: int) -> list[TaskOutcome]:
    """The tasks that hold pixels of an image, by round and rank."""
    found = _outcomes(tx, tasks.c.image_id == image_id)
    return [each for each in found if each.task.kind != "check" and each.task.state != "withdrawn"]


def tasks_by_id(tx: Connection, ids: Sequence[int]) -> dict[int, Task]:
    return {t.id: t for t in map(Task.read, tx.execute(SELECT_TASKS.where(tasks.c.id.in_(ids))))}


def labels_on(tx: Connection, image_id: int) -> list[int]:
    """The ids of an image's accepted annotations, checks left out."""
    query = select(*annotations.c["id", "verdict", "is_check"]).filter_by(image_id=image_id)
    return [row.id for row in tx.execute(query) if row.verdict == "accepted" and not row.is_check]


def entries(tx: Connection, first_id: int, limit: int) -> list[PoolEntry]:
    """A page of the pool's images in id order, from `first_id`."""
    query = select(*IMAGE_COLUMNS, *images.c["path", "role", "set_aside"])
    rows = tx.execute(query.where(images.c.id >= first_id).order_by(images.c.id).limit(limit))
    return [PoolEntry(PoolImage(*row[:-3]), *row[-3:]) for row in rows]


def entry(tx: Connection, image_id: int) -> PoolEntry:
    if not ((found := entries(tx, image_id, 1)) and found[0].image.id == image_id):
        raise NotFoundError(f"there is no image {image_id}")
    return found[0]


def _outcomes(tx: Connection, where: ColumnElement[bool]) -> list[TaskOutcome]:
    query = SELECT_TASKS.where(where).order_by(*tasks.c["round_number", "rank", "id"])
    found = [*map(Task.read, tx.execute(query))]
    # The verdict is tested here, lest the planner take its index over the tasks'.
    drawn = (
        select(*annotations.c["task_id", "id", "verdict"], patches.c.clicks)
        .join_from(annotations, patches)
        .where(annotations.c.task_id.in_([task.id for task in found]))
        .order_by(patches.c.position)
    )
    accepted, clicks = {}, defaultdict(list)
    for row in tx.execute(drawn):
        if row.verdict == "accepted":
            accepted[row.task_id] = row.id
            clicks[row.task_id].append(row.clicks)
    return [TaskOutcome(task, accepted.get(task.id), tuple(clicks[task.id])) for task in found]
