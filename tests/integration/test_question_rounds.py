"""Projects that ask questions, through the real coordinator, scorer's code and gateway."""

import shutil
import threading
from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest

from cereals.coordinator.indexing import index_of
from cereals.coordinator.live import LiveCoordinator
from cereals.coordinator.loop import Coordinator
from cereals.coordinator.training import retrain
from cereals.scorer_client import IndexCall, ScoreCall
from cereals_common.data.dataset import open_dataset
from cereals_common.data.ingest import ingest
from cereals_common.errors import CerealsError
from cereals_common.ledger import holdout, labels, models, pool, rounds
from cereals_common.project import Project
from tests.support.commands import write_settings
from tests.support.direct import direct_coordinator, robot_working, task_counts, wait_until_answered
from tests.support.labeling import Office, answer, lease_sheets
from tests.support.servers import wait_for


@pytest.fixture
def start(tmp_path, scenes):
    def start(kind=Coordinator, strategy="questions"):
        images = shutil.copytree(scenes / "train/images", tmp_path / "images")
        write_settings(tmp_path, selection={"strategy": strategy}, tasks={"check_share": 0})
        names = (scenes / "classes.txt").read_text().split()
        project = Project.create(tmp_path, [(name, None) for name in names])
        ingest(project, str(images))
        return project, stack.enter_context(direct_coordinator(project, kind))

    with ExitStack() as stack:
        yield start


def read(project, query, *arguments):
    with project.ledger.read() as tx:
        return query(tx, *arguments)


def answer_all(project, scenes):
    with robot_working(project, open_dataset(scenes, project.settings)):
        wait_until_answered(project)


def indexed(coordinator):
    calls = [call for call in coordinator.steps.scorer.sent if isinstance(call, IndexCall)]
    return Counter(image.id for call in calls for image in call.images)


def test_questions_train_a_model_that_points_on_other_images_measure(start, scenes):
    project, coordinator = start()
    for _ in range(3):
        coordinator.run(1)
        answer_all(project, scenes)
    model = retrain(project, coordinator.steps.fit)

    with project.ledger.read() as tx:
        held = {*holdout.validation_ids(tx)}
        trained_on, points = ([*labels.answers(tx, labels.current(tx, v))] for v in (False, True))
        assert held.isdisjoint(models.order_of(tx, model.id).pool_sample_ids)
    assert {each.image.id for each in points} == held
    assert held.isdisjoint(each.image.id for each in trained_on)
    assert len(trained_on) / 5 < len(points) <= len(trained_on) / 4
    assert len({each.weight for each in points}) > 1
    low, high = model.evaluation.interval
    assert low < model.miou < high and model.evaluation.gain is not None
    assert indexed(coordinator) == Counter(range(1, 25)), "each image is encoded once"
    assert not any(isinstance(call, ScoreCall) for call in coordinator.steps.scorer.sent)


def test_an_index_that_is_lost_is_made_again(start, scenes):
    project, coordinator = start()
    coordinator.run(1)
    answer_all(project, scenes)
    shutil.rmtree(project.state / "store/index")

    assert coordinator.run(1) == "the rounds are published"
    assert len(index_of(project, read(project, pool.selectable_ids)).image_ids) == 24


def test_a_missing_source_fails_the_index_and_sets_nothing_aside(start, tmp_path):
    project, coordinator = start()
    (tmp_path / "images").rename(tmp_path / "unmounted")

    with pytest.raises(CerealsError, match="24 of 24 images cannot be indexed"):
        coordinator.run(1)
    assert read(project, pool.set_aside_count) == 0


def test_live_rounds_fill_the_queue_again_and_learn_from_the_answers(start, scenes):
    project, coordinator = start(LiveCoordinator)
    threading.Thread(target=partial(coordinator.run, patient=True), daemon=True).start()
    wait_for(lambda: read(project, rounds.queued_questions) == 60)

    with robot_working(project, open_dataset(scenes, project.settings)):
        wait_for(lambda: task_counts(project)["done"] >= 6)

    assert wait_for(lambda: read(project, models.current)).evaluation.answers
    assert wait_for(lambda: read(project, rounds.queued_questions) >= 50)
    assert task_counts(project)["withdrawn"] == 0


def test_a_sitting_fits_once_for_a_sheet_and_once_more_when_it_is_corrected(start):
    project, coordinator = start(LiveCoordinator)
    threading.Thread(target=partial(coordinator.run, patient=True), daemon=True).start()
    office = Office(project).open(tasks={"check_share": 0})
    with office.stack:
        client = office.vendor()
        [sheet] = wait_for(lambda: lease_sheets(client).tasks)
        for revision, given in enumerate(([0, 1] * 5, [1, 0] * 5)):
            answer(client, sheet, given, revision=revision)
            wait_for(lambda fits=revision + 1: len(read(project, models.history)) == fits, 300)
