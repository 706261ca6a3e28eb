"""The total budget: the one figure that every process obeys, and what it leaves room for.

Tasks are published while their expected prices fit. A task's maximum price is reserved when it is
leased, and leases take turns to do so, which keeps the total hard.
"""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Select,
    bindparam,
    func,
    select,
    true,
    update,
)

from cereals_common.errors import CerealsError, UsageError
from cereals_common.ledger import charges
from cereals_common.ledger.counters import changing
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.work import campaign, tallies, tasks, vendors
from cereals_common.ledger.task import OPEN, Task, any_task
from cereals_common.settings.money import Budget, Figure, counted_figure

if TYPE_CHECKING:
    from cereals_common.settings import Settings

_LAST_SHARE = Decimal("0.1")
"""With more than this share of the total left, the last task's maximum is cut to what is left."""
_IS_LEASED = tasks.c.expires_at.is_not(None)
_LOCK = select(campaign.c.total).with_for_update(key_share=True)
_COLUMNS: dict[Figure, tuple[Column[Any], Column[Any], Column[Any]]] = {
    "price": (tallies.c.spent, tasks.c.max_price, tasks.c.expected_price),
    "clicks": (tallies.c.paid_clicks, tasks.c.max_clicks, tasks.c.expected_clicks),
    "pixels": (tallies.c.pixels, tasks.c.pixels, tasks.c.pixels),
}
"""For each figure that a budget may count: what is paid, a task's maximum and its expectation."""


def set_total(tx: Connection, total: Budget | None, settings: "Settings") -> None:
    """Put a total in force for every process. It outranks what the settings say now."""
    total = _checked(total, settings)
    values = {"total": total.typed() if total else charges.NO_TOTAL, "is_over": False}
    if wanted := _wanted(settings):
        values["settings_total"] = wanted
    with changing(tx):
        # Leases that are being given have not seen the new total, so they are waited for.
        tx.execute(select(vendors.c.id).order_by(vendors.c.id).with_for_update(key_share=True))
        tx.execute(update(campaign).values(values))


def adopt(tx: Connection, settings: "Settings") -> None:
    """Put the settings' total in force if it has changed. Services call this as they start."""
    row = tx.execute(select(campaign)).one()
    if row.total is None or pending(tx, settings):
        set_total(tx, settings.budget.total, settings)
    if row.settings_total != _wanted(settings):
        tx.execute(update(campaign).values(settings_total=_wanted(settings)))
    _checked(charges.total_in_force(tx, settings), settings)


def pending(tx: Connection, settings: "Settings") -> str | None:
    """A notice that the settings' total has changed and is not yet in force, if that is so."""
    row, wanted = tx.execute(select(campaign)).one(), _wanted(settings)
    if row.total is None or wanted == row.settings_total or wanted == row.total:
        return None
    if wanted is None and row.total != row.settings_total:  # the total came from the command
        return None
    return (
        f"budget.total is now {wanted or 'unset'} in the settings, which is NOT YET IN FORCE; "
        f"restart the services, or run `cereals budget set {wanted or charges.NO_TOTAL}`"
    )


def notices(tx: Connection, settings: "Settings") -> list[str]:
    """Sentences for the owner, where the total is not what it may seem or is used up."""
    found = [pending(tx, settings)]
    if total := charges.total_in_force(tx, settings):
        room = Room.to_lease(tx, total, settings.price.currency)
        if room.free < min(room.unspent, Decimal(0)):
            most = replace(total, amount=total.amount - room.free)
            found.append(f"tasks that were leased before it was lowered may bring it to {most}")
        elif is_spent(tx, settings):
            found.append("it pays for no more tasks; raise it with `cereals budget set`")
    return [notice for notice in found if notice]


