"""Publishing tasks, and counting them."""

import logging
import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import ColumnElement, Connection, func, insert, select

from cereals_common.errors import NotFoundError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon, Shape, dump_shapes
from cereals_common.ledger import charges, checks, pool
from cereals_common.ledger.counters import changing
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.pool import images, rounds
from cereals_common.ledger.schema.work import STATES, annotations, patches, tallies, tasks
from cereals_common.ledger.task import FIELDS, SELECT_TASKS, Task
from cereals_common.records import PlannedTask, PoolImage
from cereals_common.settings.tasks import MAX_SHAPES, MAX_VERTICES
from cereals_common.tasks.types import TYPES

if TYPE_CHECKING:
    from cereals_common.settings import Settings

log = logging.getLogger(__name__)
_ROWS_PER_FETCH = 10_000


def publish(
    tx: Connection,
    planned: Sequence[PlannedTask],
    settings: "Settings",
    round_number: int,
    kind: str = "train",
    held: bool = False,
    prelabels: Sequence[Sequence[Shape]] | None = None,
) -> int:
    """Offer tasks in order, with checks among them, while their maximum prices fit the budget.

    Returns how many of `planned` were published. One that overlaps what is bought, or whose image
    is not for this `kind`, is dropped. `prelabels` has shapes in the image's frame for each.
    """
    margin = None if settings.tasks.whole_image else settings.tasks.margin
    prelabelled = kind == "train" and settings.tasks.prelabels and settings.price.fee
    random = np.random.default_rng([settings.seed, round_number, len(planned)])
    with changing(tx) as counters:
        reservation = charges.BudgetReservation(settings.price, charges.totals(tx, settings).left)
        answers = checks.answers(tx)
        new: list[Task] = []
        for index, image in _publishable(tx, planned, "pool" if kind == "train" else "validation"):
            plan = planned[index]
            most = TYPES[plan.type].max_effort(plan.candidates, settings.tasks.headroom)
            max_clicks = round(most.clicks)
            task = Task(
                image=image,
                name=secrets.token_hex(8),
                round_number=round_number,
                rank=index + 1,
                kind=kind,
                state="held" if held else "queued",
                candidates=plan.candidates,
                pixels=int(plan.pixels),
                **dict(settings.price),
                max_price=settings.price.price(max_clicks),
                max_clicks=max_clicks,
                margin=margin,
                prelabel=_packed_prelabel(prelabels[index]) if prelabels and prelabelled else None,
            )
            if not reservation.reserve(task):
                break
            new.append(task)
            if answers and random.random() < settings.tasks.check_share:
                check = _check_like(tx, task, answers[random.integers(len(answers))], random)
                if check and reservation.reserve(check):
                    new.append(check)
        for task in new:
            counters.count(task)
        if new:
            tx.execute(insert(tasks), [*map(_row, new)])
    return sum(task.kind == kind for task in new)


def approve(tx: Connection) -> int:
    """Offer the held tasks, and return how many there were."""
    return _move_all(tx, "queued", tasks.c.state == "held")


def withdraw_stale(tx: Connection, before_round: int) -> int:
    """Withdraw earlier rounds' waiting tasks, except validation and rework, and count them."""
    waiting = tasks.c.state.in_(["held", "queued"]) & (tasks.c.kind != "validation")
    stale = (tasks.c.round_number < before_round) & tasks.c.rework_id.is_(None)
    return _move_all(tx, "withdrawn", waiting & stale)


def counts(tx: Connection, round_number: int | None = None) -> dict[str, int]:
    """Count the tasks in each state; one whose lease has expired counts as queued."""
    sums = select(*(func.coalesce(func.sum(tallies.c[state]), 0) for state in STATES))
    lapsed = select(func.count()).where(tasks.c.expires_at <= Now())
    if round_number is not None:
        sums = sums.where(tallies.c.round_number == round_number)
        # Adding 0 keeps the planner on the small index of leases.
        lapsed = lapsed.where(tasks.c.round_number + 0 == round_number)
    *found, expired = tx.execute(sums.add_columns(lapsed.scalar_subquery())).one()
    result = dict(zip(STATES, map(int, found), strict=True))
    return result | {"queued": result["queued"] + expired, "leased": result["leased"] - expired}


