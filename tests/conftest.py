import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import Minio, Postgres

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything that a test needs is there, so a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    folder = os.environ.get("CEREALS_TEST_DATA", "")
    if not (folder and Path(folder, "data").is_dir()):
        pytest.skip("CEREALS_TEST_DATA does not name the folder of test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture(scope="session")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture
def s3(minio):
    return minio.new_bucket()


@pytest.fixture(params=["sqlite", "postgresql"])
def ledger(request, tmp_path):
    from cereals_common.ledger.database import Ledger
    from cereals_common.ledger.upgrade import upgrade

    on_sqlite = request.param == "sqlite"
    ledger = Ledger(
        tmp_path / "ledger.db" if on_sqlite else request.getfixturevalue("postgres_url")
    )
    upgrade(ledger)
    yield ledger
    ledger.close()


@pytest.fixture
def project(tmp_path):
    from cereals_common.project import Project

    project = Project.create(tmp_path / "project", [("a", None), ("b", None), ("c", None)])
    yield project
    project.ledger.close()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """A small generated set with true polygons, which no test changes."""
    from cereals_common.experiments.scenes import generate_scenes

    folder = tmp_path_factory.mktemp("scenes")
    generate_scenes(folder, 24, seed=1, size_hw=(96, 128))
    return folder
