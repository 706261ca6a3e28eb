"""A round's tasks in rank order, and its approval."""

from fastapi import APIRouter, Response
from sqlalchemy import Connection

from cereals.console.visit import PAGE_SIZE, Number, Visiting, redirect
from cereals_common.errors import CerealsError, NotFoundError
from cereals_common.ledger import browsing, charges, classes, rounds, tasks
from cereals_common.report import plots
from cereals_common.round import Plan

router = APIRouter()


def find_round(tx: Connection, number: int) -> tuple[rounds.Round, Plan | None]:
    for round_ in rounds.history(tx):
        if round_.number == number:
            return round_, Plan.model_validate_json(round_.plan) if round_.plan else None
    raise NotFoundError(f"there is no round {number}")


@router.get("/rounds")
def latest_round(visit: Visiting) -> Response:
    with visit.project.ledger.read() as tx:
        return redirect(f"/rounds/{rounds.published_count(tx) or 1}")


@router.get("/rounds/{number}")
def show_round(visit: Visiting, number: Number, rank: Number = 1) -> Response:
    with visit.project.ledger.read() as tx:
        if not (latest := rounds.latest(tx)):
            raise NotFoundError("there is no round yet; `cereals run` starts the first")
        round_, plan = find_round(tx, number)
        outcomes = browsing.ranked(tx, number, rank, rank + PAGE_SIZE - 1)
        done = [each for each in outcomes if each.clicks and each.task.kind == "train"]
        pairs = [(each.predicted_clicks, sum(each.clicks)) for each in done]
        return visit.page(
            "round.html",
            round=round_,
            plan=plan,
            latest=latest.number,
            counts=tasks.counts(tx, number),
            totals=charges.totals(tx, visit.project.settings, number),
            outcomes=outcomes,
            cost=plots.predicted_against_real(pairs) if pairs else None,
            rank=rank,
            classes=classes.listing(tx),
            last_rank=browsing.last_rank(tx, number),
        )


@router.get("/tasks/{task_id}")
def show_task(visit: Visiting, task_id: Number) -> Response:
    with visit.project.ledger.read() as tx:
        if not (task := browsing.tasks_by_id(tx, [task_id]).get(task_id)):
            raise NotFoundError(f"there is no task {task_id}")
        return visit.page("task.html", task=task, questions=browsing.questions(tx, task))


@router.post("/rounds/{number}/approve")
def approve(visit: Visiting, number: Number) -> Response:
    with visit.project.ledger.begin() as tx:
        if not tasks.approve(tx, number):
            raise CerealsError(f"round {number} has no tasks waiting for approval")
    return redirect(f"/rounds/{number}")
