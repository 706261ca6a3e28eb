"""What the coordinator is doing, for progress bars, `status` and the console."""

from dataclasses import dataclass

from sqlalchemy import Connection, case, select, update

from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.pool import activity
from cereals_common.report.figures import duration

HEARTBEAT_SECONDS = 10
_SECONDS_TO_JUDGE = 3


@dataclass(frozen=True)
class Activity:
    paused: bool
    doing: str
    """Such as "scoring" or "waiting for approval"; empty when no coordinator runs."""
    done: int
    total: int
    """0 where the work has no measure."""
    seconds_left: float | None = None
    """At the rate so far; None until there is one."""

    def __str__(self) -> str:
        left = f", about {duration(self.seconds_left)} left" if self.seconds_left else ""
        return f"{self.doing} ({self.done:,} of {self.total:,}{left})" if self.total else self.doing


def get(tx: Connection) -> Activity:
    row = tx.execute(select(activity, Now().label("now"))).one()
    if row.now - row.updated_at > 6 * HEARTBEAT_SECONDS:
        return Activity(row.paused, "", 0, 0)
    left = None
    if row.first_at and row.now > row.first_at + _SECONDS_TO_JUDGE and row.done > row.first_done:
        left = (row.total - row.done) * (row.now - row.first_at) / (row.done - row.first_done)
    return Activity(row.paused, row.doing, row.done, row.total, left)


def report(tx: Connection, doing: str, done: int = 0, total: int = 0) -> None:
    goes_on = (activity.c.doing == doing) & (activity.c.done <= done) & (activity.c.total > 0)
    first = {
        "first_at": case((goes_on, activity.c.first_at), else_=Now()),
        "first_done": case((goes_on, activity.c.first_done), else_=done),
    }
    tx.execute(
        update(activity).values(doing=doing, done=done, total=total, updated_at=Now(), **first)
    )


def heartbeat(tx: Connection) -> None:
    tx.execute(update(activity).values(updated_at=Now()))


def pause(tx: Connection, paused: bool) -> None:
    tx.execute(update(activity).values(paused=paused))
