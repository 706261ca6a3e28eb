"""Where the current model errs, and what more labels would buy."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import Connection, select

from cereals_common.ledger.models import Model
from cereals_common.ledger.schema.pool import images
from cereals_common.quality.forecast import FARTHEST, Gain, forecast, stopped_paying
from cereals_common.quality.progress import Evaluation, learning_curve
from cereals_common.settings.money import RateCard, describe
from cereals_common.tasks.effort import Effort, drawing_effort
from cereals_common.tasks.pace import Pace

_NEXT_AMOUNT, _HOUR = 100, 3600
_MIX_UPS = 8
_TASK_CLICKS = 100
"""About what a drawn task takes, over which its fee and its opening are spread."""


@dataclass(frozen=True)
class WorstImage:
    image: int
    path: str
    wrong: float
    """The share of its validation labels that the model contradicts."""


@dataclass(frozen=True)
class MixUp:
    """The `share` of a true class that the model takes for another."""

    true: str
    predicted: str
    share: float


@dataclass(frozen=True)
class Purchase:
    """What some more labelling should add to the mIoU."""

    name: str
    """Such as "the next hour"."""
    cost: Decimal
    hours: float
    gain: float | None
    """None if it is too far beyond the curve to say."""
    gain_range: tuple[float, float] | None
    """Holds the gain 9 times in 10."""


@dataclass(frozen=True)
class Forecast:
    advice: str
    stopped_paying: bool | None = None
    """None, with no purchases, when there is too little to go on."""
    purchases: tuple[Purchase, ...] = ()


def worst_images(tx: Connection, known: Evaluation) -> list[WorstImage]:
    """The validation images on which a model does worst, but for any that was erased."""
    worst = dict(known.breakdown.worst_images if known.breakdown else ())
    query = select(*images.c["id", "path"]).where(images.c.id.in_(worst), images.c.path != "")
    paths = {row.id: row.path for row in tx.execute(query)}
    return [WorstImage(id_, paths[id_], wrong) for id_, wrong in worst.items() if id_ in paths]


def confusion_matrix(known: Evaluation, classes: int) -> list[list[float]] | None:
    """The shares of the validation area by true class and then by predicted class."""
    if not known.breakdown:
        return None
    shares = {(true, predicted): share for true, predicted, share in known.breakdown.confusion}
    return [[shares.get((true, each), 0) for each in range(classes)] for true in range(classes)]


def mix_ups(known: Evaluation, names: Sequence[str]) -> list[MixUp]:
    """The few pairs of classes that a model confuses most, for the true class's size."""
    cells, areas = (
        known.breakdown.confusion if known.breakdown else (),
        defaultdict[int, float](int),
    )
    for true, _, share in cells:
        areas[true] += share
    found = [MixUp(names[a], names[b], share / areas[a]) for a, b, share in cells if a != b]
    return sorted(found, key=lambda each: -each.share)[:_MIX_UPS]


def what_more_would_buy(trained: Sequence[Model], price: RateCard, pace: Pace) -> Forecast:
    """Forecast the next hour, the next 100 of the currency, and a doubling of the labels."""
    curve = learning_curve(trained)
    if not (doubling := forecast(curve, 2)):
        return Forecast(
            "Too little to go on. A forecast takes four validated models of the same classes, "
            "the last with about three times the labels of the first."
        )
    clicks = curve[-1].clicks
    cost, seconds = (clicks * each for each in _per_click(trained, price, pace))

    def purchase(name: str, more: float) -> Purchase:
        """`more` is a multiple of the labels so far."""
        gain = forecast(curve, 1 + more) if 1 + more <= FARTHEST else None
        paid = Decimal(f"{more * cost:.{2 if price.currency else 0}f}")
        hours = more * seconds / _HOUR
        return Purchase(name, paid, hours, gain and gain.likely, gain and (gain.low, gain.high))

    purchases = [purchase("the next hour", _HOUR / seconds), purchase("twice the labels", 1)]
    if price.currency and cost:
        name = f"the next {_NEXT_AMOUNT} {price.currency}"
        purchases.insert(0, purchase(name, _NEXT_AMOUNT / cost))
    advice = _advice(doubling, describe(purchases[-1].cost, price.currency))
    return Forecast(advice, stopped_paying(doubling), tuple(purchases))


def _advice(doubling: Gain, cost: str) -> str:
    outcome = f"doubling them, for about {cost}, should add"
    if stopped_paying(doubling):
        return (
            f"More labels have stopped paying: {outcome} under a point of mIoU. Stop, or look at "
            "the weakest classes and at wrong labels."
        )
    verdict = "still pay" if doubling.low > 0 else "may still pay"
    return f"More labels {verdict}: {outcome} about {100 * doubling.likely:.1f} points of mIoU."


def _per_click(trained: Sequence[Model], price: RateCard, pace: Pace) -> tuple[float, float]:
    """The price and the seconds of a click to train on, with its part of validation and checks.

    They are those of the latest half of the labels, or the rate card's if those were imported.
    """
    known = [(model, model.evaluation) for model in trained if model.evaluation]
    last, now = known[-1]
    first, then = next((each for each in known[::-1] if 2 * each[1].clicks <= now.clicks), known[0])
    added, paid = max(1, now.clicks - then.clicks), last.clicks - first.clicks
    asking = 2 * (now.answers - then.answers) > added
    task = Effort(answers=_TASK_CLICKS) if asking else drawing_effort(_TASK_CLICKS)
    each = float(price.price(task)) / _TASK_CLICKS
    if paid > 0:
        each = max(0, float(Decimal(last.spent) - Decimal(first.spent))) / paid
    overhead = max(1, paid / added)
    return overhead * each, overhead * pace.by_hand(task) / _TASK_CLICKS
