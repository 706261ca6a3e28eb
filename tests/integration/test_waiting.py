"""Nobody waits: rounds start in time, light fits skip Ray Train, long work gives an end."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import pytest
from sqlalchemy import select, update

from cereals.coordinator import loop, training, upkeep
from cereals.coordinator.loop import report, waiting_for
from cereals.scorer_client import FitCall
from cereals_common.ledger import activity, rounds, status
from cereals_common.ledger.schema import pool as tables
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from tests.integration.test_coordinator import Campaign
from tests.support.direct import robot_working, task_counts
from tests.support.servers import wait_for


@pytest.fixture
def start(tmp_path, scenes):
    with ExitStack() as stack:
        yield lambda **sections: Campaign(tmp_path, scenes, stack, **sections)


def changed(project, section, **values):
    own = getattr(project.settings, section).model_copy(update=values)
    return Project(project.folder, project.settings.model_copy(update={section: own}))


def write(campaign, statement):
    with campaign.project.ledger.begin() as tx:
        tx.execute(statement)


def test_a_round_starts_early_only_if_vendors_would_run_dry(start):
    campaign = start(validation={"images": 0}, round={"returned_share": 0.99})
    campaign.coordinator.run(1)
    last = campaign.read(lambda tx: tx.scalars(select(work.tasks.c.id)).all())[-2:]
    some = update(work.tasks).where(work.tasks.c.id.in_(last))
    write(campaign, some.values(state="held"))
    done = task_counts(campaign.project)["queued"] - 2
    with robot_working(campaign.project, campaign.dataset):
        wait_for(lambda: task_counts(campaign.project)["done"] == done)
    write(campaign, some.values(state="queued"))
    write(campaign, update(work.annotations).values(created_at=campaign.read(rounds.now) - 600))

    def waits(took, **settings):
        round_ = campaign.read(rounds.latest)
        round_ = replace(round_, started_at=round_.step_started_at - took)
        return bool(
            campaign.read(waiting_for, changed(campaign.project, "round", **settings), round_)
        )

    assert waits(took=60) and not waits(took=600)
    assert waits(took=600, start_early=False) and waits(took=600, returned_share=1)


def test_only_light_fits_go_to_the_scorer(start, monkeypatch):
    campaign, launched = start(validation={"images": 0}), []
    campaign.play(1)
    project, scorer = campaign.project, campaign.coordinator.steps.scorer
    monkeypatch.setattr(training, "launch_trainer", lambda _, model_id: launched.append(model_id))
    light = training.retrain(project, partial(training.fit_model, project, scorer))
    assert light.key and not launched and isinstance(scorer.sent[-1], FitCall)

    for other in (
        changed(project, "trainer", light_fits="ray-train"),
        changed(project, "trainer", workers=2),
        changed(project, "scorer", url="http://127.0.0.1:1"),  # which cannot open SQLite
    ):
        training.fit_model(other, scorer, light.id)
    final = training.order_model(project, final=True)
    training.fit_model(project, scorer, final.id)
    assert launched == [light.id] * 3 + [final.id]


def test_long_work_says_how_long_is_left_at_its_rate_so_far(start):
    campaign = start()
    report(campaign.project, "indexing", 100, 5000)
    write(campaign, update(tables.activity).values(first_at=tables.activity.c.first_at - 600))
    report(campaign.project, "indexing", 1100, 5000)

    said = campaign.read(status.read, campaign.project.settings).activity
    assert said == "indexing (1,100 of 5,000, about 39 min left)"
    report(campaign.project, "scoring", 1200, 5000)
    assert str(campaign.read(activity.get)) == "scoring (1,200 of 5,000)"


def test_a_large_pool_is_listed_rarely_and_not_while_a_round_is_due(start, monkeypatch):
    campaign, listings = start(), []
    monkeypatch.setattr(loop, "_FILES_PER_RESCAN", 4)
    rescan = upkeep.rescan
    monkeypatch.setattr(upkeep, "rescan", lambda *given: listings.append(1) or rescan(*given))
    campaign.coordinator.run(1)
    assert not listings

    for _ in range(3):
        campaign.coordinator._act(None, patient=True, forever=False)
    minutes = (campaign.coordinator._rescan_at - time.monotonic()) / 60
    assert len(listings) == 1 and 55 < minutes <= 10 * 24 / 4
