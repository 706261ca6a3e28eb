import shutil
import threading
import zlib
from contextlib import ExitStack
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pytest
from sqlalchemy import event, select, update

from cereals.coordinator import upkeep
from cereals.coordinator.doctor import check_all
from cereals.coordinator.loop import report, waiting_for
from cereals.coordinator.training import launch_trainer, retrain
from cereals.coordinator.validation import choose_validation
from cereals.scorer_client import ScoreCall
from cereals.selector_client import SelectorClient
from cereals_common.data.dataset import open_dataset
from cereals_common.data.ingest import ingest
from cereals_common.errors import CerealsError, CrashError, NotFoundError, UnavailableError
from cereals_common.ledger import (
    activity,
    budget,
    charges,
    classes,
    holdout,
    labels,
    models,
    pool,
    rounds,
    tasks,
)
from cereals_common.ledger.counters import changing
from cereals_common.ledger.schema import pool as tables
from cereals_common.ledger.schema import work
from cereals_common.models.files import load_model
from cereals_common.project import Project
from cereals_common.settings.money import Budget
from tests.support.commands import write_settings
from tests.support.direct import direct_coordinator, robot_working, task_counts, wait_until_answered
from tests.support.servers import free_port, wait_for


class Campaign:
    """A project on its own copy of the scenes."""

    def __init__(self, folder, scenes, stack, **sections):
        self.images = shutil.copytree(scenes / "train/images", folder / "images")
        write_settings(
            folder, **{"budget": {"round": "150 clicks"}, "tasks": {"check_share": 0}} | sections
        )
        names = (scenes / "classes.txt").read_text().split()
        self.project = Project.create(folder, [(name, None) for name in names])
        self.dataset = open_dataset(scenes, self.project.settings)
        ingest(self.project, str(self.images))
        self.coordinator = stack.enter_context(direct_coordinator(self.project))

    def play(self, count):
        for _ in range(count):
            self.coordinator.run(1)
            self.answer()

    def answer(self):
        with robot_working(self.project, self.dataset):
            wait_until_answered(self.project)

    def answer_one(self, round_number=1):
        """Only the round's best task stays in the queue for the robot."""
        others = (work.tasks.c.round_number != round_number) | (work.tasks.c.rank != 1)
        waiting = update(work.tasks).where(work.tasks.c.state.in_(["queued", "held"]))
        done = task_counts(self.project)["done"]
        with self.project.ledger.begin() as tx:
            tx.execute(waiting.where(others | (work.tasks.c.kind != "train")).values(state="held"))
        with robot_working(self.project, self.dataset):
            wait_for(lambda: task_counts(self.project)["done"] > done)
        with self.project.ledger.begin() as tx:
            tx.execute(waiting.values(state="queued"))

    def begin_round(self, steps):
        """Start a round, take its first steps, and return it."""
        taken = []

        def after_stage(stage):
            taken.append(stage)
            if len(taken) == steps:
                raise InterruptedError

        with self.project.ledger.begin() as tx:
            rounds.start(tx)
        if steps:
            with pytest.raises(InterruptedError):
                self.coordinator.steps.run(self.read(rounds.latest), after_stage)
        return self.read(rounds.latest)

    def read(self, query, *arguments):
        with self.project.ledger.read() as tx:
            return query(tx, *arguments)

    def scored(self):
        return [call for call in self.coordinator.steps.scorer.sent if isinstance(call, ScoreCall)]


@pytest.fixture
def start(tmp_path, scenes):
    with ExitStack() as stack:
        yield lambda **sections: Campaign(tmp_path, scenes, stack, **sections)


