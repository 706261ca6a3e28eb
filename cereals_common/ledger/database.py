"""Connections, transactions and locks, on SQLite and PostgreSQL."""

import fcntl
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Table,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

from cereals_common.errors import UnavailableError, UsageError


class Ledger:
    """A pool of connections that threads may share."""

    def __init__(self, place: str | Path, password: str | None = None) -> None:
        """`place` is PostgreSQL's URL or SQLite's file."""
        self.engine = _engine(place, password)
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
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            raise UnavailableError(f"the ledger at {self.engine.url} failed: {cause}") from error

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
                tx.invalidate()  # closing the connection frees its lock

    def close(self) -> None:
        self.engine.dispose()


def upsert(tx: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes `on_conflict_...` clauses."""
    return sqlite.insert(table) if tx.dialect.name == "sqlite" else postgresql.insert(table)


def _engine(place: str | Path, password: str | None) -> Engine:
    if isinstance(place, Path):
        url = URL.create("sqlite", database=str(place))
        engine = create_engine(url, max_overflow=-1, connect_args={"timeout": 60})
        event.listen(engine, "connect", _set_up_sqlite)
        return engine
    if not place.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
        raise UsageError("ledger.url must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    return create_engine(
        make_url(place).set(drivername="postgresql+psycopg", password=password),
        pool_size=10,
        pool_timeout=10,
        pool_pre_ping=True,
        connect_args={"connect_timeout": 5, "keepalives_idle": 15, "tcp_user_timeout": 30_000},
    )


def _set_up_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `Ledger.begin` starts transactions itself
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON"
    )
