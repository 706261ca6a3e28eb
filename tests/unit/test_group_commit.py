import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from cereals_common.errors import UnavailableError, UsageError
from cereals_common.ledger import vendors
from cereals_common.ledger.group_commit import GroupCommitter
from tests.support.servers import wait_for


def together(ledger, changes):
    """The outcomes of changes that all wait while an earlier one is being written."""
    committer, busy, go = GroupCommitter(ledger), threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(changes) + 1) as threads:
        threads.submit(committer.write, lambda tx: busy.set() or go.wait())
        busy.wait()
        outcomes = [threads.submit(committer.write, change) for change in changes]
        wait_for(lambda: len(committer._waiting) == len(changes))
        go.set()
    return outcomes


def names(ledger):
    with ledger.read() as tx:
        return [vendor.name for vendor in vendors.listing(tx)]


def test_waiting_changes_share_a_commit_and_a_refused_one_is_undone_alone(project):
    commits = []
    event.listen(project.ledger.engine, "commit", commits.append)
    first, refused, last = together(
        project.ledger,
        [
            lambda tx: vendors.add(tx, "a"),
            lambda tx: vendors.add(tx, "b") and vendors.add(tx, ""),
            lambda tx: vendors.add(tx, "c"),
        ],
    )
    assert first.result() != last.result()
    assert isinstance(refused.exception(), UsageError)
    assert (names(project.ledger), len(commits)) == (["a", "c"], 2)


def test_no_change_is_acknowledged_when_the_disk_fills(project):
    def overfill(tx):
        tx.exec_driver_sql("PRAGMA max_page_count=1")
        tx.exec_driver_sql(
            "INSERT INTO vendors (id, name, revoked) VALUES (99, zeroblob(1e6), false)"
        )

    for outcome in together(project.ledger, [lambda tx: vendors.add(tx, "a"), overfill]):
        with pytest.raises(UnavailableError, match="full"):
            outcome.result()
    assert names(project.ledger) == []
