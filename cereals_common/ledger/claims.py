"""Choosing the tasks that a vendor is given: by type, by its share, and within the budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Double, Select, bindparam, exists, func, select, update

from cereals_common.ledger import budget, charges, standings
from cereals_common.ledger.counters import Counters
from cereals_common.ledger.schema.base import Id, Now
from cereals_common.ledger.schema.work import campaign, exclusions, tasks, vendors
from cereals_common.ledger.task import QUEUE_ORDER, SELECT_TASKS, Task, any_task
from cereals_common.ledger.tasks import counts
from cereals_common.tasks.refusals import Reason, RefusedError

if TYPE_CHECKING:
    from cereals_common.settings import Settings

_WAITING_SECONDS = 3600
"""A vendor counts as waiting for this long after it found every task leased to others."""
_VENDOR, _NOW = bindparam("vendor", type_=Id), bindparam("now", type_=Double)
_LOCK_VENDOR = select(vendors.c.revoked, vendors.c.turned_away_at, Now())
_LOCK_VENDOR = _LOCK_VENDOR.where(vendors.c.id == _VENDOR).with_for_update(key_share=True)
LIVE = (tasks.c.expires_at > _NOW) & (tasks.c.vendor_id == _VENDOR)
"""Selects the tasks that `vendor` holds at the time `now`."""
_OTHERS = select(func.count()).where(vendors.c.id != _VENDOR, standings.WORKING)
_SURVEY = select(
    select(func.count()).where(LIVE).scalar_subquery(),
    # The earliest expiry. Asked whether one has passed, PostgreSQL would read the whole table.
    select(func.min(tasks.c.expires_at)).where(tasks.c.expires_at.is_not(None)).scalar_subquery(),
    _OTHERS.scalar_subquery(),
    _OTHERS.where(vendors.c.turned_away_at + _WAITING_SECONDS > _NOW).scalar_subquery(),
    select(campaign.c.total).scalar_subquery(),
    standings.SUSPENDED,
)
_LOCKED = SELECT_TASKS.with_for_update(of=tasks, key_share=True, skip_locked=True)
_EXCLUDED = exists().where(
    exclusions.c.task_id == tasks.c.id,
    exclusions.c.vendor_id == _VENDOR,
    exclusions.c.until > bindparam("excluded_at"),
)
_CLAIM = _LOCKED.where(tasks.c.type == bindparam("type"), ~_EXCLUDED).limit(bindparam("count"))
_CLAIM_LAPSED = _CLAIM.where(tasks.c.expires_at <= _NOW).order_by(tasks.c.expires_at)
_CLAIM_QUEUED = _CLAIM.where(tasks.c.state == "queued").order_by(*QUEUE_ORDER)


class Empty(Enum):
    """Why no task was given."""

    NO_TASKS = auto()
    ALL_LEASED = auto()
    AWAITING_APPROVAL = auto()
    LEASE_LIMIT = auto()
    LEASES_ENDED = auto()
    CAMPAIGN_OVER = auto()
    SUSPENDED = auto()


@dataclass(frozen=True, slots=True)
class Claimant:
    """A locked vendor, and how the queue stands for it at the database's time `now`."""

    vendor_id: int
    now: float
    turned_away_at: float | None
    held: int
    """Its live leases."""
    earliest_expiry: float | None
    """Of anyone's lease."""
    others: int
    """How many other vendors may be given work."""
    others_waiting: int
    stored_total: str | None
    suspended: bool

    @classmethod
    def lock(cls, tx: Connection, vendor_id: int) -> "Claimant":
        """Lock a vendor's row, so that its calls take turns, and refuse one that is revoked."""
        revoked, turned_away_at, now = tx.execute(_LOCK_VENDOR, {"vendor": vendor_id}).one()
        if revoked:
            raise RefusedError(Reason.BAD_TOKEN, "the token has been revoked")
        survey = tx.execute(_SURVEY, {"vendor": vendor_id, "now": now}).one()
        return cls(vendor_id, now, turned_away_at, *survey)

    @property
    def any_lapsed(self) -> bool:
        """Whether anyone's lease has expired."""
        return self.earliest_expiry is not None and self.earliest_expiry <= self.now


