"""Connections, transactions and locks, on SQLite and PostgreSQL."""

import fcntl
import re
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, func, select
from sqlalchemy.dialects import postgresql, sqlite

from cereals_common.errors import UnavailableError, UsageError

# The password runs to the last @ before any query.
_URL = re.compile(
    r"postgres(ql)?(\+\w+)?://((?P<user>[^:/?]*)(:(?P<password>((?!\?[a-z_]+=).)*))?@)?(?P<place>.*)",
    re.DOTALL,
)
_CONNECTION = {
    "connect_timeout": 5,
    "keepalives_idle": 15,
    "tcp_user_timeout": 30_000,
    "client_encoding": "utf8",
    "target_session_attrs": "read-write",
}
# By default the server keeps a lost node's locks for two hours. And a lock's holder looks idle.
_SESSION = """
    SELECT set_config(name, wanted, false) FROM pg_settings JOIN (VALUES
        ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'),
        ('tcp_user_timeout', '60000'), ('idle_session_timeout', '0')
    ) AS ours (name, wanted) USING (name)
"""
_READ_ONLY, _NOT_ALLOWED = "25006", "42501"
_PASSING = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)


class Ledger:
    """A pool of connections that threads may share."""

    def __init__(self, place: str | Path, password: str | None = None) -> None:
        """`place` is PostgreSQL's URL or SQLite's file."""
        self.engine = _sqlite(place) if isinstance(place, Path) else _postgresql(place, password)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        # SQLite's own wait for the write lock sleeps and polls, which starves some threads.
        self._writer: AbstractContextManager[Any] = (
            threading.RLock() if self.is_sqlite else nullcontext()
        )

    @contextmanager
    def begin(self) -> Iterator[Connection]:
        """A transaction that commits at the end; on SQLite it is the only writer."""
        with self._writer, self.read() as tx:
            if self.is_sqlite:
                tx.exec_driver_sql("BEGIN IMMEDIATE")
            yield tx
            tx.commit()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """A connection for reading, which blocks no writer."""
        try:
            with self.engine.connect() as tx:
                yield tx
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = getattr(error, "orig", error)
            state = getattr(cause, "sqlstate", None)
            message = f"the ledger at {self.engine.url} failed: {cause}".splitlines()[0]
            if state == _NOT_ALLOWED:
                raise UsageError(f"{message}; let its user own the database") from error
            if state == _READ_ONLY:  # a failover has left the whole pool on the old primary
                self.engine.dispose()
            elif not (isinstance(error, _PASSING) or error.connection_invalidated):
                raise
            raise UnavailableError(message) from error

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Wait to be the only holder of `name` in any process; a holder that dies lets go."""
        if self.is_sqlite:
            with Path(f"{self.engine.url.database}.{name}.lock").open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                yield
            return
        with self.read() as tx:
            tx.execution_options(isolation_level="AUTOCOMMIT")
            try:
                tx.execute(select(func.pg_advisory_lock(zlib.crc32(name.encode()))))
                yield
            finally:
                try:
                    tx.execute(select(func.pg_advisory_unlock_all()))
                except exc.SQLAlchemyError:
                    tx.invalidate()  # closing the connection frees its lock too

    def close(self) -> None:
        self.engine.dispose()


def upsert(tx: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes `on_conflict_...` clauses."""
    return sqlite.insert(table) if tx.dialect.name == "sqlite" else postgresql.insert(table)


def _sqlite(path: Path) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, max_overflow=-1, connect_args={"timeout": 60})
    event.listen(engine, "connect", _set_up_sqlite)
    return engine


def _postgresql(url: str, password: str | None) -> Engine:
    """An engine for any URL that `psql` takes, even with an unescaped password."""
    import psycopg

    if not (parts := _URL.fullmatch(url)):
        raise UsageError("ledger.url must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    login = {name: unquote(parts[name]) for name in ("user", "password") if parts[name]}
    try:
        given: dict[str, Any] = login | psycopg.conninfo.conninfo_to_dict(
            f"postgresql://{parts['place']}", password=password
        )
    except psycopg.Error as error:
        cause = re.sub(r"\?\S+", "", str(error).strip())  # a query may hold the password
        raise UsageError(f"cannot read ledger.url: {cause}") from None
    port = int(given["port"]) if given.get("port", "").isdecimal() else None
    engine = create_engine(
        URL.create("postgresql+psycopg", None, None, given.get("host"), port, given.get("dbname")),
        connect_args=_CONNECTION | given,
        # What is read after waiting for a lock must include the last holder's changes.
        isolation_level="READ COMMITTED",
        pool_size=10,
        pool_timeout=10,
        pool_pre_ping=True,
    )
    event.listen(engine, "connect", _set_up_postgresql)
    return engine


def _set_up_postgresql(connection: Any, _: object) -> None:
    connection.execute(_SESSION)
    connection.commit()


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `Ledger.begin` starts transactions itself
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON"
    )
