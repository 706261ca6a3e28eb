"""How well vendors and annotators work, and the owner's decisions about them."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response

from cereals.console.visit import Number, Text, Visiting, redirect
from cereals_common.ledger import (
    charges,
    review,
    standings,
    summaries,
    supervision,
    tasks,
    vendors,
)

router = APIRouter()
_SKIPS_SHOWN = 20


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
            concerns=standings.concerns(tx),
            recent=summaries.RECENT,
            skips=review.skips(tx, _SKIPS_SHOWN),
            closed=tasks.counts(tx)["skipped"],
        )


@router.post("/quality/{decision}")
def decide(
    visit: Visiting,
    decision: Literal["reinstate", "suspend", "withdraw", "reject"],
    vendor: Annotated[Text, Form()],
    annotator: Annotated[Text, Form()] = "",
    reason: Annotated[str, Form()] = "",
) -> Response:
    """Act on a vendor or one of its annotators, and say what came of it."""
    settings = visit.project.settings
    with visit.project.ledger.begin() as tx:
        vendor_id, name = vendors.named(tx, vendor).id, annotator or vendor
        if decision == "reinstate":
            standings.reinstate(tx, vendor_id, annotator)
            outcome = f"{name} may work again, and is checked as if new."
        elif decision == "suspend":
            supervision.suspend(tx, vendor_id, annotator, reason, settings)
            outcome = f"{name} gets no work until you decide otherwise."
        else:
            unpaid = decision == "reject"
            done = review.withdraw_all(tx, vendor_id, annotator or None, reason, settings, unpaid)
            outcome = str(done)
    return visit.page("outcome.html", outcome=outcome, vendor=vendor, annotator=annotator or None)


@router.post("/reopen")
def reopen(visit: Visiting, task: Annotated[Number | None, Form()] = None) -> Response:
    """Queue again one task that skips have closed, or all of them."""
    with visit.project.ledger.begin() as tx:
        tasks.reopen(tx, task_id=task)
    return redirect(f"/tasks/{task}" if task else "/")
