import json
import shutil
import sqlite3
import time
from contextlib import closing
from decimal import Decimal

import numpy as np
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, func, select

from cereals.gateway import server as gateway_server
from cereals.scorer_client import ScoreCall
from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.client import connect
from cereals_common.data.dataset import open_dataset
from cereals_common.data.ingest import ingest
from cereals_common.ledger import labels, models
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.schema.work import campaign
from cereals_common.ledger.upgrade import MIGRATIONS
from cereals_common.models.files import load_model
from cereals_common.project import Project
from cereals_common.scoring.predict import predict
from cereals_common.storage.release import VERSION
from tests.support.direct import direct_coordinator, robot_working, task_counts
from tests.support.released import contents
from tests.support.servers import ROOT, wait_for

SAVED = sorted((ROOT / "tests/released").glob("*[0-9].zip"))


def test_this_release_has_saved_a_project():
    assert VERSION in [path.stem for path in SAVED]


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: path.stem)
def test_a_released_project_opens_whole_though_its_source_is_gone(saved, tmp_path):
    shutil.unpack_archive(saved, tmp_path / "project")
    project = Project.open(tmp_path / "project")

    assert contents(project) == json.loads((project.folder / "contents.json").read_text())
    with project.ledger.read() as tx:
        recipe, miou = models.order_of(tx, models.current(tx).id), models.current(tx).miou
        validation = [*labels.patches(tx, recipe.validation_ids)]
    model = load_model(project.model_bytes(), "cpu")
    truth = np.concatenate([patch.labels.ravel() for patch in validation])
    found = np.concatenate(
        [predict(model, project.load(p.image))[p.region.slices].ravel() for p in validation]
    )
    ious = [
        ((truth == c) & (found == c)).sum() / ((truth == c) | (found == c)).sum()
        for c in np.unique(truth)
    ]
    assert np.mean(ious) == pytest.approx(miou, abs=0.02)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_first_release_s_project_goes_on_with_open_leases_and_a_round_in_progress(
    database, tmp_path, monkeypatch, request
):
    """Release 0.1.0 had scored round 3, and the vendor acme held two tasks of round 2."""
    folder = tmp_path / "project"
    shutil.unpack_archive(ROOT / "tests/released/0.1.0-mid-round.zip", folder)
    with closing(sqlite3.connect(folder / "state/ledger.db")) as ledger, ledger:
        ledger.execute("UPDATE tasks SET expires_at = ? WHERE lease_id", [time.time() + 3600])
    if database == "postgresql":
        url = request.getfixturevalue("postgres_url")
        copy_first_schema(Ledger(folder / "state/ledger.db"), Ledger(url))
        monkeypatch.setenv("CEREALS_LEDGER__URL", url)
    project = Project.open(folder)
    saved = json.loads((folder / "contents.json").read_text())
    assert contents(project) == saved
    with project.ledger.read() as tx:
        assert tx.scalar(select(campaign.c.margin)) == 32

    dataset = open_dataset(folder / "scenes", project.settings)
    ingest(project, str(folder / "scenes/train"))  # the project has moved
    gateway = gateway_server.start(project)
    with connect(gateway.address, (folder / "acme.txt").read_text()) as acme:
        receipts = [acme.submit(task, [blanket(task)]) for task in [*acme.leases()]]
    gateway.stop(0)
    with direct_coordinator(project) as coordinator:
        coordinator.run(1)
        assert not [call for call in coordinator.steps.scorer.sent if isinstance(call, ScoreCall)]
        with robot_working(project, dataset):
            coordinator.run(1)
            wait_for(lambda: task_counts(project, 4).get("done"))

    assert [Decimal(receipt.price) for receipt in receipts] == [Decimal("0.058")] * 2
    assert all(task_counts(project, number)["done"] for number in (2, 3, 4))
    assert {*contents(project)["patches"]} > {*saved["patches"]}
    project.ledger.close()


def blanket(task):
    width, height = task.picture.width, task.picture.height
    ring = pb.Ring(xy=[0, 0, width, 0, width, height, 0, height])
    return pb.Shape(class_id=0, polygon=pb.Polygon(rings=[ring]))


def copy_first_schema(saved, ledger):
    with saved.read() as source, ledger.begin() as tx:
        config = Config(attributes={"connection": tx})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0001")
        tables = MetaData()
        tables.reflect(tx)
        for table in tables.sorted_tables:
            if rows := source.execute(table.select()).mappings().all():
                tx.execute(table.delete())
                tx.execute(table.insert(), rows)
                if (serial := table.autoincrement_column) is not None:
                    sequence = func.pg_get_serial_sequence(table.name, serial.name)
                    tx.execute(select(func.setval(sequence, func.max(serial))))
    saved.close()
    ledger.close()