def test_validation_is_bought_once_and_never_selected_or_trained_on(start):
    campaign = start(validation={"images": 4})
    campaign.play(3)

    held = set(campaign.read(holdout.validation_ids))
    recipe = campaign.read(models.order_of, campaign.read(models.current).id)
    trained_on, validated_on = (
        [p.image.id for p in campaign.read(lambda tx, ids=ids: [*labels.patches(tx, ids)])]
        for ids in (recipe.annotation_ids, recipe.validation_ids)
    )
    assert sorted(validated_on) == sorted(held) and len(held) == 4
    assert held.isdisjoint(trained_on) and held.isdisjoint(recipe.pool_sample_ids)
    assert held.isdisjoint(image.id for call in campaign.scored() for image in call.images)
    assert 0 < campaign.read(models.current).miou <= 1


def test_next_round_waits_for_enough_tasks_or_for_the_deadline(start):
    campaign = start(round={"returned_share": 1})
    campaign.coordinator.run(1)

    def waiting():
        return campaign.read(lambda tx: waiting_for(tx, campaign.project, rounds.latest(tx)))

    total = task_counts(campaign.project)["queued"]
    assert waiting() == f"waiting for vendors to return {total} more of round 1's tasks"
    campaign.answer_one()
    assert waiting()
    with campaign.project.ledger.begin() as tx:
        tx.execute(update(tables.rounds).values(step_started_at=0))
    assert waiting() is None
    campaign.coordinator.run(1)
    assert task_counts(campaign.project, 1)["queued"] == total - 1
    assert task_counts(campaign.project, 2)["queued"] > 0


def test_the_deadline_holds_though_nothing_has_come_back(start):
    campaign = start()
    campaign.coordinator.run(1)
    with campaign.project.ledger.begin() as tx:
        tx.execute(update(tables.rounds).values(step_started_at=0))

    assert campaign.coordinator.run(1) == "the rounds are published"
    assert task_counts(campaign.project, 2)["queued"] > 0


def test_rounds_do_not_spin_on_skips(start):
    campaign = start()
    for _ in range(2):
        campaign.coordinator.run(1)
        with campaign.project.ledger.begin() as tx, changing(tx) as counters:
            for task_id in tx.scalars(select(work.tasks.c.id).filter_by(state="queued")).all():
                counters.move(tasks.get(tx, task_id), "skipped")

    waiting = campaign.read(lambda tx: waiting_for(tx, campaign.project, rounds.latest(tx)))

    assert waiting.startswith("vendors skipped most of rounds 1 and 2")


def test_a_validation_image_that_cannot_be_labelled_is_replaced(start):
    campaign = start(validation={"images": 3})
    campaign.coordinator.run(1)
    with campaign.project.ledger.begin() as tx, changing(tx) as counters:
        first = tx.scalar(select(work.tasks.c.id).filter_by(kind="validation"))
        counters.move(tasks.get(tx, first), "skipped")
    campaign.answer()
    campaign.play(2)

    assert len(campaign.read(holdout.validation_ids)) == 4
    assert len(campaign.read(labels.current, True)) == 3


def test_stale_tasks_are_withdrawn(start):
    campaign = start(round={"returned_share": 0.01, "stale_rounds": 1}, validation={"images": 0})
    campaign.coordinator.run(1)
    campaign.answer_one()
    campaign.coordinator.run(1)
    left = task_counts(campaign.project, 1)["queued"]
    campaign.answer_one(round_number=2)
    campaign.coordinator.run(1)

    assert left > 0
    assert task_counts(campaign.project, 1)["queued"] == 0
    assert task_counts(campaign.project, 1)["withdrawn"] == left


def test_pause_and_approval_hold_the_loop(start):
    campaign = start(round={"approval": True})
    with campaign.project.ledger.begin() as tx:
        activity.pause(tx, True)
    threading.Thread(target=campaign.coordinator.run, daemon=True).start()

    wait_for(lambda: "paused" in campaign.read(activity.get).doing)
    assert campaign.read(rounds.latest) is None
    with campaign.project.ledger.begin() as tx:
        activity.pause(tx, False)
    wait_for(lambda: "approve" in campaign.read(activity.get).doing)
    held = task_counts(campaign.project)
    assert held["held"] > 0 == held["queued"]
    with campaign.project.ledger.begin() as tx:
        assert tasks.approve(tx) == held["held"]
    wait_for(lambda: "waiting for vendors" in campaign.read(activity.get).doing)


