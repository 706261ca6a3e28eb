"""Checks: tasks whose labels are only compared, with a known answer or an earlier labelling."""

import secrets
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Column, Connection, Row, func, null, select, text, update

from cereals_common.geometry.regions import Region
from cereals_common.ledger import inspections, labels, pool
from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema import work
from cereals_common.ledger.schema.pool import images
from cereals_common.ledger.schema.quality import marks
from cereals_common.ledger.schema.work import annotations, tasks, vendors
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.lineage import comparable, one_pixel
from cereals_common.quality import marking
from cereals_common.quality.marking import Judgement, Opinion
from cereals_common.records import NO_LABEL, Patch

MOST_CHECKS = 4
"""How often one submission's task is labelled again, at most."""
BLANK = 0.9
"""Work with more than this share of "unsure" is taken to have no labels."""
_STANDOFF = 4
"""With this many labellings and still no majority, the owner must decide."""
_TRIES = 8
_LABEL_COLUMNS = work.patches.c.labels, work.answers.c.class_id


@dataclass(frozen=True)
class CheckScore:
    vendor: str
    annotator: str | None
    """None for the vendor as a whole."""
    checks: int
    agreement: float
    """The mean share of a class that matched the reference, from 0 to 1."""


def answers(tx: Connection) -> list[int]:
    """The ids of the known answers: work accepted in review, and imports that look right."""
    doubted = inspections.likely_wrong(tx)
    query = select(*annotations.c["id", "verdict", "is_check"]).where(text("trusted"))
    rows = tx.execute(query.order_by(annotations.c.id))
    return [r.id for r in rows if r.verdict == "accepted" and not (r.is_check or r.id in doubted)]


def set_on(tx: Connection, answer_id: int) -> list[Task]:
    """The checks that have been set on an annotation, in any state."""
    return [*map(Task.read, tx.execute(SELECT_TASKS.where(tasks.c.answer_id == answer_id)))]


def authors(tx: Connection, answer_id: int) -> list[int]:
    """The vendor's id for a submission and for each check on it that has come back."""
    done = select(annotations.c.vendor_id).join(tasks).where(tasks.c.answer_id == answer_id)
    return [*tx.scalars(done.union_all(select(annotations.c.vendor_id).filter_by(id=answer_id)))]


def repeat(task: Task, answer_id: int, round_number: int) -> Task:
    """Make a check that asks exactly what a finished task asked."""
    fresh: dict[str, Any] = {"id": 0, "name": secrets.token_hex(8), "state": "queued", "skips": 0}
    return replace(
        task, **fresh, kind="check", round_number=round_number, answer_id=answer_id, rework_id=None
    )


def known_answer_like(
    tx: Connection, task: Task, answer_id: int, random: np.random.Generator
) -> Task | None:
    """Make a check on a known answer that looks like real work, or None where none would.

    Reviewed work is repeated as it was. Imported labels get regions like those of `task`.
    """
    own = SELECT_TASKS.join(annotations, annotations.c.task_id == tasks.c.id)
    if row := tx.execute(own.where(annotations.c.id == answer_id)).first():
        original = Task.read(row)
        if original.type != task.type or len(set_on(tx, answer_id)) >= MOST_CHECKS:
            return None
        check = repeat(original, answer_id, task.round_number)
        return replace(check, state="held" if task.state == "held" else "queued", rank=task.rank)
    if task.prelabel or not (sizes := [region.size_hw for region in task.footprint]):
        return None
    patches = [*labels.patches(tx, [answer_id])]
    patch = patches[random.integers(len(patches))]
    if not (regions := _on_boundaries(patch, sizes, random)):
        return None
    moved = zip(task.candidates, regions, strict=True)
    return replace(
        repeat(task, answer_id, task.round_number),
        state="held" if task.state == "held" else "queued",
        image=patch.image,
        candidates=tuple(replace(old, image_id=patch.image.id, region=new) for old, new in moved),
    )


def summarise(tx: Connection, revisions: Mapping[int, int]) -> None:
    """Record how much can be marked, and how much is unsure, of these revisions of submissions."""
    new = upsert(tx, marks)
    renewed = {name: new.excluded[name] for name in ("revision", "classes", "unsure")}
    for ids in pool.batches(revisions):
        drawn, answered = (_column_by_id(tx, column, ids) for column in _LABEL_COLUMNS)
        rows = []
        for id_ in ids:
            own = [np.frombuffer(zlib.decompress(packed), np.uint8) for packed in drawn[id_]]
            own += [np.array([class_id], np.uint8) for class_id in answered[id_]]
            sums = {"classes": marking.count_classes(own), "unsure": marking.unsure_share(own)}
            rows.append({"annotation_id": id_, "revision": revisions[id_], **sums})
        tx.execute(new.on_conflict_do_update(index_elements=["annotation_id"], set_=renewed), rows)


