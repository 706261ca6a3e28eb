"""Publishing tasks, moving them in and out of the queue, and counting them."""

import logging
import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, true, update

from cereals_common.errors import NotFoundError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon, Shape, dump_shapes
from cereals_common.ledger import charges, checks, labels, outdated, pool
from cereals_common.ledger.budget import Room
from cereals_common.ledger.counters import Counters, changing
from cereals_common.ledger.schema import work
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.pool import images, rounds
from cereals_common.ledger.schema.work import STATES, annotations, campaign, patches, tallies, tasks
from cereals_common.ledger.task import FIELDS, OPEN, SELECT_TASKS, Task
from cereals_common.ledger.upgrade import require_release
from cereals_common.records import Candidate, PlannedTask, PoolImage
from cereals_common.settings.money import Rates
from cereals_common.settings.tasks import MAX_SHAPES, MAX_VERTICES
from cereals_common.tasks.overlaps import without_overlaps
from cereals_common.tasks.types import TYPES

if TYPE_CHECKING:
    from cereals_common.settings import Settings

log = logging.getLogger(__name__)
_ROWS_PER_FETCH = 10_000
_LEAST_CONTEXT, _MOST_CONTEXT = 128, 512


def publish(
    tx: Connection,
    planned: Sequence[PlannedTask],
    settings: "Settings",
    round_number: int,
    kind: str = "train",
    held: bool = False,
    prelabels: Sequence[Sequence[Shape]] | None = None,
    click_scale: float = 1,
    validation: Sequence[PlannedTask] = (),
) -> int:
    """Offer tasks in order, with checks among them, as far as their expected prices fit the budget.

    Returns how many were published, checks apart. One that overlaps what is bought, or whose image
    is not for this `kind`, is dropped. `prelabels` has shapes in the image's frame for each task.
    `validation` tasks come first for the budget, and at random places in the queue.
    """
    prelabelled = kind == "train" and settings.tasks.prelabels and settings.price.fee
    random = np.random.default_rng([settings.seed, round_number, len(planned)])
    common = {"round_number": round_number, "state": "held" if held else "queued"}
    with changing(tx) as counters:
        room, answers = Room.to_publish(tx, settings), checks.answers(tx)
        hidden = _drafts(tx, validation, "validation", settings, 1, common)
        spread = [task for task in hidden if _commit(room, task)]
        new: list[Task] = []
        for task in _drafts(tx, planned, kind, settings, click_scale, common):
            if prelabels and prelabelled:
                task = replace(task, prelabel=_packed_prelabel(prelabels[task.rank - 1]))
            if not _commit(room, task):
                continue
            new.append(task)
            if answers and random.random() < settings.tasks.check_share:
                check = checks.known_answer_like(tx, task, int(random.choice(answers)), random)
                if check and _commit(room, check):
                    new.append(check)
        for task in spread:
            new.insert(random.integers(len(new) + 1), task)
        if new:
            _insert(counters, new)
            newest = max(task.task_type.oldest_reader for task in new)
            require_release(tx, newest)
            _guard_total(counters, settings)
            set_over(tx, False)
    return sum(task.kind != "check" for task in new)


def offer(
    tx: Connection, new: Sequence[Task], settings: "Settings", first: bool = True
) -> list[Task]:
    """Add the ready-made tasks that the budget could pay for, and return them with their ids.

    They may overlap what is bought. With `first`, they go to the front of the queue.
    """
    with changing(tx) as counters:
        room = Room.to_publish(tx, settings)
        new = [_as_answered(tx, task, task.answer_id) for task in new]
        new = [replace(t, priority=-first) for t in new if not room or room.could_lease(t)]
        if new:
            _insert(counters, new)
            _guard_total(counters, settings)
    named = SELECT_TASKS.where(tasks.c.name.in_([task.name for task in new]))
    return [*map(Task.read, tx.execute(named.order_by(tasks.c.id)))]


