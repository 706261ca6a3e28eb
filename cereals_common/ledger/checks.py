"""Known-answer tasks: where to set them, and how to mark them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, func, null, select, text

from cereals_common.geometry.regions import Region
from cereals_common.ledger import labels
from cereals_common.ledger.schema.work import annotations, vendors
from cereals_common.records import NO_LABEL, Patch, PoolImage


@dataclass(frozen=True)
class CheckScore:
    vendor: str
    annotator: str | None
    """None for the vendor as a whole."""
    checks: int
    agreement: float
    """The mean share of pixels that matched the known answer, from 0 to 1."""


def answers(tx: Connection) -> list[int]:
    """The annotations that checks can be set on."""
    query = select(*annotations.c["id", "verdict", "is_check"]).where(text("trusted"))
    rows = tx.execute(query.order_by(annotations.c.id))
    return [row.id for row in rows if row.verdict == "accepted" and not row.is_check]


def place(
    tx: Connection, answer_id: int, size_hw: tuple[int, int], random: np.random.Generator
) -> tuple[PoolImage, Region] | None:
    """A window of a known answer, on a boundary so that one blanket shape cannot pass it."""
    patches = [*labels.patches(tx, [answer_id])]
    patch = patches[random.integers(len(patches))]
    known = patch.labels != NO_LABEL
    edges = np.zeros_like(known)
    edges[1:] = (patch.labels[1:] != patch.labels[:-1]) & known[:-1]
    edges[:, 1:] |= (patch.labels[:, 1:] != patch.labels[:, :-1]) & known[:, :-1]
    spots = np.argwhere(edges & known if (edges & known).any() else known)
    if not len(spots):
        return None
    size = np.minimum(size_hw, known.shape)
    corner = np.clip(random.choice(spots) - size // 2, 0, known.shape - size)
    window = Region(*corner.tolist(), *(corner + size).tolist())
    return patch.image, window.shifted(patch.region.top, patch.region.left)


def mark(tx: Connection, answer_id: int, drawn: Patch, tolerance: int) -> float:
    """The share of known pixels whose drawn class is the answer's within `tolerance` pixels."""
    truth, right = compare(tx, answer_id, drawn, tolerance)
    return float(right[truth != NO_LABEL].mean())


def compare(
    tx: Connection, answer_id: int, drawn: Patch, tolerance: int
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """The known answer in the drawn region, and where the drawing matches it."""
    import cv2  # here, so that `cereals status` does not wait for it

    answer = next(p for p in labels.patches(tx, [answer_id]) if p.region.overlap(drawn.region))
    box = drawn.region.shifted(-answer.region.top, -answer.region.left)
    top, left = max(box.top - tolerance, 0), max(box.left - tolerance, 0)
    around = answer.labels[top : box.bottom + tolerance, left : box.right + tolerance]
    window = box.shifted(-top, -left).slices
    reach = np.ones((2 * tolerance + 1,) * 2, np.uint8)
    right = np.zeros(drawn.region.size_hw, np.bool_)
    for class_id in np.setdiff1d(drawn.labels, NO_LABEL):
        near = cv2.dilate((around == class_id).view(np.uint8), reach)[window]
        right |= (drawn.labels == class_id) & (near > 0)
    return around[window], right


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
