"""What a task costs, and how much may be spent."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_serializer, model_validator
from pydantic.dataclasses import dataclass

from cereals_common.settings.section import Section

PLACES = 6
Amount = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=PLACES)]
Unit = Literal["clicks", "pixels", "money"]


def format_amount(amount: Decimal, currency: str = "") -> str:
    """Write an amount exactly, without an exponent or a unit; money shows at least its cents."""
    whole, _, fraction = f"{amount:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(2 if currency else 0, '0')}".rstrip(".")


@dataclass(frozen=True)
class Budget:
    """An amount with its unit, typed as `5000 clicks`, `2000000 pixels` or `300 money`."""

    amount: Annotated[Decimal, Field(ge=0, le=10**18)]
    unit: Unit

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: Any) -> Any:
        if not isinstance(given, str | int | float):
            return given
        match = re.fullmatch(r"([\d_.e+]+)\s*(clicks|pixels|money)", str(given).strip().lower())
        if not match:
            raise ValueError(
                f"{given!r} is not a budget; write a number without commas and then its unit, "
                "as in '5000 clicks', '2000000 pixels' or '300 money'"
            )
        return {"amount": match[1], "unit": match[2]}

    @model_serializer
    def __str__(self) -> str:
        return f"{format_amount(self.amount)} {self.unit}"


class RateCard(Section):
    """What vendors are paid. A lease keeps the rates that it was given."""

    currency: str = Field("", pattern=r"^([A-Z]{3})?$")
    """A code such as USD; it requires `budget.total`. Unset, prices are counted in clicks."""
    fee: Amount = Decimal(0)
    """Paid for each task. With a fee, the regions of one image travel together."""
    per_click: Amount = Decimal(1)
    """Paid for each click."""

    @model_validator(mode="after")
    def _counts_something(self) -> Self:
        if not self.currency and self.per_click != 1:
            raise ValueError(f"per_click is {self.per_click}, which is money: set currency too")
        if not (self.fee or self.per_click):
            raise ValueError("fee and per_click are both 0; set at least one")
        return self

    @property
    def fee_clicks(self) -> float:
        """How many clicks the fee is worth; where clicks are free, more than any task takes."""
        return float(self.fee / self.per_click) if self.per_click else 1e6

    def price(self, clicks: float) -> Decimal:
        return self.fee + self.per_click * Decimal(clicks)

    def cost(self, unit: Unit, clicks: float, pixels: int) -> Decimal:
        """What one task takes from a budget in `unit`."""
        return self.measure(unit, self.price(clicks), clicks, pixels)

    def measure(self, unit: Unit, price: Decimal, clicks: float, pixels: int) -> Decimal:
        """Pick the price, clicks or pixels, as `unit` says; a fee in clicks counts as clicks."""
        if unit == "pixels":
            return Decimal(pixels)
        return Decimal(clicks) if unit == "clicks" and self.currency else price


class BudgetSettings(Section):
    """How much is bought."""

    total: Budget | None = None
    """A hard limit on all that is paid, such as `50000 clicks` or `300 money`. Unset, none."""
    round: Budget | None = None
    """What one round aims to spend, by predicted price. Unset, it grows with what is labelled."""

    def check(self, price: RateCard) -> None:
        """Raise `ValueError` unless these budgets go with the rate card."""
        if price.currency and self.total is None:
            raise ValueError(f"prices are in {price.currency}: set budget.total, as in '300 money'")
        for budget in (self.total, self.round):
            if budget and budget.unit == "money" and not price.currency:
                raise ValueError(f"the budget '{budget}' needs price.currency and its rates")
