"""Which vendors and annotators are named or suspended, and the owner's decisions about them."""

from dataclasses import dataclass
from shlex import quote
from typing import Any, Literal

from sqlalchemy import Connection, bindparam, exists, select, update

from cereals_common.errors import NotFoundError
from cereals_common.ledger.counters import changing
from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema.base import Id, Now
from cereals_common.ledger.schema.quality import standings
from cereals_common.ledger.schema.work import annotations, vendors
from cereals_common.tasks.refusals import Reason, RefusedError

Worker = tuple[int, str]
"""A vendor's id and an annotator's, which is empty for the vendor as a whole."""
State = Literal["active", "named", "suspended", "exempt"]

_BARRED = standings.c.state == "suspended"
WORKING = ~vendors.c.revoked & ~exists().where(
    _BARRED, standings.c.vendor_id == vendors.c.id, standings.c.annotator == ""
)
"""Whether a row of `vendors` may be given work."""
_OWN = exists().where(_BARRED, standings.c.vendor_id == bindparam("vendor", type_=Id))
SUSPENDED = _OWN.where(standings.c.annotator == "")
"""Whether the vendor whose id is bound to `vendor` is suspended."""
_EITHER = select(
    _OWN.where((standings.c.annotator == "") | (standings.c.annotator == bindparam("who")))
)


@dataclass(frozen=True)
class Standing:
    state: State = "active"
    reason: str = ""
    since: float = 0
    """When the owner last reinstated it; earlier work is not held against it."""


@dataclass(frozen=True)
class Concern:
    """A vendor, or one of its annotators, about whom the owner should decide."""

    vendor: str
    annotator: str
    """Empty for the vendor as a whole."""
    suspended: bool
    reason: str

    def __str__(self) -> str:
        who = f"Annotator {self.annotator} of" if self.annotator else "Vendor"
        names = " ".join(quote(name) for name in (self.vendor, self.annotator) if name)
        return (
            f"{who} {self.vendor} {'is suspended' if self.suspended else 'needs a look'}: "
            f"{self.reason}. Decide with `cereals vendor reinstate {names}` or "
            f"`cereals review withdraw {names}`."
        )


def concerns(tx: Connection, only: Worker | None = None) -> list[Concern]:
    """List who is named or suspended, leaving out vendors that the owner has revoked."""
    query = (
        select(vendors.c.name, *standings.c["annotator", "state", "reason"])
        .join_from(standings, vendors)
        .where(standings.c.state.in_(["named", "suspended"]), ~vendors.c.revoked)
        .order_by(vendors.c.name, standings.c.annotator)
    )
    if only:
        query = query.where(standings.c.vendor_id == only[0], standings.c.annotator == only[1])
    return [
        Concern(vendor, annotator, state == "suspended", reason)
        for vendor, annotator, state, reason in tx.execute(query)
    ]


def refuse_suspended(tx: Connection, vendor_id: int, annotator: str) -> None:
    """Raise `RefusedError` if an annotator, or their whole vendor, is suspended."""
    if tx.scalar(_EITHER, {"vendor": vendor_id, "who": annotator}):
        message = f"the project has suspended {annotator or 'you'}; someone else must do this task"
        raise RefusedError(Reason.ANNOTATOR_SUSPENDED, message)


def working(tx: Connection) -> set[int]:
    """The ids of the vendors that are neither revoked nor suspended."""
    return set(tx.scalars(select(vendors.c.id).where(WORKING)))


def read(tx: Connection) -> dict[Worker, Standing]:
    """Every recorded standing; a worker without one is active."""
    return {
        (vendor, name): Standing(*rest) for vendor, name, *rest in tx.execute(select(standings))
    }


def record(tx: Connection, worker: Worker, state: State, reason: str = "", **values: Any) -> None:
    """Set the standing of a vendor or an annotator."""
    values |= {"state": state, "reason": reason}
    new = upsert(tx, standings).values(vendor_id=worker[0], annotator=worker[1], **values)
    tx.execute(new.on_conflict_do_update(index_elements=["vendor_id", "annotator"], set_=values))


def reinstate(tx: Connection, vendor_id: int, annotator: str = "", exempt: bool = False) -> None:
    """Let a vendor with all its annotators, or one annotator, work again, and be checked as new.

    One that is `exempt` is never again checked, named or suspended by the project itself.
    """
    require_annotator(tx, vendor_id, annotator)
    with changing(tx):  # so that the supervisor is not deciding meanwhile
        if not annotator:
            theirs = update(standings).filter_by(vendor_id=vendor_id)
            tx.execute(
                theirs.where(standings.c.state != "exempt").values(state="active", reason="")
            )
        record(tx, (vendor_id, annotator), "exempt" if exempt else "active", since=Now())


def require_annotator(tx: Connection, vendor_id: int, annotator: str | None) -> None:
    """Raise `NotFoundError` if an annotator is given who has submitted nothing for this vendor."""
    theirs = select(annotations.c.id).filter_by(vendor_id=vendor_id, annotator=annotator)
    if annotator and tx.scalar(theirs.limit(1)) is None:
        raise NotFoundError(
            f"that vendor has no annotator {annotator!r}; `cereals review list` shows their ids"
        )
