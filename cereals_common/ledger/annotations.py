"""Storing what was drawn, and the labels that it gives."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, insert, select

from cereals_common.geometry.shapes import Shape, dump_shapes, load_shapes
from cereals_common.ledger.schema import work
from cereals_common.records import Patch
from cereals_common.tasks.regions import Drawing

_INSERT = insert(work.annotations).returning(work.annotations.c.id)
_INSERT_PATCH = insert(work.patches)


def record(
    tx: Connection, shapes: Sequence[Shape], patches: Sequence[Patch], **columns: Any
) -> int:
    """Store an annotation with its patches, which are of one image, and return its id."""
    row = {
        "image_id": patches[0].image.id,
        "shapes": dump_shapes(shapes),
        "clicks": sum(patch.clicks for patch in patches),
        "pixels": sum(patch.region.pixels for patch in patches),
    }
    annotation_id: int = tx.execute(_INSERT, row | columns).scalar_one()
    rows = [
        {"annotation_id": annotation_id, "position": position, **patch_columns(patch)}
        for position, patch in enumerate(patches)
    ]
    tx.execute(_INSERT_PATCH, rows)
    return annotation_id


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
