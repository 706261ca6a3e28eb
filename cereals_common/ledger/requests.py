"""Telling a request that is sent again from a new one."""

from dataclasses import dataclass

from sqlalchemy import Connection, delete, select, text

from cereals_common.ledger.schema.work import requests
from cereals_common.tasks.refusals import Reason, RefusedError

# As text, since SQLAlchemy compiles ON CONFLICT anew on each call.
_NOTE = text("INSERT INTO requests VALUES (:vendor_id, :id, :digest) ON CONFLICT DO NOTHING")


@dataclass(frozen=True)
class Request:
    vendor_id: int
    id: str = ""
    """The vendor's own; without one, a request always counts as new."""
    digest: bytes = b""
    """A hash of all that it asks."""

    def is_repeat(self, tx: Connection) -> bool:
        """Record the request, and say whether its id came before; one in flight is waited for."""
        if not self.id or tx.execute(_NOTE, vars(self)).rowcount:
            return False
        query = select(requests.c.digest).filter_by(vendor_id=self.vendor_id, request_id=self.id)
        if tx.scalar(query) != self.digest:
            raise RefusedError(
                Reason.REQUEST_ID_REUSED,
                f"the request_id {self.id!r} was used for a different request; make a new one",
            )
        return True

    def forget(self, tx: Connection) -> None:
        """Let the request's id be used again."""
        tx.execute(delete(requests).filter_by(vendor_id=self.vendor_id, request_id=self.id))
