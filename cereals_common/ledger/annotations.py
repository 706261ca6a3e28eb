"""Storing what was drawn or answered, and the labels that it gives."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from cereals_common.geometry.shapes import Shape, dump_shapes, load_shapes
from cereals_common.ledger.schema import work
from cereals_common.records import Answer, Patch
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.regions import Drawing

_INSERT = insert(work.annotations).returning(work.annotations.c.id)
_INSERT_PATCH = insert(work.patches)
EFFORT_COLUMNS = work.annotations.c["clicks", "shape_count", "answer_count"]


def record(
    tx: Connection, shapes: Sequence[Shape], patches: Sequence[Patch], **columns: Any
) -> int:
    """Store an annotation with its patches, which are of one image, and return its id.

    A sheet has no patches: give its `image_id` and `clicks`, and then call `write_answers`.
    """
    row = {
        "image_id": patches[0].image.id if patches else None,
        "shapes": dump_shapes(shapes),
        "clicks": sum(patch.clicks for patch in patches),
        "pixels": sum(patch.region.pixels for patch in patches),
    }
    annotation_id: int = tx.execute(_INSERT, row | columns).scalar_one()
    rows = [
        {"annotation_id": annotation_id, "position": position, **patch_columns(patch)}
        for position, patch in enumerate(patches)
    ]
    if rows:
        tx.execute(_INSERT_PATCH, rows)
    return annotation_id


def write_answers(tx: Connection, annotation_id: int, answers: Sequence[Answer]) -> None:
    """Store a sheet's answers, in place of any that the annotation has."""
    rows = [
        {"annotation_id": annotation_id, "position": position, "image_id": answer.image.id}
        | {name: getattr(answer, name) for name in ("y", "x", "class_id", "weight")}
        for position, answer in enumerate(answers)
    ]
    tx.execute(delete(work.answers).filter_by(annotation_id=annotation_id))
    tx.execute(insert(work.answers), rows)


def effort(tx: Connection, annotation_id: int) -> Effort:
    """The effort that a vendor's annotation took."""
    return read_effort(*tx.execute(select(*EFFORT_COLUMNS).filter_by(id=annotation_id)).one())


def read_effort(clicks: int, shapes: int | None, answers: int) -> Effort:
    """Make an effort from the values of `EFFORT_COLUMNS`."""
    return Effort(
        tasks=int(not answers), shapes=shapes or 0, clicks=clicks - answers, answers=answers
    )


def drawing(tx: Connection, annotation_id: int) -> Drawing:
    """Read the shapes of an annotation, as they were drawn."""
    query = select(*work.annotations.c["shapes", "scopes"]).filter_by(id=annotation_id)
    stored, scopes = tx.execute(query).one()
    return Drawing(load_shapes(stored), scopes)


def patch_columns(patch: Patch) -> dict[str, Any]:
    """The values of a patch's row in `patches`, without its key."""
    vertices = patch.vertices_xy
    return {
        **{side: int(at) for side, at in asdict(patch.region).items()},
        "clicks": patch.clicks,
        "labels": patch.packed,
        "vertices_xy": None if vertices is None else vertices.astype("<f4").tobytes(),
    }