def test_a_waiting_coordinator_speaks_again_after_another_command(start, monkeypatch):
    monkeypatch.setattr(activity, "HEARTBEAT_SECONDS", 0.2)
    campaign = start()
    with campaign.project.ledger.begin() as tx:
        activity.pause(tx, True)
    threading.Thread(target=campaign.coordinator.run, daemon=True).start()
    said = wait_for(lambda: "paused" in (doing := campaign.read(activity.get).doing) and doing)
    report(campaign.project, "")

    assert wait_for(lambda: campaign.read(activity.get).doing) == said


def test_a_cap_rotates_through_the_pool_with_one_model_a_round(start):
    campaign = start(round={"max_scored": 10}, validation={"images": 0}, scorer={"shard_size": 4})
    campaign.play(4)

    by_round = {}
    for call in campaign.scored():
        by_round.setdefault(call.prefix, []).append(call)
    seen = [{i.id for call in calls for i in call.images} for calls in by_round.values()]
    assert [len(ids) for ids in seen] == [10, 10, 10]
    assert seen[0].isdisjoint(seen[1]) and len(set().union(*seen)) == 24
    assert all(len({call.model_key for call in calls}) == 1 for calls in by_round.values())


def test_retention_keeps_the_latest_maps_and_every_labelled_image(start):
    campaign = start(retention={"rounds": 1}, training={"steps": 20, "checkpoint_steps": 5})
    campaign.play(3)

    kept = {"/".join(entry.key.split("/")[:2]) for entry in campaign.project.store.list("")}
    remade = {key for key in kept if not key.startswith(("images/", "index/", "layouts/"))}
    assert remade == {"maps/3", "models/2"}
    assert not any(check_all(campaign.project).values())


def test_a_far_worse_model_is_not_promoted_and_the_last_keeps_scoring(start):
    campaign = start(validation={"images": 4})
    campaign.play(2)
    good = campaign.read(models.current)
    with campaign.project.ledger.begin() as tx:
        tx.execute(update(tables.models).values(miou=0.99, iou=[0.99] * len(good.iou)))
    campaign.play(1)

    assert [model.promoted for model in campaign.read(models.history)] == [True, False]
    assert campaign.scored()[-1].model_key == good.scoring_key


def test_spoilt_labels_are_not_promoted_though_a_validation_label_came_late(start):
    campaign = start(validation={"images": 4}, budget={"round": "600 clicks"})
    campaign.play(1)
    late = update(work.annotations).filter_by(id=campaign.read(labels.current, True)[0])
    with campaign.project.ledger.begin() as tx:
        tx.execute(late.values(verdict="late"))
    good = retrain(campaign.project, campaign.coordinator.steps.fit)
    with campaign.project.ledger.begin() as tx:
        tx.execute(late.values(verdict="accepted"))
        for row in tx.execute(select(work.patches)).all():
            if row.annotation_id in labels.current(tx, validation=False):
                wrong = zlib.compress(
                    bytes((c + 1) % len(good.iou) for c in zlib.decompress(row.labels))
                )
                own = {"annotation_id": row.annotation_id, "position": row.position}
                tx.execute(update(work.patches).filter_by(**own).values(labels=wrong))

    spoilt = retrain(campaign.project, campaign.coordinator.steps.fit)

    assert (spoilt.evaluation.baseline_id, spoilt.promoted) == (good.id, False)
    assert "points below that of model 1" in models.why_not_promoted(spoilt)
    low, high = good.evaluation.interval
    assert low < good.miou < high


