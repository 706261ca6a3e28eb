"""What all tables share."""

from typing import Any

from sqlalchemy import BigInteger, Double, Integer, MetaData
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

# SQLite numbers rows by itself only in a column typed exactly INTEGER.
Id = BigInteger().with_variant(Integer(), "sqlite")


class Now(FunctionElement[float]):
    """The database's clock, in seconds since 1970, as all times in the ledger are."""

    type = Double()
    inherit_cache = True


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"
