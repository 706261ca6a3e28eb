from decimal import Decimal

import pytest
from pydantic import ValidationError

from cereals_common.settings import Settings
from cereals_common.settings.money import Budget, BudgetSettings, RateCard, format_amount
from cereals_common.tasks.effort import Effort


@pytest.mark.parametrize(
    ("typed", "amount", "unit"),
    [("5_000 Clicks", 5000, "clicks"), ("2e6pixels", 2e6, "pixels"), (" 0.5 money", 0.5, "money")],
)
def test_a_budget_is_read_with_its_unit_and_written_back(typed, amount, unit):
    settings = BudgetSettings(total=typed)
    assert settings.total == Budget(Decimal(amount), unit)
    assert BudgetSettings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"budget": {"total": 5000}}, "then its unit"),
        ({"budget": {"total": "5,000 clicks"}}, "without commas"),
        ({"budget": {"total": "1e999999 clicks"}}, "less than"),
        ({"budget": {"round": "5 money"}}, "needs price.currency"),
        ({"price": {"currency": "USD"}, "budget": {"total": "5 EUR"}}, "price.currency is USD"),
        ({"price": {"per_click": 0.002}}, "set currency"),
        ({"price": {"fee": "0.0000001"}}, "6 decimal places"),
        ({"tasks": {"prelabels": True}}, "price.fee"),
        ({"gateway": {"certificate": "chain.pem"}}, "both certificate and private_key"),
    ],
)
def test_terms_that_do_not_add_up_are_refused(given, words):
    with pytest.raises(ValidationError, match=words):
        Settings(**given)


def test_rates_typed_as_floats_are_exact():
    card = RateCard(currency="EUR", fee=0.1, per_click=0.002)
    assert card.price(100) == Decimal("0.3")
    assert card.fee_clicks == 50
    assert [card.cost(unit, 100, 64) for unit in ("clicks", "pixels")] == [100, 64]


def test_each_kind_of_effort_has_its_rate_and_an_answer_costs_a_click_by_default():
    card = RateCard(currency="EUR", fee=0.1, per_click=0.002, per_shape=0.03)
    assert card.price(Effort(tasks=1, shapes=2, clicks=10)) == Decimal("0.18")
    assert card.price(Effort(answers=10)) == Decimal("0.02")
    assert RateCard(per_answer=2).cost("clicks", Effort(answers=10), 10) == 20


def test_budgets_are_shown_with_commas_and_stored_without():
    budget = Budget.parse("1500 usd")
    assert (str(budget), budget.typed()) == ("1,500.00 USD", "1500.00 USD")
    assert Budget.parse("1500 money").in_currency("USD") == budget


def test_amounts_have_no_exponent_and_money_has_cents():
    amounts = [Decimal(text) for text in ("1E+2", "0.900", "1E-6", "-0.058")]
    assert [*map(format_amount, amounts)] == ["100", "0.9", "0.000001", "-0.058"]
    assert [format_amount(amount, "USD") for amount in amounts[:2]] == ["100.00", "0.90"]
