"""Pages of tasks and images for people to look through, each read from an index."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from cereals_common.errors import NotFoundError
from cereals_common.ledger import labels, pool
from cereals_common.ledger.pool import IMAGE_COLUMNS
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.work import annotations, answers, patches, tasks
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.records import Answer, PoolImage


@dataclass(frozen=True)
class TaskOutcome:
    """A task, with its accepted annotation if it has one."""

    task: Task
    annotation_id: int | None
    clicks: tuple[int, ...]
    """The real ones, by region; empty without an annotation, and for a sheet."""

    @property
    def information(self) -> float:
        return sum(candidate.information for candidate in self.task.candidates)

    @property
    def predicted_clicks(self) -> float:
        return sum(candidate.clicks for candidate in self.task.candidates)


@dataclass(frozen=True)
class AskedPoint:
    """A question of a sheet. A class is None where there is no answer to show."""

    image: PoolImage
    y: int
    x: int
    class_id: int | None
    known_class_id: int | None
    """In a check, the answer that it is compared with."""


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
    found = _outcomes(tx, (tasks.c.image_id == image_id) & (tasks.c.type == "regions"))
    return [each for each in found if each.task.kind != "check" and each.task.state != "withdrawn"]


def questions(tx: Connection, task: Task, annotation_id: int | None = None) -> list[AskedPoint]:
    """A sheet's questions, or those that an annotation answers; nothing for a drawn task."""
    if task.footprint:
        return []

    def answers_of(id_: int | None) -> list[Answer]:
        return [*labels.answers(tx, [id_] if id_ else [], usable_only=False, outdated=True)]

    known = {(each.image.id, each.y, each.x): each.class_id for each in answers_of(task.answer_id)}
    given = [(each.image, each.y, each.x, each.class_id) for each in answers_of(annotation_id)]
    asked = ((pool.get(tx, c.image_id), c.region.top, c.region.left, None) for c in task.candidates)
    return [
        AskedPoint(image, y, x, class_id, known.get((image.id, y, x)))
        for image, y, x, class_id in given or asked
    ]


def answers_on(tx: Connection, image_id: int) -> list[tuple[int, int, int]]:
    """The (y, x, class id) of the accepted answers about an image, checks left out."""
    query = select(*answers.c["y", "x", "class_id"], *annotations.c["verdict", "is_check"])
    rows = tx.execute(query.join_from(answers, annotations).where(answers.c.image_id == image_id))
    return [(r.y, r.x, r.class_id) for r in rows if r.verdict == "accepted" and not r.is_check]


def spread_over_pool(tx: Connection, count: int) -> list[PoolImage]:
    """Up to `count` usable images that are not held out, at even steps through the ids."""
    last = pool.newest_id(tx)
    usable = select(*IMAGE_COLUMNS).where(images.c.role == "pool", images.c.set_aside.is_(None))
    starts = (last * (2 * step + 1) // (2 * count) for step in range(count))
    rows = (
        tx.execute(usable.where(images.c.id >= at).order_by(images.c.id).limit(1)) for at in starts
    )
    return [*dict.fromkeys(PoolImage(*row) for found in rows for row in found)]


def tasks_by_id(tx: Connection, ids: Sequence[int]) -> dict[int, Task]:
    return {t.id: t for t in map(Task.read, tx.execute(SELECT_TASKS.where(tasks.c.id.in_(ids))))}


def labels_on(tx: Connection, image_id: int) -> list[int]:
    """The ids of an image's accepted drawings, checks left out."""
    query = select(*annotations.c["id", "verdict", "is_check"]).filter_by(image_id=image_id)
    drawn = tx.execute(query.filter_by(answer_count=0))
    return [row.id for row in drawn if row.verdict == "accepted" and not row.is_check]


def entries(tx: Connection, first_id: int, limit: int, name: str | None = None) -> list[PoolEntry]:
    """A page of the pool's images in id order, from `first_id`, whose paths contain `name`."""
    query = select(*IMAGE_COLUMNS, *images.c["path", "role", "set_aside"])
    if name:
        query = query.where(images.c.path.icontains(name, autoescape=True))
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
        .outerjoin_from(annotations, patches)
        .where(annotations.c.task_id.in_([task.id for task in found]))
        .order_by(patches.c.position)
    )
    accepted, clicks = {}, defaultdict[int, list[int]](list)
    for row in tx.execute(drawn):
        if row.verdict == "accepted":
            accepted[row.task_id] = row.id
            clicks[row.task_id] += [] if row.clicks is None else [row.clicks]
    return [TaskOutcome(task, accepted.get(task.id), tuple(clicks[task.id])) for task in found]