def test_a_target_is_not_reached_on_the_first_few_validation_labels(start):
    campaign = start(stop={"target_miou": 0.001}, validation={"images": 4})
    campaign.play(1)
    with campaign.project.ledger.begin() as tx, changing(tx) as counters:
        for task_id in tx.scalars(select(work.tasks.c.id).filter_by(kind="validation")).all()[1:]:
            counters.move(tasks.get(tx, task_id), "queued")
        tx.execute(update(tables.rounds).values(step_started_at=0))

    assert campaign.coordinator.run(1) == "the rounds are published"


def test_a_coordinator_that_runs_for_ever_goes_on_when_the_budget_is_raised(start):
    campaign = start(budget={"total": "1 clicks", "round": "150 clicks"})
    run = partial(campaign.coordinator.run, patient=True, forever=True)
    threading.Thread(target=run, daemon=True).start()
    wait_for(lambda: "cereals budget set" in campaign.read(activity.get).doing)

    with campaign.project.ledger.begin() as tx:
        budget.set_total(tx, Budget(Decimal(5000), "clicks"), campaign.project.settings)

    assert wait_for(lambda: task_counts(campaign.project)["queued"])


def test_a_round_lists_the_pool_to_index_to_train_to_plan_and_to_select(start):
    campaign, listings = start(), []
    campaign.play(1)

    @event.listens_for(campaign.project.ledger.engine, "before_cursor_execute")
    def note(connection, cursor, sql, parameters, *_):
        listings.append(sql.split()[:3] == ["SELECT", "images.id", "FROM"] and "pool" in parameters)

    campaign.begin_round(steps=3)
    assert sum(listings) == 4


def test_the_next_model_has_a_class_that_was_added(start):
    campaign = start()
    campaign.coordinator.run(1)
    with campaign.project.ledger.begin() as tx:
        classes.add(tx, "balloon")
    campaign.answer()
    campaign.coordinator.run(1)

    assert load_model(campaign.project.model_bytes()).classes[-1] == "balloon"


def test_rounds_end_within_the_total_budget(start):
    campaign = start(budget={"total": "600 clicks"}, validation={"images": 0})
    with robot_working(campaign.project, campaign.dataset):
        assert campaign.coordinator.run() == "budget spent"

    totals = campaign.read(charges.totals, campaign.project.settings)
    assert 540 <= totals.spent <= 600 and task_counts(campaign.project)["leased"] == 0


@pytest.mark.parametrize(
    ("total", "reader"), [("1000000 clicks", "0.1.0"), ("400 clicks", "0.2.0")]
)
def test_a_rollback_is_refused_only_where_the_queue_could_pass_the_total(start, total, reader):
    campaign = start(budget={"total": total, "round": "150 clicks"})
    campaign.coordinator.run(1)

    assert (
        campaign.read(lambda tx: tx.scalar(select(tables.compatibility.c.oldest_reader))) == reader
    )
    assert "questions" not in campaign.read(rounds.latest).plan


def test_three_free_regions_make_three_tasks_and_an_exhausted_pool(start):
    campaign = start(selection={"region_size": 1000}, budget={"round": "100000 clicks"})
    for path in sorted(campaign.images.iterdir())[3:]:
        path.unlink()
    campaign.play(1)

    assert task_counts(campaign.project)["done"] == 3
    assert campaign.read(rounds.latest).note == "pool exhausted"
    assert campaign.coordinator.run() == "pool exhausted"
    assert campaign.read(rounds.published_count) == 1


def test_rounds_end_at_the_target(start):
    campaign = start(stop={"target_miou": 0.001}, round={"returned_share": 1})
    with robot_working(campaign.project, campaign.dataset):
        assert campaign.coordinator.run().startswith("target reached")
    assert campaign.read(rounds.published_count) == 1


