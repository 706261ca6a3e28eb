"""Money: charges and their reversals, what is left of the budget, and vendors' statements."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, Connection, func, insert, select

from cereals_common.errors import UsageError
from cereals_common.ledger.counters import Counters
from cereals_common.ledger.schema.work import annotations, charges, tallies, tasks
from cereals_common.ledger.task import Task
from cereals_common.settings.money import Budget, RateCard

if TYPE_CHECKING:
    from cereals_common.settings import Settings

_INSERT = insert(charges)


@dataclass(frozen=True)
class Charge:
    amount: Decimal
    clicks: int
    """The real count."""
    paid_clicks: int
    """As many of them as the task's maximum allows."""


@dataclass(frozen=True)
class Totals:
    """What vendors have been paid for, less reversals; imports cost nothing."""

    clicks: int
    pixels: int
    spent: Decimal
    """In the rate card's currency, as is `reserved`."""
    reserved: Decimal
    left: Budget | None
    """Of the total budget, what is neither spent nor reserved."""


@dataclass(frozen=True)
class Period:
    """Seconds since 1970, with the end left out."""

    start: float = 0
    end: float = 1e12


@dataclass(frozen=True)
class Line:
    """A task's charges to one vendor in a period, less their reversals."""

    task_id: int
    task: str
    annotator: str
    time: float
    clicks: int
    amount: Decimal
    currency: str


def append(
    counters: Counters,
    task: Task,
    annotation_id: int,
    vendor_id: int,
    charge: Charge,
    sign: int = 1,
) -> None:
    """Write a charge or, with a `sign` of -1, its reversal."""
    clicks = {"clicks": charge.clicks, "paid_clicks": charge.paid_clicks}
    row = {name: sign * value for name, value in clicks.items()} | {
        "annotation_id": annotation_id,
        "is_reversal": sign < 0,
        "task_id": task.id,
        "vendor_id": vendor_id,
        "currency": task.currency,
        "amount": sign * charge.amount,
    }
    counters.tx.execute(_INSERT, row)
    counters.add(task, vendor_id, sign, spent=charge.amount, pixels=task.pixels, **clicks)


def first(tx: Connection, annotation_id: int) -> Charge | None:
    """What an annotation earned when it was accepted."""
    query = select(*charges.c["amount", "clicks", "paid_clicks"])
    row = tx.execute(query.filter_by(annotation_id=annotation_id, is_reversal=False)).first()
    return Charge(*row) if row else None


def totals(tx: Connection, settings: "Settings", round_number: int | None = None) -> Totals:
    """Sum what the project, or one round, has paid and reserved; `left` is the project's."""
    rows = tx.execute(select(tallies)).all()
    for other in {row.currency for row in rows} - {"", settings.price.currency}:
        if sum(row.spent + row.reserved for row in rows if row.currency == other):
            raise UsageError(
                f"price.currency is {settings.price.currency or 'unset'}, but the project has "
                f"spent or reserved {other}, which the budget must go on counting; set it back "
                f"to {other}, and give any new rates in that"
            )
    priced = [row for row in rows if row.currency == settings.price.currency]
    left = None
    if total := settings.budget.total:
        used = settings.price.measure(
            total.unit,
            sum((row.spent + row.reserved for row in priced), Decimal(0)),
            sum(row.paid_clicks + row.reserved_clicks for row in rows),
            sum(row.pixels + row.reserved_pixels for row in rows),
        )
        left = Budget(max(total.amount - used, Decimal(0)), total.unit)
    if round_number is not None:
        rows = [row for row in rows if row.round_number == round_number]
        priced = [row for row in priced if row.round_number == round_number]
    return Totals(
        clicks=sum(row.clicks for row in rows),
        pixels=sum(row.pixels for row in rows),
        spent=sum((row.spent for row in priced), Decimal(0)),
        reserved=sum((row.reserved for row in priced), Decimal(0)),
        left=left,
    )


@dataclass
class BudgetReservation:
    """What is left of the total budget, while the project's lock is held."""

    price: RateCard
    left: Budget | None
    taken: Decimal = Decimal(0)

    def reserve(self, task: Task) -> bool:
        """Take a task's maximum, if it fits."""
        if self.left:
            need = self.price.measure(self.left.unit, task.max_price, task.max_clicks, task.pixels)
            if self.taken + need > self.left.amount:
                return False
            self.taken += need
        return True


def statement(
    tx: Connection, vendor_id: int, period: Period, after_task_id: int = 0, limit: int | None = None
) -> list[Line]:
    """What a vendor earned in a period: a line for each task, in task order."""
    sums = (
        select(
            charges.c.task_id,
            func.max(charges.c.annotation_id).label("last"),
            func.max(charges.c.created_at).label("time"),
            func.sum(charges.c.clicks).label("clicks"),
            func.sum(charges.c.amount).label("amount"),
        )
        .where(_within(vendor_id, period), charges.c.task_id > after_task_id)
        .group_by(charges.c.task_id)
        .order_by(charges.c.task_id)
        .limit(limit)
        .subquery()
    )
    query = (
        select(sums, *tasks.c["name", "currency"], annotations.c.annotator)
        .join(tasks, tasks.c.id == sums.c.task_id)
        .join(annotations, annotations.c.id == sums.c.last)
        .order_by(sums.c.task_id)
    )
    return [
        Line(task_id, f"tasks/{name}", annotator, time, int(clicks), amount, currency)
        for task_id, _, time, clicks, amount, name, currency, annotator in tx.execute(query)
    ]


def earned(tx: Connection, vendor_id: int, period: Period) -> dict[str, Decimal]:
    """What a vendor earned in a period, by currency."""
    if period == Period():
        query = select(tallies.c.currency, func.sum(tallies.c.spent)).filter_by(vendor_id=vendor_id)
    else:
        query = select(charges.c.currency, func.sum(charges.c.amount))
        query = query.where(_within(vendor_id, period))
    return dict(tx.execute(query.group_by("currency").order_by("currency")).all())


def _within(vendor_id: int, period: Period) -> ColumnElement[bool]:
    made = charges.c.created_at
    return (charges.c.vendor_id == vendor_id) & (made >= period.start) & (made < period.end)
