"""Vendors' submissions, their verdicts, and the quality of those who made them."""

from dataclasses import asdict, dataclass
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, Form, Response
from pydantic import Field
from sqlalchemy import Connection

from cereals.console.visit import PAGE_SIZE, Number, Visit, Visiting, link, redirect
from cereals_common.ledger import (
    browsing,
    charges,
    classes,
    labels,
    review,
    summaries,
    tasks,
    vendors,
)
from cereals_common.records import NO_LABEL

router = APIRouter()
_MOST_DOTS = 5000
_SKIPS_SHOWN = 20
_FormText = Annotated[str, Field(pattern=r"^[^\x00]*$")]


@dataclass(frozen=True)
class ReviewFilter:
    """Selects the submissions to list: a vendor's or annotator's, or those with a verdict."""

    show: Literal["unreviewed", "rejected", "late", "all"] | None = None
    vendor: _FormText | None = None
    annotator: _FormText | None = None

    def listing(self, tx: Connection, limit: int, before: int | None) -> list[review.Submission]:
        if self.vendor:
            vendor_id = vendors.named(tx, self.vendor).id
            return review.listing(tx, limit, before, vendor_id=vendor_id, annotator=self.annotator)
        if self.show in (None, "unreviewed"):
            return review.listing(tx, limit, before, verdict="accepted", trusted=False)
        return review.listing(tx, limit, before, verdict=None if self.show == "all" else self.show)

    def link(self, path: str, before: int | None = None) -> str:
        return link(path, **asdict(self), before=before)

    def next_link(self, tx: Connection, annotation_id: int) -> str:
        """The link to the next submission, or to the list when there is none."""
        following = self.listing(tx, 1, annotation_id)
        return self.link(f"/review/{following[0].id}" if following else "/review")


Filtered = Annotated[ReviewFilter, Depends(ReviewFilter)]


@router.get("/review")
def show_submissions(visit: Visiting, filters: Filtered, before: Number | None = None) -> Response:
    with visit.project.ledger.read() as tx:
        found = filters.listing(tx, PAGE_SIZE + 1, before)
        their_tasks = browsing.tasks_by_id(tx, [each.task_id for each in found])
        sizes, tolerance = None, visit.project.settings.tasks.check_tolerance
        if filters.vendor and not before:
            vendor_id = vendors.named(tx, filters.vendor).id
            sizes = summaries.by_segment_size(tx, vendor_id, filters.annotator, tolerance)
    shown = [(each, their_tasks[each.task_id]) for each in found[:PAGE_SIZE]]
    older = filters.link("/review", found[PAGE_SIZE - 1].id) if found[PAGE_SIZE:] else None
    return visit.page(
        "review.html", filters=filters, shown=shown, before=before, older=older, sizes=sizes
    )


@router.get("/review/{annotation_id}")
def show_submission(visit: Visiting, filters: Filtered, annotation_id: Number) -> Response:
    with visit.project.ledger.read() as tx:
        submission, patches = review.get(tx, annotation_id), [*labels.patches(tx, [annotation_id])]
        pixels = np.sum([np.bincount(p.labels.ravel(), minlength=256) for p in patches], 0)
        shares = (pixels / pixels.sum()).tolist()
        dots = [xy for p in patches if p.vertices_xy is not None for xy in p.vertices_xy.tolist()]
        return visit.page(
            "submission.html",
            filters=filters,
            submission=submission,
            task=tasks.get(tx, submission.task_id),
            charge=charges.first(tx, annotation_id),
            shares=[(c, shares[c.id]) for c in classes.listing(tx) if shares[c.id]],
            unsure=shares[NO_LABEL],
            dots=dots[:_MOST_DOTS],
            following=filters.next_link(tx, annotation_id),
            max_reason=review.MAX_REASON,
        )


@router.post("/review/{annotation_id}/accept")
def accept(visit: Visiting, filters: Filtered, annotation_id: Number) -> Response:
    with visit.project.ledger.begin() as tx:
        review.accept(tx, annotation_id)
    return _redirect_to_next(visit, filters, annotation_id)


@router.post("/review/{annotation_id}/reject")
def reject(
    visit: Visiting, filters: Filtered, annotation_id: Number, reason: Annotated[str, Form()] = ""
) -> Response:
    with visit.project.ledger.begin() as tx:
        review.reject(tx, [annotation_id], reason, visit.project.settings)
    return _redirect_to_next(visit, filters, annotation_id)


@router.get("/quality")
def show_quality(visit: Visiting) -> Response:
    with visit.project.ledger.read() as tx:
        annotators, ever = summaries.by_annotator(tx), charges.Period()
        return visit.page(
            "quality.html",
            vendors=[
                (v, summaries.of_vendor(v.name, annotators), charges.earned(tx, v.id, ever))
                for v in vendors.listing(tx)
            ],
            annotators=sorted(annotators, key=lambda a: 2 if a.agreement is None else a.agreement),
            recent=summaries.RECENT,
            skips=review.skips(tx, _SKIPS_SHOWN),
        )


def _redirect_to_next(visit: Visit, filters: ReviewFilter, annotation_id: int) -> Response:
    with visit.project.ledger.read() as tx:
        return redirect(filters.next_link(tx, annotation_id))