def bought(tx: Connection, image_ids: Iterable[int] | None = None) -> dict[int, list[Region]]:
    """By image id, the sorted regions that are imported, or in a task that is not withdrawn."""
    offered = select(*tasks.c["image_id", "candidates"])
    offered = offered.where(tasks.c.state != "withdrawn", tasks.c.kind != "check")
    imported = (
        select(annotations.c.image_id, *patches.c["top", "left", "bottom", "right"])
        .join_from(annotations, patches)
        .where(annotations.c.task_id.is_(None), annotations.c.verdict == "accepted")
    )
    found: defaultdict[int, list[Region]] = defaultdict(list)
    for ids in [None] if image_ids is None else pool.batches(image_ids):
        own = offered if ids is None else offered.where(tasks.c.image_id.in_(ids))
        for image_id, candidates in tx.execute(own.execution_options(yield_per=_ROWS_PER_FETCH)):
            found[image_id] += [candidate.region for candidate in candidates]
        given = imported if ids is None else imported.where(annotations.c.image_id.in_(ids))
        for image_id, *box in tx.execute(given):
            found[image_id].append(Region(*box))
    return {image_id: sorted(regions) for image_id, regions in sorted(found.items())}


def predicted_and_real(tx: Connection) -> list[tuple[float, int]]:
    """Each finished task's predicted and real clicks, in the latest scored round that has any."""
    scored = select(rounds.c.number).where(rounds.c.images_scored > 0)
    finished = (
        select(tasks.c.candidates, annotations.c.clicks, annotations.c.verdict)
        .join_from(tasks, annotations)
        .where(tasks.c.kind == "train")
    )
    for number in tx.scalars(scored.order_by(rounds.c.number.desc())).all():
        # The verdict is tested here, lest the planner take its index over the tasks'.
        found = [
            (sum(candidate.clicks for candidate in candidates), clicks)
            for candidates, clicks, verdict in tx.execute(
                finished.where(tasks.c.round_number == number)
            )
            if verdict == "accepted"
        ]
        if found:
            return found
    return []


def get(tx: Connection, task_id: int, lock: bool = False) -> Task:
    query = SELECT_TASKS.where(tasks.c.id == task_id)
    row = tx.execute(query.with_for_update(of=tasks, key_share=True) if lock else query).first()
    if row is None:
        raise NotFoundError(f"there is no task {task_id}")
    return Task.read(row)


def _publishable(
    tx: Connection, planned: Sequence[PlannedTask], role: str
) -> Iterator[tuple[int, PoolImage]]:
    """The index and the image of each task that may be published."""
    ids = [task.image_id for task in planned]
    taken = {image_id: _boxes(regions) for image_id, regions in bought(tx, ids).items()}
    query = select(*pool.IMAGE_COLUMNS).filter_by(role=role)
    allowed = {
        row.id: PoolImage(*row)
        for batch in pool.batches(ids)
        for row in tx.execute(query.where(images.c.id.in_(batch)))
    }
    for index, task in enumerate(planned):
        new = _boxes(TYPES[task.type].footprint(task.candidates))
        boxes = np.concatenate([taken.get(task.image_id, new[:0]), new])
        meets = (new[:, None, :2] < boxes[:, 2:]) & (boxes[:, :2] < new[:, None, 2:])
        if task.image_id not in allowed:
            log.warning("dropped a task of image %d, whose role is not %s", task.image_id, role)
        elif np.count_nonzero(meets[..., 0] & meets[..., 1]) > len(new):  # each meets itself
            log.warning("dropped a task of image %d that overlaps other regions", task.image_id)
        else:
            taken[task.image_id] = boxes
            yield index, allowed[task.image_id]


def _boxes(regions: Sequence[Region]) -> NDArray[np.int32]:
    return np.array([(r.top, r.left, r.bottom, r.right) for r in regions], np.int32, order="F")


def _packed_prelabel(prelabel: Sequence[Shape]) -> bytes | None:
    """Serialise a pre-label, or give None if it leaves a submission no room for corrections."""
    vertices = sum(len(ring) for s in prelabel if isinstance(s, Polygon) for ring in s.rings)
    fits = 0 < len(prelabel) <= MAX_SHAPES // 2 and vertices <= MAX_VERTICES // 2
    return dump_shapes(prelabel) if fits else None


def _row(task: Task) -> dict[str, Any]:
    return {name: getattr(task, name) for name in FIELDS[1:]} | {"image_id": task.image.id}


def _check_like(
    tx: Connection, task: Task, answer_id: int, random: np.random.Generator
) -> Task | None:
    """A known-answer task that has the size and the maximum price of a real one."""
    if not (placed := checks.place(tx, answer_id, task.regions[0].size_hw, random)):
        return None
    image, region = placed
    return replace(
        task,
        image=image,
        name=secrets.token_hex(8),
        kind="check",
        candidates=(replace(task.candidates[0], image_id=image.id, region=region),),
        pixels=region.pixels,
        prelabel=None,
        answer_id=answer_id,
    )


def _move_all(tx: Connection, state: str, where: ColumnElement[bool]) -> int:
    with changing(tx) as counters:
        rows = tx.execute(SELECT_TASKS.where(where).with_for_update(of=tasks, key_share=True)).all()
        for row in rows:
            counters.move(Task.read(row), state)
    return len(rows)