def queue_rest(counters: Counters, task: Task, rest: tuple[Candidate, ...]) -> None:
    """Queue the questions that a submission left out, as a new sheet on the same terms."""
    fresh: dict[str, Any] = {"lease_id": None, "vendor_id": None, "expires_at": None}
    fresh["name"] = secrets.token_hex(8)
    fresh |= _terms(PlannedTask(rest[0].image_id, rest, task.type), task.rates)
    image = pool.get(counters.tx, rest[0].image_id)
    _insert(counters, [replace(task, **fresh, image=image, state="queued", rework_id=None)])


def requeue(counters: Counters, task: Task, settings: "Settings", rework_id: int | None) -> bool:
    """Queue a finished task again, or withdraw it if the budget could not pay; True if queued."""
    counters.write()
    room = Room.to_publish(counters.tx, settings)
    done = select(func.max(annotations.c.id)).filter_by(task_id=task.id)
    again = _as_answered(
        counters.tx, task, counters.tx.scalar(done.where(annotations.c.verdict != "late"))
    )
    fits = not room or room.could_lease(again)
    changed = {name: new for name in FIELDS if (new := getattr(again, name)) != getattr(task, name)}
    counters.move(task, "queued" if fits else "withdrawn", **changed, rework_id=rework_id)
    return fits


def approve(tx: Connection, round_number: int | None = None) -> int:
    """Offer the held tasks, of one round or of all, and return how many there were."""
    of_round = true() if round_number is None else tasks.c.round_number == round_number
    return _move_all(tx, "queued", (tasks.c.state == "held") & of_round)


def reopen(tx: Connection, vendor_id: int | None = None, task_id: int | None = None) -> int:
    """Queue and count the tasks that skips have closed: all, one, or those a vendor skipped."""
    closed = tasks.c.state == "skipped"
    if task_id is not None:
        closed &= tasks.c.id == task_id
    if vendor_id is not None:
        skipped = select(work.leases.c.task_id).where(work.leases.c.skip_reason.is_not(None))
        closed &= tasks.c.id.in_(skipped.filter_by(vendor_id=vendor_id))
    # Where several vendors have skipped a task, none might be left to take it.
    kept_from = work.exclusions.c.task_id.in_(select(tasks.c.id).where(closed))
    with changing(tx):
        tx.execute(delete(work.exclusions).where(kept_from))
        return _move_all(tx, "queued", closed, skips=0)


def withdraw_stale(tx: Connection, before_round: int) -> int:
    """Withdraw earlier rounds' waiting tasks, except validation and rework, and count them."""
    waiting = tasks.c.state.in_(["held", "queued"]) & (tasks.c.kind != "validation")
    stale = (tasks.c.round_number < before_round) & tasks.c.rework_id.is_(None)
    return _move_all(tx, "withdrawn", waiting & stale)


def withdraw_images(tx: Connection, image_ids: Collection[int], leased_too: bool = True) -> int:
    """Withdraw every open or skipped task that shows one of these images, and count them."""
    states = [state for state in (*OPEN, "skipped") if leased_too or state != "leased"]
    gone, undone = set(image_ids), tasks.c.state.in_(states)
    with changing(tx):
        # A sheet shows other images besides its first.
        sheets = select(*tasks.c["id", "candidates"]).where(undone, tasks.c.type == "questions")
        ids = [id_ for id_, asked in tx.execute(sheets) if any(q.image_id in gone for q in asked)]
        return sum(
            _move_all(tx, "withdrawn", undone & column.in_(batch))
            for column, values in ((tasks.c.id, ids), (tasks.c.image_id, gone))
            for batch in pool.batches(values)
        )


