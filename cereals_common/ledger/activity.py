"""What the coordinator is doing, for progress bars, `status` and the console."""

from dataclasses import dataclass

from sqlalchemy import Connection, select, update

from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.pool import activity

HEARTBEAT_SECONDS = 10


@dataclass(frozen=True)
class Activity:
    paused: bool
    doing: str
    """Such as "scoring" or "waiting for approval"; empty when no coordinator runs."""
    done: int
    total: int
    """0 where the work has no measure."""


def get(tx: Connection) -> Activity:
    row = tx.execute(select(activity, Now().label("now"))).one()
    if row.now - row.updated_at > 6 * HEARTBEAT_SECONDS:
        return Activity(row.paused, "", 0, 0)
    return Activity(row.paused, row.doing, row.done, row.total)


def report(tx: Connection, doing: str, done: int = 0, total: int = 0) -> None:
    tx.execute(update(activity).values(doing=doing, done=done, total=total, updated_at=Now()))


def heartbeat(tx: Connection) -> None:
    tx.execute(update(activity).values(updated_at=Now()))


def pause(tx: Connection, paused: bool) -> None:
    tx.execute(update(activity).values(paused=paused))
