"""Vendors and their tokens, of which only hashes are kept."""

import hashlib
import secrets
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger import standings
from cereals_common.ledger.counters import changing
from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.work import tasks, tokens, vendors
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.tasks.refusals import Reason, RefusedError

_HOLDER = select(tokens.c.vendor_id).where(
    tokens.c.sha256 == bindparam("sha256"),
    tokens.c.expires_at.is_(None) | (tokens.c.expires_at > Now()),
)


@dataclass(frozen=True)
class Vendor:
    id: int
    name: str
    revoked: bool


def add(tx: Connection, name: str, exempt: bool = False) -> str:
    """Register a vendor, and return its token. An `exempt` one is not checked or suspended."""
    if not (0 < len(name) <= 64 and name.isprintable() and name == name.strip()):
        raise UsageError(f"{name!r} is no vendor's name; give up to 64 printable characters")
    added = upsert(tx, vendors).values(name=name).on_conflict_do_nothing().returning(vendors.c.id)
    if (vendor_id := tx.scalar(added)) is None:
        raise UsageError(f"there is already a vendor {name!r}; `vendor rotate` gives a new token")
    if exempt:
        standings.record(tx, (vendor_id, ""), "exempt")
    return _new_token(tx, vendor_id)


def rotate(tx: Connection, name: str, overlap_seconds: float = 0) -> str:
    """Return a vendor's new token, and let its earlier ones expire; this undoes a revocation."""
    vendor_id = named(tx, name).id
    tx.execute(update(vendors).filter_by(id=vendor_id).values(revoked=False))
    end = Now() + overlap_seconds
    longer = tokens.c.expires_at.is_(None) | (tokens.c.expires_at > end)
    tx.execute(update(tokens).filter_by(vendor_id=vendor_id).where(longer).values(expires_at=end))
    return _new_token(tx, vendor_id)


def add_or_rotate(tx: Connection, name: str) -> str:
    """Return a new token for a vendor that a command works as, registering it on first use."""
    known = any(vendor.name == name for vendor in listing(tx))
    return rotate(tx, name) if known else add(tx, name)


def revoke(tx: Connection, name: str) -> int:
    """End a vendor's tokens and its leases at once, and return how many leases there were."""
    vendor_id = named(tx, name).id
    ended = end_leases(tx, vendor_id)
    tx.execute(update(vendors).filter_by(id=vendor_id).values(revoked=True))
    tx.execute(delete(tokens).filter_by(vendor_id=vendor_id))
    return ended


def end_leases(tx: Connection, vendor_id: int) -> int:
    """Queue the tasks that a vendor holds, and count them; it gets no more until `tx` ends."""
    with changing(tx) as counters:
        tx.execute(select(vendors.c.id).filter_by(id=vendor_id).with_for_update(key_share=True))
        held = SELECT_TASKS.where(tasks.c.expires_at > 0, tasks.c.vendor_id == vendor_id)
        rows = tx.execute(held.with_for_update(of=tasks, key_share=True)).all()
        for row in rows:
            counters.move(Task.read(row), "queued")
    return len(rows)


def authenticate(tx: Connection, token: str) -> int:
    """The id of the vendor that holds a token."""
    vendor_id: int | None = tx.scalar(_HOLDER, {"sha256": _hashed(token)})
    if vendor_id is None:
        raise RefusedError(
            Reason.BAD_TOKEN, "send 'authorization: Bearer TOKEN' with a token that is still valid"
        )
    return vendor_id


def listing(tx: Connection) -> list[Vendor]:
    query = select(*vendors.c["id", "name", "revoked"]).order_by(vendors.c.name)
    return [Vendor(*row) for row in tx.execute(query)]


def named(tx: Connection, name: str) -> Vendor:
    known = {vendor.name: vendor for vendor in listing(tx)}
    if name not in known:
        raise NotFoundError(f"there is no vendor {name!r}; `cereals vendor list` shows them")
    return known[name]


def _new_token(tx: Connection, vendor_id: int) -> str:
    token = f"cereals_{secrets.token_hex(24)}"
    tx.execute(insert(tokens).values(sha256=_hashed(token), vendor_id=vendor_id))
    return token


def _hashed(token: str) -> str:
    """A token's SHA-256; it is 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(token.encode()).hexdigest()
