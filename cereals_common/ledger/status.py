"""Where a project stands, in one record."""

from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import Connection

from cereals_common.ledger import (
    activity,
    budget,
    charges,
    leases,
    models,
    pool,
    rounds,
    standings,
    tasks,
)
from cereals_common.settings import Settings


@dataclass(frozen=True)
class Status:
    images: int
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
    miou: float | None
    """The current model's."""


def read(tx: Connection, settings: Settings) -> Status:
    now, totals = activity.get(tx), charges.totals(tx, settings)
    round_, model = rounds.latest(tx), models.current(tx)
    return Status(
        images=pool.count(tx),
        set_aside=pool.set_aside_count(tx),
        rounds=rounds.published_count(tx),
        step=round_.step if round_ and round_.step != "published" else None,
        activity=f"{now.doing} ({now.done:,} of {now.total:,})" if now.total else now.doing or None,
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
        miou=model.miou if model else None,
    )