def mark(
    tx: Connection, answer_id: int, tolerance: int, only: Collection[int] | None = None
) -> dict[int, Judgement]:
    """Mark an annotation and the checks on it afresh, store the marks, and return them by id.

    Checks on a known answer do not depend on each other, so `only` may name those to mark.
    """
    columns = annotations.c["id", "vendor_id", "annotator", "clicks", "verdict", "trusted"]
    answer = tx.execute(select(*columns).filter_by(id=answer_id)).one()
    done = select(*columns).join(tasks).where(tasks.c.answer_id == answer_id)
    rows = tx.execute(done.where(annotations.c.verdict != "late").order_by(annotations.c.id)).all()
    known = labelled(tx, answer_id)

    def opinions(some: Sequence[Row[Any]], places: Sequence[Patch]) -> list[Opinion]:
        given = [known if row is answer else labelled(tx, row.id) for row in some]
        splits = [{pair for patch in own for pair in patch.splits} for own in given]
        by_place = zip(*(labels_at(own, places) for own in given), strict=True)
        compared = [comparable(versions, splits) for versions in by_place]
        return [
            Opinion(
                row.id,
                row.vendor_id,
                row.annotator,
                [versions[at] for versions in compared],
                row.clicks if row.vendor_id else 0,
                votes=row.verdict == "accepted",
                trusted=row.trusted and row.verdict == "accepted",
            )
            for at, row in enumerate(some)
        ]

    found: dict[int, Judgement] = {}
    if answer.trusted and answer.verdict == "accepted":
        for row in rows if only is None else [row for row in rows if row.id in only]:
            found |= marking.judge(opinions([answer, row], labelled(tx, row.id)), tolerance)
    elif rows:
        found = marking.judge(opinions([answer, *rows], known), tolerance)
    standoff = 1 + len(rows) >= _STANDOFF
    for annotation_id, judgement in found.items():
        _store(tx, annotation_id, replace(judgement, disputed=judgement.disputed and standoff))
    return found


def labelled(tx: Connection, annotation_id: int) -> list[Patch]:
    """An annotation's patches, and its answers as patches of one pixel, outdated or not."""
    answered = labels.answers(tx, [annotation_id], usable_only=False, outdated=True)
    return [*labels.patches(tx, [annotation_id], outdated=True), *map(one_pixel, answered)]


def labels_at(patches: Sequence[Patch], places: Sequence[Patch]) -> list[NDArray[np.uint8]]:
    """Cut from `patches` the labels of each of `places`, with no label where none holds it."""
    found = []
    for place in places:
        found.append(np.full(place.region.size_hw, NO_LABEL, np.uint8))
        for patch in patches:
            if patch.image == place.image and patch.region.overlap(place.region) == place.region:
                inside = place.region.shifted(-patch.region.top, -patch.region.left)
                found[-1] = patch.labels[inside.slices]
    return found


def quality(tx: Connection) -> list[CheckScore]:
    """How each vendor has done on checks, each followed by its annotators."""
    found: list[CheckScore] = []
    for annotator in (null(), annotations.c.annotator):
        query = (
            select(vendors.c.name, annotator.label("who"))
            .add_columns(func.count(), func.avg(annotations.c.agreement))
            .join_from(annotations, vendors)
            .where(annotations.c.agreement.is_not(None))
        )
        found += (
            CheckScore(*row) for row in tx.execute(query.group_by("name", "who").order_by("who"))
        )
    return sorted(found, key=lambda each: each.vendor)


def unlabellable_validation(tx: Connection) -> set[int]:
    """The ids of validation images with half their tasks or more closed by skips, or unsure."""
    query = (
        select(tasks.c.image_id, tasks.c.id, tasks.c.state, annotations.c.verdict, marks.c.unsure)
        .select_from(tasks.outerjoin(annotations).outerjoin(marks))
        .where(tasks.c.image_id.in_(select(images.c.id).filter_by(role="validation")))
        .where(tasks.c.kind == "validation", tasks.c.type == "regions")
    )
    spoilt: dict[int, dict[int, bool]] = defaultdict(lambda: defaultdict(bool))
    for image_id, task_id, state, verdict, unsure in tx.execute(query):
        blank = verdict == "accepted" and (unsure or 0) > BLANK
        spoilt[image_id][task_id] |= state == "skipped" or blank
    return {image_id for image_id, own in spoilt.items() if 2 * sum(own.values()) >= len(own)}


def _column_by_id(tx: Connection, column: Column[Any], ids: Sequence[int]) -> dict[int, list[Any]]:
    """Read a column of `patches` or `answers` for some annotations, grouped by annotation."""
    key, found = column.table.c.annotation_id, defaultdict(list)
    for annotation_id, value in tx.execute(select(key, column).where(key.in_(ids))):
        found[annotation_id].append(value)
    return found


def _store(tx: Connection, annotation_id: int, judgement: Judgement) -> None:
    values = asdict(judgement)
    # A dispute is kept as a comparison in which nothing was judged.
    unmarked = {"judged": 0 if judgement.disputed else None, "wrong": 0, "usual": 0}
    values |= values.pop("mark") or unmarked
    agreement = values.pop("agreement", None)
    tx.execute(update(marks).filter_by(annotation_id=annotation_id).values(values))
    tx.execute(update(annotations).filter_by(id=annotation_id).values(agreement=agreement))


def _on_boundaries(
    patch: Patch, sizes: Sequence[tuple[int, int]], random: np.random.Generator
) -> list[Region] | None:
    """Place disjoint regions of these sizes in a patch, or return None if they do not fit.

    They lie on boundaries between classes, so that one blanket shape cannot pass.
    """
    known = patch.labels != NO_LABEL
    edges = np.zeros_like(known)
    edges[1:] = (patch.labels[1:] != patch.labels[:-1]) & known[:-1]
    edges[:, 1:] |= (patch.labels[:, 1:] != patch.labels[:, :-1]) & known[:, :-1]
    spots = np.argwhere(edges & known if (edges & known).any() else known)
    placed: list[Region] = []
    for size in map(np.array, sizes):
        if not len(spots) or (size > known.shape).any():
            return None
        corners = np.clip(random.choice(spots, _TRIES) - size // 2, 0, known.shape - size)
        tries = (Region(*at.tolist(), *(at + size).tolist()) for at in corners)
        if not (free := next((r for r in tries if not any(map(r.overlap, placed))), None)):
            return None
        placed.append(free)
    return [region.shifted(patch.region.top, patch.region.left) for region in placed]
