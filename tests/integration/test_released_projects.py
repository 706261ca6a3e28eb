import json
import shutil

import numpy as np
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, select

from cereals_common.ledger import labels, models
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.schema.work import campaign
from cereals_common.ledger.upgrade import MIGRATIONS, upgrade
from cereals_common.models.files import load_model
from cereals_common.project import Project
from cereals_common.scoring.predict import predict
from cereals_common.storage.release import VERSION
from tests.support.released import contents
from tests.support.servers import ROOT

SAVED = sorted((ROOT / "tests/released").glob("*.zip"))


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


def test_the_first_release_s_ledger_migrates_on_postgresql_and_keeps_its_margin(
    postgres_url, tmp_path
):
    shutil.unpack_archive(SAVED[0], tmp_path)
    saved, ledger = Ledger(tmp_path / "state/ledger.db"), Ledger(postgres_url)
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
    saved.close()
    upgrade(ledger)
    project = Project.open(tmp_path)
    vars(project)["ledger"] = ledger

    assert contents(project) == json.loads((tmp_path / "contents.json").read_text())
    with ledger.read() as tx:
        assert tx.scalar(select(campaign.c.margin)) == 32