def test_a_changed_file_is_set_aside_while_the_rest_go_on(start):
    campaign = start(validation={"images": 0}, training={"steps": 20, "cache_gb": 0})
    campaign.play(1)
    bought = campaign.read(tasks.bought)
    labelled = campaign.read(pool.get, min(bought))
    free = campaign.read(pool.get, max(set(range(1, 25)) - set(bought)))
    before = campaign.project.read(labelled)
    for image in (labelled, free):
        (campaign.images / image.uri).write_bytes(b"something else")
    campaign.coordinator.steps.scorer.calls._cache._memory.clear()
    campaign.play(1)

    assert campaign.read(pool.set_aside_reasons, 9) == [
        (free.uri, "the file was overwritten after it was ingested")
    ]
    assert campaign.project.read(labelled) == before


def test_a_missing_source_fails_the_round_and_sets_nothing_aside(start, tmp_path):
    campaign = start(validation={"images": 0}, training={"steps": 20, "cache_gb": 0})
    campaign.play(1)
    campaign.images.rename(tmp_path / "unmounted")
    campaign.coordinator.steps.scorer.calls._cache._memory.clear()
    upkeep.rescan(campaign.project)

    with pytest.raises(CerealsError, match=r"of 24 images cannot be scored.*deleted"):
        campaign.coordinator.run(1)
    assert campaign.read(pool.set_aside_count) == 0
    assert "missing or empty" in check_all(campaign.project)[f"source {campaign.images}"]

    (tmp_path / "unmounted").rename(campaign.images)
    campaign.play(1)
    assert campaign.read(rounds.published_count) == 2


def test_a_round_whose_maps_and_model_are_lost_makes_them_again(start):
    campaign = start()
    campaign.play(1)
    campaign.begin_round(steps=2)
    for prefix in ("maps", "models"):
        shutil.rmtree(campaign.project.state / "store" / prefix)

    campaign.coordinator.run(1)
    assert task_counts(campaign.project, 2)["queued"] > 0
    assert load_model(campaign.project.model_bytes())


def test_a_coordinator_that_lost_its_lock_cannot_publish_again(start):
    campaign = start()
    stale = campaign.begin_round(steps=2)
    campaign.coordinator.steps.run(stale, print)
    published = task_counts(campaign.project)

    with pytest.raises(UnavailableError, match="another coordinator"):
        campaign.coordinator.steps.run(stale, print)
    assert task_counts(campaign.project) == published


def test_doctor_names_a_labelled_image_that_the_store_has_lost(start):
    campaign = start()
    campaign.coordinator.run(1)
    campaign.project.store.delete(next(campaign.project.store.list("images/")).key)

    assert "lacks its copy of 1 " in check_all(campaign.project)["ledger and store agree"]


def test_images_that_leave_the_pool_after_scoring_are_not_chosen(start):
    campaign = start(validation={"images": 0})
    campaign.play(1)
    campaign.begin_round(steps=2)
    for path in sorted(campaign.images.iterdir())[2:]:
        path.unlink()
    upkeep.rescan(campaign.project)
    before = campaign.read(tasks.bought)
    campaign.coordinator.run(1)

    after = campaign.read(tasks.bought)
    assert {1, 2} >= {image for image in after if after[image] != before.get(image)} != set()


def test_maps_that_are_lost_twice_end_a_run_of_so_many_rounds(start, monkeypatch):
    def find_nothing(*_):
        raise NotFoundError("the selector reads another store")

    campaign = start()
    campaign.play(1)
    monkeypatch.setattr(SelectorClient, "find_candidates", find_nothing)
    with pytest.raises(NotFoundError, match="another store"):
        campaign.coordinator.run(1)


def test_a_selector_that_is_down_is_named(start):
    campaign = start(selector={"address": f"127.0.0.1:{free_port()}"})
    assert check_all(campaign.project)["selector"].startswith("the selector at 127.0.0.1:")


