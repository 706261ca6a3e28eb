"""The first page: how good the model is, what it has cost, and what is happening."""

from collections.abc import Sequence

from fastapi import APIRouter, Response

from cereals.console.visit import Visiting
from cereals_common.ledger import charges, classes, models, pool, rounds, status, summaries
from cereals_common.report import plots
from cereals_common.report.figures import short_percent

router = APIRouter()
_SET_ASIDE_SHOWN = 100


@router.get("/")
def overview(visit: Visiting) -> Response:
    settings = visit.project.settings
    with visit.project.ledger.read() as tx:
        now, trained = status.read(tx, settings), models.history(tx)
        scored = [(model, model.miou) for model in trained if model.miou is not None]
        if settings.price.currency or settings.price.fee:
            unit = settings.price.currency or "clicks, with fees"
            second = _miou_chart(f"Spend ({unit})", [(float(m.spent), miou) for m, miou in scored])
        else:  # what is spent is the clicks over again
            second = _miou_chart("Pixels", [(m.pixels, miou) for m, miou in scored])
        return visit.page(
            "overview.html",
            now=now,
            budget=settings.budget.total,
            left=charges.totals(tx, settings).left,
            curves=[_miou_chart("Clicks", [(m.clicks, miou) for m, miou in scored]), second],
            model=models.current(tx),
            classes=classes.listing(tx),
            rounds=rounds.history(tx)[::-1],
            sums=summaries.by_round(tx, settings.price.currency),
            miou_after={model.after_round: miou for model, miou in scored},
            set_aside=pool.set_aside_reasons(tx, _SET_ASIDE_SHOWN),
        )


def _miou_chart(label: str, points: Sequence[tuple[float, float]]) -> plots.Chart:
    # A few points of room, so that noise between early models does not look like progress.
    span = [min(max(miou + room, 0), 1) for _, miou in points for room in (-0.02, 0.02)]
    return plots.Chart(
        plots.linear(label, [0, *(x for x, _ in points)]),
        plots.linear("mIoU", span, short_percent),
        [plots.Series("mIoU", points)],
    )
