"""Submissions and imports, the likeliest errors among them, and their verdicts."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Annotated, Any, Literal, get_args

import numpy as np
from fastapi import APIRouter, Depends, Form, Response
from numpy.typing import NDArray
from pydantic import Field
from sqlalchemy import Connection

from cereals.console.visit import PAGE_SIZE, Number, Text, Visit, Visiting, link, redirect
from cereals_common.geometry.regions import Region
from cereals_common.ledger import (
    browsing,
    charges,
    classes,
    inspections,
    labels,
    pool,
    review,
    standings,
    summaries,
    tasks,
    vendors,
)
from cereals_common.ledger.task import Task
from cereals_common.quality.findings import Finding
from cereals_common.records import NO_LABEL, PoolImage

router = APIRouter()
_MOST_DOTS = 5000
_CONFUSIONS_SHOWN = 8
Tab = Literal[
    "suspects", "unreviewed", "disputed", "imports", "rejected", "withdrawn", "late", "all"
]
_MATCHING: dict[Tab, dict[str, Any]] = {
    "unreviewed": {"verdict": "accepted", "trusted": False},
    "disputed": {"disputed": True},
    "imports": {"imported": True, "verdict": "accepted"},
    "rejected": {"imported": None, "verdict": "rejected"},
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
    class_id: Annotated[int, Field(ge=0, lt=NO_LABEL)] | None = None
    """Among the likeliest errors, those that involve this class."""

    @property
    def tab(self) -> Tab:
        return self.show or ("all" if self.vendor else "unreviewed")

    def listing(self, tx: Connection, limit: int, before: int | None) -> list[review.Submission]:
        vendor_id = vendors.named(tx, self.vendor).id if self.vendor else None
        whose: dict[str, Any] = {"vendor_id": vendor_id, "annotator": self.annotator}
        if self.tab != "suspects":
            return review.listing(tx, limit, before, **whose, **_MATCHING[self.tab])
        ids = [*inspections.queue(tx, limit, before, self.class_id, **whose)]
        return [*map(review.by_id(tx, ids).__getitem__, ids)]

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
        return {"last": found, "last_task": found.task_id and tasks.get(tx, found.task_id)}


LastVerdict = Annotated[dict[str, Any], Depends(_last_verdict)]


@dataclass(frozen=True)
class ReviewCard:
    """A submission in a list. An import has no task; `finding` is its first, if it has any."""

    submission: review.Submission
    task: Task | None
    image: PoolImage
    finding: Finding | None


def _cards(tx: Connection, found: Sequence[review.Submission], findings: bool) -> list[ReviewCard]:
    their_tasks, cards = browsing.tasks_by_id(tx, [each.task_id for each in found]), []
    for each in found:
        inspection = inspections.get(tx, each.id) if findings else None
        finding = inspection.findings[0] if inspection and inspection.findings else None
        task = their_tasks.get(each.task_id)
        image_id = finding.image_id if finding else each.image_id
        image = task.image if task and not finding else pool.get(tx, image_id)
        cards.append(ReviewCard(each, task, image, finding))
    return cards


@router.get("/review")
def show_submissions(
    visit: Visiting, filters: Filtered, verdict: LastVerdict, before: Number | None = None
) -> Response:
    whose = filters.vendor, filters.annotator or ""
    with visit.project.ledger.read() as tx:
        wrong = inspections.count_wrong(tx)
        if wrong and not (filters.show or filters.vendor):
            filters = replace(filters, show="suspects")
        found, ranked = filters.listing(tx, PAGE_SIZE + 1, before), filters.tab == "suspects"
        sizes, tolerance = None, visit.project.settings.tasks.check_tolerance
        if filters.vendor and not before:
            vendor_id = vendors.named(tx, filters.vendor).id
            sizes = summaries.by_segment_size(tx, vendor_id, filters.annotator, tolerance)
        return visit.page(
            "review.html",
            filters=filters,
            tabs={
                tab: replace(filters, show=tab, class_id=None).link("/review")
                for tab in get_args(Tab)
                if not (tab == "imports" and filters.vendor)
            },
            cards=_cards(tx, found[:PAGE_SIZE], ranked),
            wrong=wrong,
            confusions=inspections.confusions(tx)[:_CONFUSIONS_SHOWN] if ranked else (),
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
        shown: dict[str, Any] = verdict | {
            "filters": filters,
            "submission": submission,
            "can_accept": review.can_accept(tx, submission),
            "classes": classes.listing(tx),
            "following": filters.next_link(tx, annotation_id),
        }
        if submission.imported:
            image = pool.get(tx, submission.image_id)
            shown |= _labels(tx, annotation_id, None)
            return visit.page(
                "import.html", image=image, whole=Region.whole(image.size_hw), **shown
            )
        task = tasks.get(tx, submission.task_id)
        first = review.listing(tx, 1, id=task.answer_id) if task.answer_id else []
        return visit.page(
            "submission.html",
            task=task,
            answer_is_known=not first or first[0].trusted,
            charge=charges.first(tx, annotation_id),
            questions=browsing.questions(tx, task, annotation_id),
            **_labels(tx, annotation_id, task.answer_id),
            **shown,
        )


def _labels(tx: Connection, annotation_id: int, answer_id: int | None) -> dict[str, Any]:
    """A submission's vertices and classes, beside a known answer or the model's opinion."""
    patches = [*labels.patches(tx, [annotation_id], outdated=True)]
    dots = [xy for p in patches if p.vertices_xy is not None for xy in p.vertices_xy.tolist()]
    found = inspections.get(tx, annotation_id)
    findings, predictions = (found.findings, found.predictions) if found else ((), ())
    known = (patch.labels for patch in labels.patches(tx, [answer_id] if answer_id else []))
    points = (each for each in predictions if each.region.pixels == 1)
    return {
        "dots": dots[:_MOST_DOTS],
        "shares": _shares(patch.labels for patch in patches),
        "other_shares": _shares(chain(known, (each.grid for each in predictions))),
        "inspected": bool(found),
        "findings": [each for n, each in enumerate(findings) if each.looks_wrong or not n],
        "predicted": {(p.image_id, p.region.top, p.region.left): p.grid.item() for p in points},
    }


def _shares(parts: Iterable[NDArray[np.uint8]]) -> list[float]:
    """The fraction of the parts' pixels that has each class id, `NO_LABEL` last."""
    pixels = np.zeros(NO_LABEL + 1)
    for part in parts:
        pixels += np.bincount(part.ravel(), minlength=len(pixels))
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
