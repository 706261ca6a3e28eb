"""The console's sessions that were signed out before they expired."""

from sqlalchemy import Connection, delete, select

from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema.base import Now
from cereals_common.ledger.schema.quality import ended_sessions


def end(tx: Connection, session_id: str, seconds: float) -> None:
    """Record for `seconds` that a session has ended, and forget those that have expired."""
    tx.execute(delete(ended_sessions).where(ended_sessions.c.expires_at < Now()))
    row = upsert(tx, ended_sessions).values(id=session_id, expires_at=Now() + seconds)
    tx.execute(row.on_conflict_do_nothing())


def has_ended(tx: Connection, session_id: str) -> bool:
    return tx.scalar(select(ended_sessions.c.id).filter_by(id=session_id)) is not None