def test_an_interrupted_fit_is_finished_though_more_labels_have_come(start):
    def die(model_id):
        raise UnavailableError("the trainer was killed")

    campaign = start(round={"returned_share": 0.01})
    campaign.coordinator.run(1)
    campaign.answer_one()
    with pytest.raises(UnavailableError):
        replace(campaign.coordinator.steps, fit=die).run(campaign.begin_round(steps=0), print)
    campaign.answer()
    campaign.coordinator.run(1)

    assert campaign.read(models.current).id == 1


def test_a_trainer_that_is_always_killed_is_given_up(start, tmp_path, monkeypatch):
    campaign, starts = start(), tmp_path / "starts"
    campaign.play(1)
    (tmp_path / "sitecustomize.py").write_text(
        f"import os\nprint(file=open({str(starts)!r}, 'a'), flush=True)\nos.kill(os.getpid(), 9)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    coordinator = campaign.coordinator
    coordinator.steps = replace(coordinator.steps, fit=partial(launch_trainer, campaign.project))
    with pytest.raises(CrashError, match=r"Killed.*out of memory"):
        coordinator.run(1)

    threading.Thread(target=partial(coordinator.run, patient=True), daemon=True).start()
    wait_for(lambda: campaign.read(activity.get).doing.startswith("gave up"))
    assert starts.read_text() == "\n" * (1 + 3)


def test_a_round_does_not_go_on_without_the_model_that_it_ordered(start):
    campaign = start()
    campaign.play(1)
    with pytest.raises(CrashError, match="before it finished model 1"):
        replace(campaign.coordinator.steps, fit=lambda _: None).run(
            campaign.begin_round(steps=0), print
        )


def test_an_exhausted_pool_goes_on_when_one_image_replaces_another(start):
    campaign = start(selection={"region_size": 1000}, budget={"round": "100000 clicks"})
    first, second, *rest = sorted(campaign.images.iterdir())
    later = second.read_bytes() + b"\0"
    for path in (second, *rest):
        path.unlink()
    campaign.play(1)
    assert campaign.coordinator.run() == "pool exhausted"
    first.write_bytes(later)
    upkeep.rescan(campaign.project)

    assert campaign.coordinator.run(1) == "the rounds are published"


def test_validation_is_not_bought_again_when_its_files_are_deleted(start):
    campaign = start(validation={"images": 2})
    campaign.play(1)
    for image in campaign.read(pool.by_id, campaign.read(holdout.validation_ids)).values():
        (campaign.images / image.uri).unlink()
    upkeep.rescan(campaign.project)
    choose_validation(campaign.project)

    assert campaign.read(holdout.validation_ids) == []


def test_a_validation_images_twin_is_held_out_though_its_ingest_was_cut_short(start, monkeypatch):
    campaign = start(validation={"images": 2})
    choose_validation(campaign.project)
    image = campaign.read(pool.get, campaign.read(holdout.validation_ids)[0])
    (campaign.images / "twin.png").write_bytes(campaign.project.read(image) + b"\0")
    with monkeypatch.context() as patch:
        patch.setattr(holdout, "spread", lambda *_: None)
        upkeep.rescan(campaign.project)
    twin = campaign.read(pool.newest_id)
    assert twin in campaign.read(pool.selectable_ids)
    campaign.coordinator.run(1)

    assert twin not in campaign.read(pool.selectable_ids)


def test_one_bad_file_is_set_aside_though_it_is_all_that_is_left_to_score(start):
    campaign = start(selection={"region_size": 1000}, budget={"round": "100000 clicks"})
    campaign.play(1)
    late = campaign.images / "late.png"
    late.write_bytes(campaign.project.read(campaign.read(pool.get, 1)) + b"\0")
    upkeep.rescan(campaign.project)
    assert campaign.read(pool.selectable_ids)[-1] == 25
    late.write_bytes(b"something else")

    assert campaign.coordinator.run() == "pool exhausted"
    assert [uri for uri, _ in campaign.read(pool.set_aside_reasons, 9)] == [str(late)]
