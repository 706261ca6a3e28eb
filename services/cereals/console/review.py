"""Vendors' submissions and their verdicts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Depends, Form, Response
from sqlalchemy import Connection

from cereals.console.visit import PAGE_SIZE, Number, Text, Visit, Visiting, link, redirect
from cereals_common.ledger import (
    browsing,
    charges,
    classes,
    labels,
    review,
    standings,
    summaries,
    tasks,
    vendors,
)
from cereals_common.ledger.task import Task
from cereals_common.records import NO_LABEL, Patch

router = APIRouter()
_MOST_DOTS = 5000
Tab = Literal["unreviewed", "disputed", "rejected", "withdrawn", "late", "all"]
_MATCHING: dict[Tab, dict[str, Any]] = {
    "unreviewed": {"verdict": "accepted", "trusted": False},
    "disputed": {"disputed": True},
    "rejected": {"verdict": "rejected"},
    "withdrawn": {"verdict": "withdrawn"},
    "late": {"verdict": "late"},
    "all": {},
}


@dataclass(frozen=True)
class ReviewFilter:
    """Selects the submissions to list: those of a tab, by everyone, a vendor or an annotator."""

    show: Tab | None = None
    vendor: Text | None = None
    annotator: Text | None = None

    @property
    def tab(self) -> Tab:
        return self.show or ("all" if self.vendor else "unreviewed")

    def listing(self, tx: Connection, limit: int, before: int | None) -> list[review.Submission]:
        vendor_id = vendors.named(tx, self.vendor).id if self.vendor else None
        return review.listing(
            tx, limit, before, vendor_id=vendor_id, annotator=self.annotator, **_MATCHING[self.tab]
        )

    def link(self, path: str, **query: int | None) -> str:
        return link(path, **asdict(self), **query)

    def next_link(self, tx: Connection, annotation_id: int, **query: int) -> str:
        """The link to the next submission, or to the list when there is none."""
        following = self.listing(tx, 1, annotation_id)
        return self.link(f"/review/{following[0].id}" if following else "/review", **query)


Filtered = Annotated[ReviewFilter, Depends(ReviewFilter)]


def _last_verdict(visit: Visiting, last: Number | None = None) -> dict[str, object]:
    """The submission that was just judged, with its task, for the next page to name."""
    if not last:
        return {"last": None}
    with visit.project.ledger.read() as tx:
        found = review.get(tx, last)
        return {"last": found, "last_task": tasks.get(tx, found.task_id)}


LastVerdict = Annotated[dict[str, Any], Depends(_last_verdict)]


@router.get("/review")
def show_submissions(
    visit: Visiting, filters: Filtered, verdict: LastVerdict, before: Number | None = None
) -> Response:
    whose = filters.vendor, filters.annotator or ""
    with visit.project.ledger.read() as tx:
        found = filters.listing(tx, PAGE_SIZE + 1, before)
        their_tasks = browsing.tasks_by_id(tx, [each.task_id for each in found])
        sizes, tolerance = None, visit.project.settings.tasks.check_tolerance
        if filters.vendor and not before:
            vendor_id = vendors.named(tx, filters.vendor).id
            sizes = summaries.by_segment_size(tx, vendor_id, filters.annotator, tolerance)
        return visit.page(
            "review.html",
            filters=filters,
            tabs={tab: replace(filters, show=tab).link("/review") for tab in _MATCHING},
            shown=[(each, their_tasks[each.task_id]) for each in found[:PAGE_SIZE]],
            before=before,
            older=found[PAGE_SIZE:] and filters.link("/review", before=found[PAGE_SIZE - 1].id),
            sizes=sizes,
            standing=next(
                (c for c in standings.concerns(tx) if (c.vendor, c.annotator) == whose), None
            ),
            classes=classes.listing(tx),
            **verdict,
        )


@router.get("/review/{annotation_id}")
def show_submission(
    visit: Visiting, filters: Filtered, verdict: LastVerdict, annotation_id: Number
) -> Response:
    with visit.project.ledger.read() as tx:
        submission = review.get(tx, annotation_id)
        task = tasks.get(tx, submission.task_id)
        first = review.listing(tx, 1, id=task.answer_id) if task.answer_id else []
        return visit.page(
            "submission.html",
            filters=filters,
            submission=submission,
            task=task,
            answer_is_known=not first or first[0].trusted,
            can_accept=review.can_accept(tx, submission),
            charge=charges.first(tx, annotation_id),
            classes=classes.listing(tx),
            questions=browsing.questions(tx, task, annotation_id),
            following=filters.next_link(tx, annotation_id),
            **_drawing(tx, task, annotation_id),
            **verdict,
        )


def _drawing(tx: Connection, task: Task, annotation_id: int) -> dict[str, Any]:
    """A submission's vertices, and each class's share of it and of the answer that it checks."""
    patches = [*labels.patches(tx, [annotation_id])]
    known = [*labels.patches(tx, [task.answer_id] if task.answer_id else [])]
    dots = [xy for p in patches if p.vertices_xy is not None for xy in p.vertices_xy.tolist()]
    return {"dots": dots[:_MOST_DOTS], "shares": _shares(patches), "known_shares": _shares(known)}


def _shares(patches: Sequence[Patch]) -> list[float]:
    """The fraction of the patches' pixels that has each class id, `NO_LABEL` last."""
    pixels = np.zeros(NO_LABEL + 1)
    for patch in patches:
        pixels += np.bincount(patch.labels.ravel(), minlength=len(pixels))
    return [float(each) for each in pixels / max(pixels.sum(), 1)]


@router.post("/review/{annotation_id}/accept")
def accept(visit: Visiting, filters: Filtered, annotation_id: Number) -> Response:
    with visit.project.ledger.begin() as tx:
        review.accept(tx, annotation_id, visit.project.settings)
    return _redirect_to_next(visit, filters, annotation_id)


@router.post("/review/{annotation_id}/reject")
def reject(
    visit: Visiting, filters: Filtered, annotation_id: Number, reason: Annotated[str, Form()] = ""
) -> Response:
    with visit.project.ledger.begin() as tx:
        review.reject(tx, [annotation_id], reason, visit.project.settings)
    return _redirect_to_next(visit, filters, annotation_id)


@router.post("/review/{annotation_id}/undo")
def undo(visit: Visiting, filters: Filtered, annotation_id: Number) -> Response:
    with visit.project.ledger.begin() as tx:
        review.undo(tx, annotation_id, visit.project.settings)
    return redirect(filters.link(f"/review/{annotation_id}", last=annotation_id))


def _redirect_to_next(visit: Visit, filters: ReviewFilter, annotation_id: int) -> Response:
    with visit.project.ledger.read() as tx:
        return redirect(filters.next_link(tx, annotation_id, last=annotation_id))
