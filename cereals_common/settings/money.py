"""What a task costs, and how much may be spent."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter, ValidationError, model_serializer, model_validator
from pydantic.dataclasses import dataclass

from cereals_common.errors import UsageError
from cereals_common.settings.section import Section
from cereals_common.tasks.effort import Effort, drawing_effort

PLACES = 6
Amount = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=PLACES)]
Unit = Literal["clicks", "pixels", "money"]
Figure = Literal["price", "clicks", "pixels"]
"""Which of a task's figures a budget counts."""


def format_amount(amount: Decimal, currency: str = "", separator: str = "") -> str:
    """Write an amount exactly, without an exponent or a unit; money shows at least its cents."""
    whole, _, fraction = f"{amount:{separator}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2 if currency else 0, '0')}".rstrip(".")


def describe(amount: Decimal, currency: str) -> str:
    """Write a price for people to read: "1,500.00 USD" or, with no currency, "1,500 clicks"."""
    return f"{format_amount(amount, currency, ',')} {currency or 'clicks'}"


@dataclass(frozen=True)
class Budget:
    """An amount with its unit, typed as `300 USD`, `5000 clicks` or `2000000 pixels`."""

    amount: Annotated[Decimal, Field(ge=0, le=10**18)]
    unit: Unit
    currency: str = ""
    """Of money. `300 money` leaves it to the rate card."""

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: Any) -> Any:
        if not isinstance(given, str | int | float):
            return given
        typed = str(given).strip().lower()
        if not (match := re.fullmatch(r"([\d_.e+]+)\s*(clicks|pixels|money|([a-z]{3}))", typed)):
            raise ValueError(
                f"{given!r} is not a budget; write a number without commas and then its unit, "
                "as in '300 USD', '5000 clicks' or '2000000 pixels'"
            )
        amount, unit, code = match.groups("")
        return {"amount": amount, "unit": "money" if code else unit, "currency": code.upper()}

    @classmethod
    def parse(cls, typed: str) -> "Budget":
        """Read a budget as it is typed, or raise `UsageError`."""
        try:
            return TypeAdapter(cls).validate_python(typed)
        except ValidationError as error:
            problem = error.errors()[0]
            cause = problem.get("ctx", {}).get("error")
            raise UsageError(str(cause or f"{typed!r} is not a budget: {problem['msg']}")) from None

    @model_serializer
    def typed(self) -> str:
        """The budget as it is typed and stored, without commas."""
        return f"{format_amount(self.amount, self.currency)} {self.currency or self.unit}"

    def __str__(self) -> str:
        return f"{format_amount(self.amount, self.currency, ',')} {self.currency or self.unit}"

    def less(self, amount: Decimal | int) -> "Budget":
        """What is left after `amount` is taken, which is never below 0."""
        return Budget(max(self.amount - amount, Decimal(0)), self.unit, self.currency)

    def in_currency(self, currency: str) -> "Budget":
        """Name the rate card's `currency` in a budget of money; refuse one in any other."""
        if self.unit != "money":
            return self
        if not currency:
            raise UsageError(f"the budget '{self}' needs price.currency and its rates")
        if self.currency not in ("", currency):
            raise UsageError(f"the budget is '{self}', but price.currency is {currency}")
        return Budget(self.amount, "money", currency)


def counted_figure(unit: Unit, currency: str) -> Figure:
    """What a budget in `unit` counts. With no currency, the price is itself in clicks."""
    return unit if unit == "pixels" or (unit == "clicks" and currency) else "price"


class Rates(NamedTuple):
    """The rates that a task was published at, or that a lease was given."""

    fee: Decimal
    per_click: Decimal
    per_shape: Decimal
    per_answer: Decimal

    def price(self, effort: Effort) -> Decimal:
        """What `effort` earns, before any maximum."""
        counts = effort.tasks, effort.clicks, effort.shapes, effort.answers
        return sum((rate * Decimal(n) for rate, n in zip(self, counts, strict=True)), Decimal(0))


class RateCard(Section):
    """What vendors are paid. A lease keeps the rates that it was given."""

    currency: str = Field("", pattern=r"^([A-Z]{3})?$")
    """A code such as USD; it requires a total budget. Unset, prices are counted in clicks."""
    fee: Amount = Decimal(0)
    """Paid for each drawn task. With a fee, the regions of one image travel together."""
    per_click: Amount = Decimal(1)
    """Paid for each click."""
    per_shape: Amount = Decimal(0)
    """Paid for each shape in the resulting labels, which suits vendors who draw with assistance."""
    per_answer: Amount | None = Field(default=None, gt=0)
    """Paid for each answer to a question. Unset, the same as a click."""

    @model_validator(mode="after")
    def _counts_something(self) -> Self:
        if not self.currency and self.per_click != 1:
            raise ValueError(f"per_click is {self.per_click}, which is money: set currency too")
        if not (self.fee or self.per_click or self.per_shape):
            raise ValueError("fee, per_click and per_shape are all 0; set at least one")
        return self

    @property
    def rates(self) -> Rates:
        return Rates(self.fee, self.per_click, self.per_shape, self.per_answer or self.per_click)

    @property
    def fee_clicks(self) -> float:
        """How many clicks the fee is worth; where drawing is free, more than any task takes."""
        click = self.price(1) - self.fee
        return float(self.fee / click) if click else 1e6

    def price(self, effort: Effort | float) -> Decimal:
        """What one task earns. A plain number is the predicted clicks of a drawn task."""
        return self.rates.price(_as_effort(effort))

    def cost(self, unit: Unit, effort: Effort | float, pixels: int) -> Decimal:
        """What one task takes from a budget in `unit`; `effort` is as for `price`."""
        effort = _as_effort(effort)
        if (figure := counted_figure(unit, self.currency)) == "price":
            return self.price(effort)
        return Decimal(effort.all_clicks if figure == "clicks" else pixels)


def _as_effort(effort: Effort | float) -> Effort:
    return effort if isinstance(effort, Effort) else drawing_effort(effort)


class BudgetSettings(Section):
    """How much is bought."""

    total: Budget | None = None
    """A hard limit on all that is paid, such as `300 USD` or `50000 clicks`. A change takes effect
    when the services next start; `cereals budget set` changes it at once. Unset, none."""
    round: Budget | None = None
    """What one round aims to spend, by predicted price. Unset, it grows with what is labelled."""

    def check(self, price: RateCard) -> None:
        """Raise `ValueError` unless these budgets go with the rate card."""
        try:
            for budget in filter(None, (self.total, self.round)):
                budget.in_currency(price.currency)
        except UsageError as error:
            raise ValueError(error) from None
