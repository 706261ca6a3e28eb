"""A round's budget, corrected by what the last model's picks really cost."""

from itertools import islice

from cereals_common.data.dataset import open_dataset
from cereals_common.data.ingest import ingest
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.learning.features import FeatureCache
from cereals_common.ledger import browsing, review, tasks
from cereals_common.project import Project
from cereals_common.selection.spending import click_scale
from cereals_common.storage.store import FolderStore
from tests.support.commands import write_settings
from tests.support.console import FIRST, add_model, label, open_office, play_round
from tests.support.direct import direct_coordinator, robot_working, wait_until_answered
from tests.support.labeling import office  # noqa: F401


def test_a_project_corrects_its_round_budget_as_simulation_does(tmp_path, scenes):
    write_settings(
        tmp_path,
        budget={"round": "300 clicks"},
        selection={"region_size": 24},
        validation={"images": 0},
        tasks={"check_share": 0},
    )
    names = (scenes / "classes.txt").read_text().split()
    project = Project.create(tmp_path, [(name, None) for name in names])
    dataset = open_dataset(scenes, project.settings)
    ingest(project, str(scenes / "train/images"))
    replay = Oracle(dataset, FeatureCache(None, 0), FolderStore(tmp_path / "simulated"))
    _, second, third = islice(rounds(replay, RunConfig(project.settings)), 3)

    with direct_coordinator(project) as coordinator:
        for _ in range(2):
            coordinator.run(1)
            with robot_working(project, dataset):
                wait_until_answered(project)
        coordinator.run(1)

    with project.ledger.read() as tx:
        record, published = tasks.predicted_and_real(tx), browsing.ranked(tx, 3, 1, 999)
    assert sorted(record) == sorted((pick.predicted_clicks, pick.clicks) for pick in second.picks)
    assert [(each.task.image.id, *each.task.regions) for each in published] == [
        (pick.image_id, pick.region) for pick in third.picks
    ]
    scale = click_scale(record)
    assert scale != 1
    expected = [scale * pick.predicted_clicks for pick in third.picks]
    assert 300 - 2 * max(expected) < sum(expected) <= 300


def test_the_record_is_of_accepted_work_in_the_latest_round_that_a_model_chose(office):  # noqa: F811
    acme = open_office(office).vendor()
    play_round(office, regions=[FIRST.shifted(50, 0)])
    label(acme, 1)
    assert office.ask(tasks.predicted_and_real) == []

    play_round(office, add_model(office, 1, 4, 0.1))
    label(acme, 2)
    office.do(review.reject, [2], "sloppy", office.project.settings)
    play_round(office, add_model(office, 2, 8, 0.2), regions=[FIRST.shifted(100, 0)])

    assert office.ask(tasks.predicted_and_real) == [(20, 4)]