def set_over(tx: Connection, is_over: bool) -> None:
    """Record whether the campaign has ended, which vendors are told once no task is open."""
    tx.execute(update(campaign).where(campaign.c.is_over != is_over).values(is_over=is_over))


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
    """By image id, the sorted regions that are imported, or in a task that is not withdrawn.

    One whose labels are outdated does not count, so that it can be bought again.
    """
    offered = select(*tasks.c["image_id", "type", "candidates"])
    offered = offered.where(tasks.c.state != "withdrawn", tasks.c.kind != "check")
    imported = (
        select(annotations.c.image_id, *patches.c["top", "left", "bottom", "right"])
        .join_from(annotations, patches)
        .where(annotations.c.task_id.is_(None), annotations.c.verdict == "accepted")
    )
    found: defaultdict[int, list[Region]] = defaultdict(list)
    for ids in [None] if image_ids is None else pool.batches(image_ids):
        own = offered if ids is None else offered.where(tasks.c.image_id.in_(ids))
        for row in tx.execute(own.execution_options(yield_per=_ROWS_PER_FETCH)):
            for region in TYPES[row.type].footprint(row.candidates):
                found[row.image_id].append(region)
        given = imported if ids is None else imported.where(annotations.c.image_id.in_(ids))
        for image_id, *box in tx.execute(given):
            found[image_id].append(Region(*box))
        for image_id, region in outdated.regions(tx, ids).elements():
            with suppress(ValueError):  # it came in since the others were read
                found[image_id].remove(region)
    return {image_id: sorted(regions) for image_id, regions in sorted(found.items()) if regions}


def asked(tx: Connection) -> Counter[tuple[int, int, int]]:
    """How often each (image id, y, x) has been asked: answered, open or skipped, checks apart."""
    given = select(*work.answers.c["image_id", "y", "x"]).join_from(work.answers, annotations)
    given = given.where(annotations.c.verdict == "accepted", ~annotations.c.is_check)
    found = Counter((image_id, y, x) for image_id, y, x in tx.execute(given))
    sheets = select(tasks.c.candidates).where(tasks.c.type == "questions", tasks.c.kind != "check")
    for sheet in tx.scalars(sheets.where(tasks.c.state.in_([*OPEN, "skipped"]))):
        found.update((each.image_id, each.region.top, each.region.left) for each in sheet)
    return found


