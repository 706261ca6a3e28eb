"""Where a project stands, in one record."""

from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import Connection

from cereals_common.ledger import (
    activity,
    budget,
    charges,
    classes,
    inspections,
    leases,
    models,
    outdated,
    outlook,
    pace,
    pool,
    rounds,
    standings,
    steering,
    tasks,
)
from cereals_common.quality.progress import Evaluation
from cereals_common.settings import Settings
from cereals_common.tasks.pace import Pace, fit_pace


@dataclass(frozen=True)
class ClassScore:
    """The current model's IoU for a class; None where validation has none of it."""

    id: int
    name: str
    iou: float | None
    iou_interval: tuple[float, float] | None


@dataclass(frozen=True)
class ModelScore:
    """A trained model: what had been bought by then, and how good that made it."""

    model: int
    round: int
    clicks: int
    spent: Decimal
    miou: float | None
    miou_interval: tuple[float, float] | None
    promoted: bool
    changes: tuple[str, ...]
    """To the classes or the validation labels, since the model before."""


@dataclass(frozen=True)
class Status:
    images: int
    held_out: int
    """Those of the images that are kept for validation, with their groups."""
    set_aside: int
    rounds: int
    """Those whose tasks are published."""
    step: str | None
    """Of the round under way."""
    activity: str | None
    """What the coordinator is doing or waiting for; None when none is running."""
    paused: bool
    tasks: dict[str, int]
    clicks: int
    spent: Decimal
    reserved: Decimal
    currency: str
    budget_left: str | None
    """The total, less what is paid."""
    budget: str | None
    expected: Decimal
    """What the open tasks are expected to earn; `reserved` is the most that they can."""
    budget_notices: list[str]
    holders: list[leases.Holder]
    concerns: list[standings.Concern]
    likely_wrong: int | None
    """The unreviewed submissions and imports that look wrong; None until any is inspected."""
    miou: float | None
    """The current model's."""
    miou_interval: tuple[float, float] | None
    """Its 95% interval."""
    classes: list[ClassScore]
    confusion: list[list[float]] | None
    """Shares of the validation area, by true class and then by predicted class."""
    mix_ups: list[outlook.MixUp]
    worst_images: list[outlook.WorstImage]
    forecast: outlook.Forecast
    history: list[ModelScore]
    not_promoted: str | None
    """Why the latest model is not in use, if it is not."""
    steering: steering.Summary
    class_notices: list[str]
    pace: dict[str, float]
    """The seconds for an `answer` and for a `click`, each if vendors have timed enough of them."""


def read(tx: Connection, settings: Settings) -> Status:
    """Read all that `cereals status` shows."""
    now, totals = activity.get(tx), charges.totals(tx, settings)
    round_, model = rounds.latest(tx), models.current(tx)
    trained, ious = models.history(tx), dict(enumerate(model.iou or ()) if model else ())
    refused = trained and not trained[-1].promoted
    known, names = (model and model.evaluation) or Evaluation(), classes.names(tx)
    intervals = dict(enumerate(known.breakdown.iou_intervals if known.breakdown else ()))
    own_pace = fit_pace(pace.timed(tx))
    return Status(
        images=pool.count(tx),
        held_out=pool.held_out_count(tx),
        set_aside=pool.set_aside_count(tx),
        rounds=rounds.published_count(tx),
        step=round_.step if round_ and round_.step != "published" else None,
        activity=str(now) or None,
        paused=now.paused,
        tasks=tasks.counts(tx),
        clicks=totals.clicks,
        spent=totals.spent,
        reserved=totals.most,
        currency=settings.price.currency,
        budget_left=totals.left.typed() if totals.left else None,
        budget=totals.total.typed() if totals.total else None,
        expected=totals.expected,
        budget_notices=budget.notices(tx, settings),
        holders=leases.holders(tx),
        concerns=standings.concerns(tx),
        likely_wrong=inspections.count_wrong(tx),
        miou=model.miou if model else None,
        miou_interval=known.interval,
        classes=[
            ClassScore(each.id, each.name, ious.get(each.id), intervals.get(each.id))
            for each in classes.listing(tx)
            if each.merged_into is None
        ],
        confusion=outlook.confusion_matrix(known, len(names)),
        mix_ups=outlook.mix_ups(known, names),
        worst_images=outlook.worst_images(tx, known),
        forecast=outlook.what_more_would_buy(trained, settings.price, own_pace),
        history=[*map(_score, trained)],
        not_promoted=models.why_not_promoted(trained[-1]) if refused else None,
        steering=steering.summary(tx),
        class_notices=outdated.notices(tx),
        pace=_measured(own_pace),
    )


def _score(model: models.Model) -> ModelScore:
    known, bought = (
        model.evaluation or Evaluation(),
        (model.after_round, model.clicks, Decimal(model.spent)),
    )
    return ModelScore(model.id, *bought, model.miou, known.interval, model.promoted, known.changes)


def _measured(own: Pace) -> dict[str, float]:
    """The parts of the project's pace that vendors' times have moved from the published one."""
    fitted, published = vars(own), vars(fit_pace([]))
    return {name: fitted[name] for name in ("answer", "click") if fitted[name] != published[name]}
