import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from cereals_common.errors import CerealsError, UsageError
from cereals_common.ledger import classes
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.schema import pool, quality, work
from cereals_common.ledger.upgrade import upgrade


def test_migrations_give_the_declared_schema(ledger):
    assert pool.metadata is work.metadata is quality.metadata
    with ledger.read() as tx:
        assert compare_metadata(MigrationContext.configure(tx), pool.metadata) == []


def test_migrators_that_start_together_migrate_once(postgres_url):
    ledgers = [Ledger(postgres_url) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        [*threads.map(upgrade, ledgers)]
    with ledgers[0].read() as tx:
        assert tx.scalar(text("SELECT count(*) FROM compatibility")) == 1


def test_a_newer_schema_is_used_only_if_it_admits_this_release(ledger):
    with ledger.begin() as tx:
        tx.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    upgrade(ledger)
    with ledger.begin() as tx:
        assert classes.add(tx, "road") == 0
        tx.execute(text("UPDATE compatibility SET oldest_reader = '10.0.0'"))
    with pytest.raises(CerealsError, match=r"needs CEREALS 10\.0\.0 or later"):
        upgrade(ledger)


def test_a_lock_has_one_holder(ledger):
    entered = threading.Event()

    def second():
        with ledger.exclusive("coordinator"):
            entered.set()

    with ledger.exclusive("coordinator"):
        threading.Thread(target=second).start()
        assert not entered.wait(0.3)
    assert entered.wait(60)


def test_renaming_and_adding_classes_moves_no_id(ledger):
    with ledger.begin() as tx:
        classes.add(tx, "road")
        classes.add(tx, "sky")
        classes.rename(tx, "ROAD", "Street")
        classes.add(tx, "road")
        assert classes.names(tx) == ["Street", "sky", "road"]
        with pytest.raises(UsageError, match="already a class 'SKY'"):
            classes.rename(tx, "road", "SKY")


def test_classes_that_label_files_could_not_tell_apart_are_one(project):
    with project.ledger.begin() as tx:
        classes.add(tx, "café table")
        with pytest.raises(UsageError, match="already a class"):
            classes.add(tx, "cafe\u0301  table")
        classes.rename(tx, "Cafe\u0301 table ", "table")
        assert classes.names(tx)[-1] == "table"