def predicted_and_real(tx: Connection) -> list[tuple[float, int]]:
    """Each drawn task's predicted and real clicks, in the latest scored round that has any.

    Work that was capped, or that began from a pre-label, is left out.
    """
    scored = select(rounds.c.number).where(rounds.c.images_scored > 0)
    finished = (
        select(tasks.c.candidates, annotations.c.clicks, annotations.c.verdict)
        .join_from(tasks, annotations)
        .where(tasks.c.kind == "train", annotations.c.answer_count == 0)
        .where(annotations.c.clicks <= tasks.c.max_clicks, tasks.c.prelabel.is_(None))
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


def images_of(tx: Connection, task: Task) -> dict[int, PoolImage]:
    """By id, the images that a task shows."""
    others = {candidate.image_id for candidate in task.candidates} - {task.image.id}
    return {task.image.id: task.image} | (pool.by_id(tx, others) if others else {})


def _drafts(
    tx: Connection,
    planned: Sequence[PlannedTask],
    kind: str,
    settings: "Settings",
    click_scale: float,
    common: dict[str, Any],
) -> Iterator[Task]:
    """Make a task of each plan that is on images of the right role, and overlaps nothing."""
    role = "pool" if kind == "train" else "validation"
    ids = {candidate.image_id for plan in planned for candidate in plan.candidates}
    query = select(*pool.IMAGE_COLUMNS).filter_by(role=role)
    allowed = {
        row.id: PoolImage(*row)
        for batch in pool.batches(ids)
        for row in tx.execute(query.where(images.c.id.in_(batch)))
    }
    margin, price = settings.tasks.margin, settings.price
    if margin is None:
        margin = tx.scalar(select(campaign.c.margin))
    for index, plan in without_overlaps(planned, bought(tx, ids)):
        if not (candidates := tuple(c for c in plan.candidates if c.image_id in allowed)):
            log.warning("dropped a task of image %d, whose role is not %s", plan.image_id, role)
            continue
        image, plan = allowed[candidates[0].image_id], replace(plan, candidates=candidates)
        shown = _wide_margin(image, candidates) if margin is None else margin
        yield Task(
            image=image,
            name=secrets.token_hex(8),
            rank=index + 1,
            kind=kind,
            currency=price.currency,
            margin=None if settings.tasks.whole_image else shown,
            masked=margin is not None,
            **common,
            **_terms(plan, price.rates, settings.tasks.headroom, click_scale),
        )


def _terms(
    plan: PlannedTask, rates: Rates, headroom: float = 1, click_scale: float = 1
) -> dict[str, Any]:
    """The fields of a new task that say what it asks and what it pays."""
    task_type = TYPES[plan.type]
    most = task_type.max_clicks(plan.candidates, headroom)
    expected = task_type.expected_effort(plan.candidates, click_scale).all_clicks
    expected = min(math.ceil(expected), most)
    if not (max_price := rates.price(task_type.effort_of(most))):
        raise UsageError("answers would be paid nothing, as clicks are; set price.per_answer")
    return rates._asdict() | {
        "type": plan.type,
        "candidates": plan.candidates,
        "pixels": int(plan.pixels),
        "max_clicks": most,
        "max_price": max_price,
        "expected_clicks": expected,
        "expected_price": rates.price(task_type.effort_of(expected)),
    }


def _as_answered(tx: Connection, task: Task, annotation_id: int | None) -> Task:
    """Cut a sheet to the questions that an annotation answered; the rest went to a new sheet."""
    answers = labels.answers(tx, [annotation_id] if annotation_id else [], usable_only=False)
    by_point = {(c.image_id, c.region.top, c.region.left): c for c in task.candidates}
    points = ((answer.image.id, answer.y, answer.x) for answer in answers)
    kept = tuple(by_point[point] for point in points if point in by_point)
    if not 0 < len(kept) < len(task.candidates):
        return task
    return replace(task, **_terms(PlannedTask(task.image.id, kept, task.type), task.rates))


def _wide_margin(image: PoolImage, candidates: Sequence[Candidate]) -> int:
    """Enough context to tell a class by: a region's own size, or a quarter of the image's."""
    side = max(max(candidate.region.size_hw) for candidate in candidates)
    return int(min(max(side, min(image.size_hw) // 4, _LEAST_CONTEXT), _MOST_CONTEXT))


def _commit(room: Room | None, task: Task) -> bool:
    """Take a task's expected price from the budget, if that fits and the task could be leased."""
    return not room or (room.could_lease(task) and room.take(room.expectation(task)))


def _guard_total(counters: Counters, settings: "Settings") -> None:
    """Keep release 0.1.0 off a queue that could pass the total, which it checks only to publish."""
    counters.write()
    if charges.totals(counters.tx, settings).overbooked:
        require_release(counters.tx, "0.2.0")


def _insert(counters: Counters, new: Sequence[Task]) -> None:
    for task in new:
        counters.count(task)
    own = ({name: getattr(task, name) for name in FIELDS[1:]} for task in new)
    rows = [row | {"image_id": task.image.id} for row, task in zip(own, new, strict=True)]
    counters.tx.execute(insert(tasks), rows)


def _packed_prelabel(prelabel: Sequence[Shape]) -> bytes | None:
    """Serialise a pre-label, or give None if it leaves a submission no room for corrections."""
    vertices = sum(len(ring) for s in prelabel if isinstance(s, Polygon) for ring in s.rings)
    fits = 0 < len(prelabel) <= MAX_SHAPES // 2 and vertices <= MAX_VERTICES // 2
    return dump_shapes(prelabel) if fits else None


def _move_all(tx: Connection, state: str, where: ColumnElement[bool], **values: Any) -> int:
    with changing(tx) as counters:
        rows = tx.execute(SELECT_TASKS.where(where).with_for_update(of=tasks, key_share=True)).all()
        for row in rows:
            counters.move(Task.read(row), state, **values)
    return len(rows)
