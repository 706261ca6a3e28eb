"""Changing tasks together with the running sums that count them.

The project's own changes take turns under one lock, and vendors' changes do not. Each side has
sums of its own, and writes them last and in order, so neither can deadlock the other.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from sqlalchemy import Connection, bindparam, func, select, update

from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema.work import tallies, tasks
from cereals_common.ledger.task import OPEN, Task

_PROJECT_LOCK = 0xCE8EA15
_KEYS = [column.name for column in tallies.primary_key]
_SUMS = [column.name for column in tallies.c if not column.primary_key]
_ADD = (
    update(tallies)
    .where(*(tallies.c[key] == bindparam(f"_{key}") for key in _KEYS))
    .values({name: tallies.c[name] + bindparam(f"_{name}") for name in _SUMS})
)
_UPDATE_TASK = update(tasks).where(tasks.c.id == bindparam("task"))
_UNLEASED = {"lease_id": None, "vendor_id": None, "expires_at": None}


@dataclass
class Counters:
    """The changes to the sums that one transaction has yet to write."""

    tx: Connection
    vendor_id: int
    changes: defaultdict[tuple[int, str, int], dict[str, Any]] = field(
        default_factory=lambda: defaultdict(lambda: dict.fromkeys(_SUMS, 0))
    )

    def move(self, task: Task, state: str, **values: Any) -> Task:
        """Put a locked task in a state, ending its lease unless `values` give it one."""
        values = {**_UNLEASED, **values, "state": state}
        self.tx.execute(_UPDATE_TASK, {"task": task.id, **values})
        moved = replace(task, **values)
        self.count(task, -1)
        self.count(moved)
        return moved

    def count(self, task: Task, sign: int = 1) -> None:
        """Add a task to the sums of its state or, with a `sign` of -1, take it out."""
        self.add(task, self.vendor_id, sign, **{task.state: 1})
        if task.state in OPEN:
            self.add(
                task,
                self.vendor_id,
                sign,
                reserved=task.max_price,
                reserved_clicks=task.max_clicks,
                reserved_pixels=task.pixels,
                expected=task.expected_price,
                expected_clicks=task.expected_clicks,
            )

    def add(self, task: Task, vendor_id: int, sign: int, **amounts: int | Decimal) -> None:
        sums = self.changes[task.round_number, task.currency, vendor_id]
        for name, amount in amounts.items():
            sums[name] += sign * amount

    def write(self) -> None:
        for key, sums in sorted(self.changes.items()):
            row = dict(zip(_KEYS, (*key, bool(self.vendor_id)), strict=True))
            values = {f"_{name}": value for name, value in (row | sums).items()}
            if not self.tx.execute(_ADD, values).rowcount:
                zeros = row | dict.fromkeys(_SUMS, 0)
                self.tx.execute(upsert(self.tx, tallies).on_conflict_do_nothing(), zeros)
                self.tx.execute(_ADD, values)
        self.changes.clear()


@contextmanager
def changing(tx: Connection, vendor_id: int = 0) -> Iterator[Counters]:
    """Change tasks on behalf of a vendor or, by default, of the project."""
    if not vendor_id and tx.dialect.name == "postgresql":
        tx.execute(select(func.pg_advisory_xact_lock(_PROJECT_LOCK)))
    counters = Counters(tx, vendor_id)
    yield counters
    counters.write()
