"""Running very many small reads and writes, from any number of threads, quickly and in turn."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

from cereals_common.ledger.database import Ledger

Result = TypeVar("Result")
_Pending = tuple[Callable[[Connection], Any], Future[Any]]


class GroupCommitter:
    """Runs a server's reads and writes; on SQLite, waiting writes share one commit."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiting: deque[_Pending] = deque()
        # More writers would only wait for each other's locks, and not in the order they came.
        self._writers = ThreadPoolExecutor(1 if ledger.is_sqlite else 4, "writer")
        # With the writers they fit the pool, beyond which each use would open a new connection.
        self._readers = threading.Semaphore(5)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._readers, self._ledger.read() as tx:
            if not self._ledger.is_sqlite:
                # A read would end in a rollback, at which psycopg drops its prepared statements.
                tx.execution_options(isolation_level="AUTOCOMMIT")
            yield tx

    def write(self, change: Callable[[Connection], Result]) -> Result:
        """Run `change` and return its result once it is on disk. An error undoes it alone."""
        if not self._ledger.is_sqlite:
            return self._writers.submit(self._commit_one, change).result()
        outcome = Future[Result]()
        self._waiting.append((change, outcome))
        self._writers.submit(self._commit_waiting)
        return outcome.result()

    def _commit_one(self, change: Callable[[Connection], Result]) -> Result:
        with self._ledger.begin() as tx:
            return change(tx)

    def _commit_waiting(self) -> None:
        """Commit all the waiting changes in one transaction, so that they share one disk sync."""
        if not (jobs := [self._waiting.popleft() for _ in range(len(self._waiting))]):
            return
        try:
            replies = self._commit_one(lambda tx: [_attempt(tx, job) for job in jobs])
        except Exception as error:
            replies = [partial(outcome.set_exception, error) for _, outcome in jobs]
        for reply in replies:
            reply()


def _attempt(tx: Connection, job: _Pending) -> Callable[[], None]:
    """Make a change, and return what tells its caller, who must wait for the commit."""
    change, outcome = job
    tx.exec_driver_sql("SAVEPOINT job")
    try:
        return partial(outcome.set_result, change(tx))
    except OperationalError:  # such as a full disk, after which SQLite may have undone them all
        raise
    except Exception as error:
        tx.exec_driver_sql("ROLLBACK TO job")
        return partial(outcome.set_exception, error)
