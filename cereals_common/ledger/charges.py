"""Money: charges and their reversals, what is left of the budget, and vendors' statements."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, insert, select

from cereals_common.errors import UsageError
from cereals_common.ledger.counters import Counters
from cereals_common.ledger.schema.work import annotations, campaign, charges, tallies, tasks
from cereals_common.ledger.task import Task
from cereals_common.settings.money import Budget, counted_figure

if TYPE_CHECKING:
    from cereals_common.settings import Settings

NO_TOTAL = "none"
"""Stored, and typed, in place of a total budget where there is no limit."""
_EARLIER = select(func.count()).where(
    charges.c.annotation_id == bindparam("annotation"), charges.c.is_reversal == bindparam("back")
)
_INSERT = insert(charges).values(sequence=_EARLIER.scalar_subquery())
_LEASED = select(func.sum(tasks.c.max_price)).where(tasks.c.expires_at.is_not(None))
_SUMS = {
    "price": ("spent", "expected", "reserved"),
    "clicks": ("paid_clicks", "expected_clicks", "reserved_clicks"),
    "pixels": ("pixels", "reserved_pixels", "reserved_pixels"),
}
"""For each figure that a budget may count, the tallies of what is paid, expected and the most."""
_parse = lru_cache(maxsize=4)(Budget.parse)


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
    """In the rate card's currency, as are the next two."""
    expected: Decimal
    """What the open tasks are expected to earn."""
    reserved: Decimal
    """The sum of their maximum prices."""
    most: Decimal
    """The most that they can earn: `reserved`, or less where the total does not allow that."""
    total: Budget | None
    """The total budget that is in force."""
    left: Budget | None
    """The total, less what is paid."""
    uncommitted: Budget | None
    """`left`, less what the open tasks are expected to take."""
    overbooked: bool = False
    """Whether the open tasks' maximum prices add up to more than `left`."""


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
    counters.tx.execute(_INSERT, row | {"annotation": annotation_id, "back": sign < 0})
    counters.add(task, vendor_id, sign, spent=charge.amount, pixels=task.pixels, **clicks)


def first(tx: Connection, annotation_id: int) -> Charge | None:
    """What an annotation earned when it was accepted."""
    query = select(*charges.c["amount", "clicks", "paid_clicks"])
    row = tx.execute(query.filter_by(annotation_id=annotation_id, is_reversal=False)).first()
    return Charge(*row) if row else None


def totals(tx: Connection, settings: "Settings", round_number: int | None = None) -> Totals:
    """Sum what the project, or one round, has paid and offered. The budget is the project's."""
    rows = tx.execute(select(tallies)).all()
    for other in {row.currency for row in rows} - {"", settings.price.currency}:
        if sum(row.spent + row.reserved for row in rows if row.currency == other):
            raise UsageError(
                f"price.currency is {settings.price.currency or 'unset'}, but the project has "
                f"spent or reserved {other}, which the budget must go on counting; set it back "
                f"to {other}, and give any new rates in that"
            )
    priced = [row for row in rows if row.currency == settings.price.currency]
    total = left = uncommitted = total_in_force(tx, settings)
    payable, overbooked = Decimal("Infinity"), False
    if total:
        figure = counted_figure(total.unit, settings.price.currency)
        counted = priced if figure == "price" else rows
        paid, expected, most = _SUMS[figure]
        left = total.less(sum(getattr(row, paid) for row in counted))
        uncommitted = left.less(_expected(counted, expected, most))
        overbooked = sum(getattr(row, most) for row in counted) > left.amount
        if figure == "price":  # a lease that was given before the total was lowered is honoured
            payable = max(left.amount, tx.scalar(_LEASED) or Decimal(0))
    if round_number is not None:
        rows = [row for row in rows if row.round_number == round_number]
        priced = [row for row in priced if row.round_number == round_number]
    reserved = sum((row.reserved for row in priced), Decimal(0))
    return Totals(
        clicks=sum(row.clicks for row in rows),
        pixels=sum(row.pixels for row in rows),
        spent=sum((row.spent for row in priced), Decimal(0)),
        expected=min(_expected(priced, "expected", "reserved"), payable),
        reserved=reserved,
        most=min(reserved, payable),
        total=total,
        left=left,
        uncommitted=uncommitted,
        overbooked=overbooked,
    )


def total_in_force(tx: Connection, settings: "Settings") -> Budget | None:
    """The total budget that every process obeys."""
    return read_total(tx.scalar(select(campaign.c.total)), settings)


def read_total(stored: str | None, settings: "Settings | None" = None) -> Budget | None:
    """Read `campaign.total`. Until any is stored, the total is that of the settings."""
    if stored is None:
        total = settings.budget.total if settings else None
        return total.in_currency(settings.price.currency) if total and settings else None
    return None if stored == NO_TOTAL else _parse(stored)


def _expected(rows: Sequence[Row[Any]], expected: str, most: str) -> Decimal:
    """Sum an expectation, within the maximum: a rollback to 0.1.0 keeps up only the maximum."""
    sums = (sum((getattr(row, name) for row in rows), Decimal(0)) for name in (expected, most))
    return max(min(sums), Decimal(0))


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
