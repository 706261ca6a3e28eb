"""Bringing a ledger to this release's schema, or refusing one that it cannot read."""

from pathlib import Path

from sqlalchemy import Connection, inspect, select, text, update

from cereals_common.ledger.database import Ledger
from cereals_common.ledger.schema.pool import compatibility
from cereals_common.storage.release import check_readable

MIGRATIONS = Path(__file__).with_name("migrations")


def upgrade(ledger: Ledger) -> None:
    """Migrate under a lock. A newer schema is left as it is, if it still admits this release."""
    if not _is_behind(ledger):
        return
    # Alembic takes longer to import than most commands take to run.
    from alembic import command
    from alembic.config import Config

    with ledger.exclusive("migration"):
        if _is_behind(ledger):
            with ledger.begin() as tx:
                config = Config(attributes={"connection": tx})
                config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
                command.upgrade(config, "head")


def require_release(tx: Connection, version: str) -> None:
    """Make releases before `version` refuse the ledger, which now holds what they would misread."""
    stored = tx.execute(select(compatibility.c.oldest_reader)).scalar_one()
    if [*map(int, stored.split("."))] < [*map(int, version.split("."))]:
        tx.execute(update(compatibility).values(oldest_reader=version))


def _is_behind(ledger: Ledger) -> bool:
    newest = max(path.name.split("_")[0] for path in MIGRATIONS.glob("versions/[0-9]*.py"))
    with ledger.read() as tx:
        if not inspect(tx).has_table("alembic_version"):
            return True
        check_readable("the ledger", tx.execute(select(compatibility.c.oldest_reader)).scalar_one())
        current: str = tx.execute(text("SELECT version_num FROM alembic_version")).scalar_one()
    return current < newest