@dataclass
class Room:
    """What a total leaves for more tasks, in the figure that it counts."""

    total: Budget
    currency: str
    unspent: Decimal
    free: Decimal
    """`unspent`, less what is taken by the tasks that are already counted."""

    @classmethod
    def to_publish(cls, tx: Connection, settings: "Settings") -> "Room | None":
        """The room beside the open tasks' expected prices; None where no total is set."""
        totals = charges.totals(tx, settings)
        total, left, free = _checked(totals.total, settings), totals.left, totals.uncommitted
        if not (total and left and free):
            return None
        return cls(total, settings.price.currency, left.amount, free.amount)

    @classmethod
    def to_lease(cls, tx: Connection, total: Budget, currency: str) -> "Room":
        """The room beside the leased tasks' maximum prices. Hold `lock` to act on it."""
        query = _paid_and_leased(counted_figure(total.unit, currency))
        paid, leased = tx.execute(query, {"currency": currency}).one()
        unspent = total.amount - (paid or 0)
        return cls(total, currency, unspent, unspent - (leased or 0))

    @property
    def figure(self) -> Figure:
        return counted_figure(self.total.unit, self.currency)

    @property
    def may_cut(self) -> bool:
        """Whether so much is left that a task is better given a lower maximum than not leased."""
        return self.unspent > _LAST_SHARE * self.total.amount

    def maximum(self, task: Task) -> Decimal:
        """The most that a task takes from the total."""
        return self._amount(task, _COLUMNS[self.figure][1])

    def expectation(self, task: Task) -> Decimal:
        """What a task is expected to take from the total."""
        return self._amount(task, _COLUMNS[self.figure][2])

    def could_lease(self, task: Task) -> bool:
        """Whether a task could be leased once no other is."""
        return (self.expectation if self.may_cut else self.maximum)(task) <= self.unspent

    def take(self, amount: Decimal) -> bool:
        """Count `amount` as taken, if it is free."""
        if fits := amount <= self.free:
            self.free -= amount
        return fits

    def fitting(self, amount: Decimal, cut: bool = False) -> ColumnElement[bool]:
        """Selects the tasks whose maximum, or with `cut` whose expectation, is within `amount`."""
        column = _COLUMNS[self.figure][2 if cut else 1]
        if self.figure == "price":  # the column holds millionths in 63 bits
            return (column <= min(amount, Decimal(10**12))) | (tasks.c.currency != self.currency)
        return column <= int(amount)

    def cut(self) -> dict[str, Any]:
        """The new maximum of a last task: all that is free."""
        if self.figure == "price":
            return {"max_price": self.free.quantize(Decimal("1e-6"), "ROUND_DOWN")}
        return {"max_clicks": int(self.free)}

    def _amount(self, task: Task, column: Column[Any]) -> Decimal:
        counts = self.figure != "price" or task.currency == self.currency
        return Decimal(getattr(task, column.name) if counts else 0)


def lock(tx: Connection) -> str | None:
    """Wait for the turn to commit more of the budget, and give the stored total."""
    stored: str | None = tx.scalar(_LOCK)
    return stored


def require_room(tx: Connection, task: Task, charge: charges.Charge) -> None:
    """Raise unless the total can pay a charge that no lease has reserved, as for late work."""
    if total := charges.read_total(lock(tx)):
        room = Room.to_lease(tx, total, total.currency or task.currency)
        paid = replace(task, max_price=charge.amount, max_clicks=charge.paid_clicks)
        if not room.take(room.maximum(paid)):
            raise CerealsError(
                f"the budget of {total} has no room to pay for task {task.name}; "
                "raise it with `cereals budget set`"
            )


def is_spent(tx: Connection, settings: "Settings") -> bool:
    """Whether no lease is live, and the total can pay for none of the tasks that wait."""
    if not (total := charges.total_in_force(tx, settings)):
        return False
    last_expiry = select(func.max(tasks.c.expires_at)).where(_IS_LEASED).scalar_subquery()
    if tx.scalar(select(last_expiry > Now())):
        return False
    room = Room.to_lease(tx, total, settings.price.currency)
    is_open = tasks.c.state.in_(OPEN)
    payable = any_task(is_open, room.fitting(room.unspent, cut=room.may_cut))
    any_waits, any_payable = tx.execute(select(any_task(is_open), payable)).one()
    return not any_payable if any_waits else room.unspent <= 0


@cache
def _paid_and_leased(figure: Figure) -> Select[Any, Any]:
    """Both sums in one statement, so that a submission cannot fall between them."""
    paid, maximum, _ = _COLUMNS[figure]

    def counted(currency: Column[Any]) -> ColumnElement[bool]:
        return currency == bindparam("currency") if figure == "price" else true()

    leased = counted(tasks.c.currency) & _IS_LEASED
    return select(
        select(func.sum(paid)).where(counted(tallies.c.currency)).scalar_subquery(),
        select(func.sum(maximum)).where(leased).scalar_subquery(),
    )


def _wanted(settings: "Settings") -> str | None:
    """The settings' total, as it would be stored."""
    total = settings.budget.total
    return total.in_currency(settings.price.currency).typed() if total else None


def _checked(total: Budget | None, settings: "Settings") -> Budget | None:
    """Name a total's currency, refusing one that does not go with the prices."""
    currency = settings.price.currency
    if currency and total is None:
        raise UsageError(
            f"prices are in {currency}, so spending needs a limit: run "
            f"`cereals budget set 300 {currency}`, or set budget.total"
        )
    return total.in_currency(currency) if total else None
