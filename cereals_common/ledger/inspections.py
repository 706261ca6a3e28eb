"""The model's opinions of submissions and imports, and the queue of likely errors."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Select, func, or_, select, tuple_

from cereals_common.ledger import classes
from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.quality import inspections
from cereals_common.ledger.schema.work import annotations
from cereals_common.quality.findings import LOOKS_WRONG, Finding, Inspection, Opinion

Query = TypeVar("Query", bound="Select[*tuple[Any, ...]]")
_FINDINGS, _PREDICTIONS = TypeAdapter(tuple[Finding, ...]), TypeAdapter(tuple[Opinion, ...])
IN_USE = (annotations.c.verdict == "accepted") & ~annotations.c.is_check
"""Whether models learn from an annotation, or are measured on it."""
_UNREVIEWED = or_(~annotations.c.trusted, annotations.c.task_id.is_(None)) & ~annotations.c.reviewed
_GROWTH = 2
"""Work is inspected again once the models would have this many times the labels to learn from."""


@dataclass(frozen=True)
class Confusion:
    """How many likely errors have one class where the model predicts another."""

    given: int
    predicted: int
    count: int


@dataclass(frozen=True)
class Backlog:
    """The ids of the annotations in use that await an inspection, newest first."""

    new: NDArray[np.int64]
    again: NDArray[np.int64]
    """Inspected already, but by models that had far fewer labels."""


def backlog(tx: Connection, learnt_from: int) -> Backlog:
    """Find what to inspect with models that learn from this many annotations."""
    own = select(inspections.c.learnt_from).where(_is_current(tx)).scalar_subquery()
    query = select(annotations.c.id).where(IN_USE).order_by(annotations.c.id.desc())
    waiting = own.is_(None), own * _GROWTH <= learnt_from
    return Backlog(*(np.fromiter(tx.scalars(query.where(each)), np.int64) for each in waiting))


def revisions(tx: Connection, ids: list[int]) -> dict[int, int]:
    """How often each of these annotations has been corrected."""
    query = select(*annotations.c["id", "revision"]).where(annotations.c.id.in_(ids))
    return {row.id: row.revision for row in tx.execute(query)}


def record(
    tx: Connection, found: Mapping[int, Inspection], read: Mapping[int, int], learnt_from: int
) -> None:
    """Store inspections by annotation id, unless the revision that was `read` is out of use."""
    in_use = select(*annotations.c["id", "revision"]).where(annotations.c.id.in_(found), IN_USE)
    ids = [row.id for row in tx.execute(in_use) if row.revision == read[row.id]]
    common = {"learnt_from": learnt_from, "classes": _class_set(tx)}
    rows = [{"annotation_id": id_, "revision": read[id_], **_columns(found[id_])} for id_ in ids]
    new = upsert(tx, inspections)
    new = new.on_conflict_do_update(index_elements=["annotation_id"], set_=dict(new.excluded))
    if rows:
        tx.execute(new, [row | common for row in rows])


def get(tx: Connection, annotation_id: int) -> Inspection | None:
    """An annotation's inspection, unless it or the classes have changed since."""
    query = select(*inspections.c["findings", "predictions"]).where(_is_current(tx))
    row = tx.execute(query.where(annotations.c.id == annotation_id)).first()
    if row is None:
        return None
    return Inspection(_FINDINGS.validate_json(row[0]), _PREDICTIONS.validate_json(row[1]))


def queue(
    tx: Connection,
    limit: int | None,
    after_id: int | None = None,
    class_id: int | None = None,
    **equal: Any,
) -> dict[int, tuple[Finding, ...]]:
    """The findings on unreviewed annotations, by id, the most suspicious annotation first.

    `class_id` is either class of the first finding, and `equal` are columns of the annotation.
    """
    order = inspections.c.suspicion, inspections.c.annotation_id
    matching = (annotations.c[name] == value for name, value in equal.items() if value is not None)
    query = _queued(tx, select(*inspections.c["annotation_id", "findings"]), *matching)
    query = query.where(inspections.c.suspicion > 0).order_by(*(each.desc() for each in order))
    if class_id is not None:
        query = query.where(
            or_(*(each == class_id for each in inspections.c["given", "predicted"]))
        )
    if last := after_id and tx.execute(select(*order).filter_by(annotation_id=after_id)).first():
        query = query.where(tuple_(*order) < tuple(last))
    return {id_: _FINDINGS.validate_json(text) for id_, text in tx.execute(query.limit(limit))}


def likely_wrong(tx: Connection) -> set[int]:
    """The ids of the unreviewed annotations that look wrong."""
    return {*tx.scalars(_looking_wrong(tx, select(inspections.c.annotation_id)))}


def count_wrong(tx: Connection) -> int | None:
    """How many unreviewed annotations look wrong; None if nothing has been inspected."""
    if tx.scalar(select(inspections.c.annotation_id).limit(1)) is None:
        return None
    return tx.scalar(_looking_wrong(tx, select(func.count()).select_from(inspections)))


def confusions(tx: Connection) -> list[Confusion]:
    """Count the annotations that look wrong by the classes of their first finding, most first."""
    pair = inspections.c["given", "predicted"]
    query = _looking_wrong(tx, select(*pair, func.count())).group_by(*pair)
    rows = tx.execute(query.order_by(func.count().desc(), *pair))
    return [Confusion(row[0], row[1], row[2]) for row in rows]


def seconds_since_last(tx: Connection) -> float:
    """How long ago the newest of the inspected annotations was inspected."""
    newest = select(Now() - inspections.c.created_at).order_by(inspections.c.annotation_id.desc())
    seconds = tx.scalar(newest.limit(1))
    return np.inf if seconds is None else seconds


def _is_current(tx: Connection) -> ColumnElement[bool]:
    """Whether a row of `inspections` is of an annotation as it stands, with today's classes."""
    return (
        (inspections.c.annotation_id == annotations.c.id)
        & (inspections.c.revision == annotations.c.revision)
        & (inspections.c.classes == _class_set(tx))
    )


def _class_set(tx: Connection) -> str:
    """A hash that changes when a class is added, split or merged."""
    lineage = repr(classes.lineage(tx)).encode()
    return hashlib.sha256(lineage).hexdigest()[:8]


def _queued(tx: Connection, query: Query, *also: ColumnElement[bool]) -> Query:
    # As a scalar subquery, so that the planner walks the inspections and not all annotations.
    own = select(annotations.c.id).where(_is_current(tx), IN_USE, _UNREVIEWED, *also)
    return query.where(own.scalar_subquery().is_not(None))


def _looking_wrong(tx: Connection, query: Query) -> Query:
    return _queued(tx, query).where(inspections.c.suspicion >= LOOKS_WRONG)


def _columns(found: Inspection) -> dict[str, Any]:
    first = found.findings[0] if found.findings else None
    return {
        "suspicion": found.suspicion,
        "given": first and first.given,
        "predicted": first and first.predicted,
        "findings": _FINDINGS.dump_json(tuple(found.findings)).decode(),
        "predictions": _PREDICTIONS.dump_json(tuple(found.predictions)).decode(),
    }