def claim(
    counters: Counters, who: Claimant, types: Sequence[str], count: int, settings: "Settings"
) -> list[Task] | Empty:
    """Lock up to `count` tasks that a vendor may lease now, or say why there are none."""
    tx, limit = counters.tx, settings.tasks.max_leases
    if who.suspended:
        return Empty.SUSPENDED
    if who.others_waiting:
        found = counts(tx)
        share = math.ceil((found["queued"] + found["leased"]) / (1 + who.others_waiting))
        limit = min(limit, max(share, 1))
    if (count := min(count, limit - who.held)) <= 0:
        return Empty.LEASE_LIMIT
    queries = (_CLAIM_LAPSED, _CLAIM_QUEUED) if who.any_lapsed else (_CLAIM_QUEUED,)
    if charges.read_total(who.stored_total, settings):
        claimed = _within_budget(counters, who, types, count, settings)
    else:
        claimed = _first(tx, who, queries, types, count)
    if claimed:
        return claimed
    why = _why_none(tx, types, settings)
    # A vendor may ask many times a second, and each note waits for the disk.
    if why is Empty.ALL_LEASED and not who.held and who.now > (who.turned_away_at or 0) + 60:
        tx.execute(update(vendors).filter_by(id=who.vendor_id).values(turned_away_at=who.now))
    return why


def _first(
    tx: Connection, who: Claimant, queries: Sequence[Select[Any]], types: Sequence[str], count: int
) -> list[Task]:
    """Lock the first `count` tasks that the queries find, type by type."""
    # No task is kept from the only vendor there is.
    given = {
        "vendor": who.vendor_id,
        "now": who.now,
        "excluded_at": who.now if who.others else 1e18,
    }
    found: list[Task] = []
    for type_ in types:
        for query in queries:
            if (wanted := count - len(found)) > 0:
                found += map(Task.read, tx.execute(query, given | {"type": type_, "count": wanted}))
    return found


def _within_budget(
    counters: Counters, who: Claimant, types: Sequence[str], count: int, settings: "Settings"
) -> list[Task]:
    """Lock tasks whose maximum prices the total can reserve. An expired lease's already is."""
    tx = counters.tx
    if not (total := charges.read_total(budget.lock(tx), settings)):
        return []

    def attempt(lapsed: bool) -> list[Task]:
        room = budget.Room.to_lease(tx, total, settings.price.currency)
        if room.free < 0:  # the total was lowered
            return []
        queued = _CLAIM_QUEUED.where(room.fitting(room.free))
        found = _first(tx, who, (_CLAIM_LAPSED, queued) if lapsed else (queued,), types, count)
        found = [task for task in found if task.lease_id or room.take(room.maximum(task))]
        if found or room.free < room.unspent or not room.may_cut:
            return found
        last = _first(tx, who, [_CLAIM_QUEUED.where(room.fitting(room.free, cut=True))], types, 1)
        return [counters.move(task, "queued", **room.cut()) for task in last]

    if (claimed := attempt(who.any_lapsed)) or not who.any_lapsed:
        return claimed
    # Expired leases that this vendor cannot take over may be what holds the money.
    room = budget.Room.to_lease(tx, total, settings.price.currency)
    waiting = _CLAIM_QUEUED.where(room.fitting(room.unspent, cut=room.may_cut))
    if room.free >= 0 and not _first(tx, who, [waiting], types, 1):
        return []
    for row in tx.execute(_LOCKED.where(tasks.c.expires_at <= who.now)).all():
        counters.move(Task.read(row), "queued")
    return attempt(lapsed=False)


def _why_none(tx: Connection, types: Sequence[str], settings: "Settings") -> Empty:
    def any_in(*states: str) -> Any:
        return any_task(tasks.c.state.in_(states), tasks.c.type.in_(types))

    query = select(campaign.c.is_over, any_in("held"), any_in("queued", "leased"))
    is_over, held, offered = tx.execute(query).one()
    if (is_over and not (held or offered)) or budget.is_spent(tx, settings):
        return Empty.CAMPAIGN_OVER
    if held:
        return Empty.AWAITING_APPROVAL
    return Empty.ALL_LEASED if offered else Empty.NO_TASKS
