"""Work summed by round, by vendor and by annotator, at a cost that does not grow with the tasks."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import reduce
from operator import add

from sqlalchemy import Connection, case, func, select

from cereals_common.ledger import checks
from cereals_common.ledger.schema.work import STATES, annotations, tallies, vendors

RECENT = 20_000
"""How many of the latest annotations `by_annotator` reads."""


@dataclass(frozen=True)
class RoundSums:
    tasks: int = 0
    held: int = 0
    done: int = 0
    clicks: int = 0
    spent: Decimal = Decimal(0)


@dataclass(frozen=True)
class Record:
    """How an annotator, or a whole vendor, has worked. Checks count from the project's start."""

    vendor: str
    annotator: str = ""
    submissions: int = 0
    rejected: int = 0
    clicks: int = 0
    seconds: float = 0
    timed_clicks: int = 0
    """The clicks of the submissions that said how long they took."""
    checks: int = 0
    agreed: float = 0
    """The sum of the checks' agreement."""

    @property
    def agreement(self) -> float | None:
        return self.agreed / self.checks if self.checks else None


def by_round(tx: Connection, currency: str) -> dict[int, RoundSums]:
    counts = reduce(add, tallies.c[STATES]), *tallies.c["held", "done", "clicks"]
    spent = func.sum(tallies.c.spent).filter(tallies.c.currency == currency)
    query = select(tallies.c.round_number, spent, *(func.sum(each) for each in counts))
    return {
        number: RoundSums(int(tasks), int(held), int(done), int(clicks), paid or Decimal(0))
        for number, paid, tasks, held, done, clicks in tx.execute(query.group_by("round_number"))
    }


def by_annotator(tx: Connection) -> list[Record]:
    """Each annotator who has recent work or any check, by vendor and name."""
    newest = tx.scalar(select(func.max(annotations.c.id))) or 0
    # The limit keeps the planner on the primary key, off the vendors' indexes.
    recent = (
        select(*annotations.c["vendor_id", "annotator", "verdict", "clicks", "seconds"])
        .where(annotations.c.id > newest - RECENT)
        .order_by(annotations.c.id.desc())
        .limit(RECENT)
        .subquery()
    )
    who = vendors.c.name, recent.c.annotator
    query = select(
        *who,
        func.count(),
        func.count().filter(recent.c.verdict == "rejected"),
        func.sum(recent.c.clicks),
        func.coalesce(func.sum(recent.c.seconds), 0),
        func.sum(case((recent.c.seconds > 0, recent.c.clicks), else_=0)),
    ).join_from(recent, vendors, vendors.c.id == recent.c.vendor_id)
    rows = tx.execute(query.group_by(*who))
    found = {
        (vendor, name): Record(vendor, name, count, rejected, int(clicks), seconds, int(timed))
        for vendor, name, count, rejected, clicks, seconds, timed in rows
    }
    for marks in checks.quality(tx):
        if marks.annotator is not None:
            key, agreed = (marks.vendor, marks.annotator), marks.checks * marks.agreement
            found[key] = replace(found.get(key, Record(*key)), checks=marks.checks, agreed=agreed)
    return [found[key] for key in sorted(found)]


def of_vendor(vendor: str, annotators: list[Record]) -> Record:
    """The sum of those of `annotators` who work for a vendor."""
    own = [[*vars(record).values()][2:] for record in annotators if record.vendor == vendor]
    return Record(vendor, "", *map(sum, zip(*own, strict=True)))
