"""The first page: how good the model is, what it has cost, and what is happening."""

from collections.abc import Callable, Sequence

from fastapi import APIRouter, Response

from cereals.console.visit import Visiting
from cereals_common.ledger import (
    budget,
    charges,
    classes,
    leases,
    models,
    pool,
    rounds,
    standings,
    status,
    summaries,
)
from cereals_common.report import plots
from cereals_common.report.figures import short_percent

router = APIRouter()
_SET_ASIDE_SHOWN = 100
_ROUNDS_SHOWN = 50


@router.get("/")
def overview(visit: Visiting) -> Response:
    settings = visit.project.settings
    with visit.project.ledger.read() as tx:
        now, trained = status.read(tx, settings), models.history(tx)
        scored = [(model, model.miou) for model in trained if model.miou is not None]
        used = [model for model, _ in scored if model.promoted]
        if settings.price.currency or settings.price.fee:
            unit = settings.price.currency or "clicks, with fees"
            second = _miou_chart(f"Spend ({unit})", used, lambda m: float(m.spent))
        else:  # what is spent is the clicks over again
            second = _miou_chart("Pixels", [m for m in used if m.pixels], lambda m: m.pixels)
        return visit.page(
            "overview.html",
            now=now,
            totals=charges.totals(tx, settings),
            budget_notices=budget.notices(tx, settings),
            concerns=standings.concerns(tx),
            holders=leases.holders(tx),
            not_promoted=[
                models.why_not_promoted(last) for last in trained[-1:] if not last.promoted
            ],
            curves=[_miou_chart("Clicks", used, lambda m: m.clicks), second],
            model=models.current(tx),
            classes=[each for each in classes.listing(tx) if each.merged_into is None],
            rounds=rounds.history(tx)[::-1][:_ROUNDS_SHOWN],
            sums=summaries.by_round(tx, settings.price.currency),
            model_after={model.after_round: model for model, _ in scored},
            set_aside=pool.set_aside_reasons(tx, _SET_ASIDE_SHOWN),
        )


def _miou_chart(
    label: str, used: Sequence[models.Model], along: Callable[[models.Model], float]
) -> plots.Chart:
    """The models' scores in a band of their intervals, marked where they are not alike."""
    points = [(along(model), model.miou or 0) for model in used]
    known = [(along(model), model.evaluation) for model in used if model.evaluation]
    lows, highs = ([(x, e.interval[end]) for x, e in known if e.interval] for end in (0, 1))
    # A few points of room, so that noise between early models does not look like progress.
    span = [min(max(miou + room, 0), 1) for _, miou in points for room in (-0.02, 0.02)]
    return plots.Chart(
        plots.linear(label, [0, *(x for x, _ in points)]),
        plots.linear("mIoU", [*span, *(end for _, end in lows + highs)], short_percent),
        [plots.Series("mIoU", points, spread=lows + highs[::-1])],
        marks=[(x, ", ".join(each.changes)) for x, each in known if each.changes],
    )
