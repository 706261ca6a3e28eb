"""Vendors are checked, named and suspended with no help from the owner, who can undo it all."""

import json
import uuid
from contextlib import suppress

import numpy as np
import pytest

from cereals import wire
from cereals.project_metrics import ProjectMetrics
from cereals.v1 import labeling_pb2 as pb
from cereals_common.errors import CerealsError
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.ledger import (
    annotations,
    checks,
    holdout,
    labels,
    review,
    standings,
    supervision,
    tasks,
    vendors,
)
from cereals_common.records import Candidate
from cereals_common.tasks.questions import sheets
from cereals_common.tasks.refusals import Reason, RefusedError
from tests.support.commands import cereals
from tests.support.drawing import trace
from tests.support.labeling import (  # noqa: F401
    MONEY,
    blanket,
    embedded,
    noise,
    office,
    planned,
    polygon,
    refusal,
    square,
    tiles,
)

# ruff: noqa: F811
BOTH = [pb.TASK_TYPE_REGIONS, pb.TASK_TYPE_QUESTIONS]


def drawing(task, class_id=1):
    """Class 0, with the right half of each region in another class."""
    boxes = [square(r.x + r.width / 2, r.y, r.x + r.width, r.y + r.height) for r in task.regions]
    return [blanket(), *(polygon(class_id, box) for box in boxes)]


def right(client, task, annotator=""):
    client.submit(task, drawing(task), annotator)


def swapped(client, task, annotator=""):
    client.submit(task, drawing(task, 2), annotator)


def unsure(client, task, annotator=""):
    client.submit(task, [blanket("unsure")], annotator)


def skips(client, task):
    client.skip(task, "my tool is broken")


def sloppy(every):
    """Gets both classes wrong in one task of `every`."""
    done = []

    def work(client, task):
        done.append(task)
        bad = len(done) % every == 0
        client.submit(task, [blanket(2)] if bad else drawing(task))

    return work


def supervise(office):
    office.do(supervision.supervise, office.project.settings)


def take_turns(office, **ways):
    """Register vendors, and have them do a task each in turn until none is given any."""
    clients = {name: office.vendor(name) for name in ways}
    busy = True
    while busy:
        busy = False
        for name, way in ways.items():
            request = pb.LeaseTasksRequest(task_types=BOTH, request_id=uuid.uuid4().hex)
            for task in clients[name].call(clients[name].stub.LeaseTasks, request).tasks:
                way(clients[name], task)
                busy = True
        supervise(office)
    return clients


def concerns(office):
    found = office.ask(standings.concerns)
    return {f"{c.vendor} {c.annotator}".strip(): c.suspended for c in found}


def marks(office):
    return {
        q.vendor: (q.checks, q.agreement) for q in office.ask(checks.quality) if q.annotator is None
    }


def all_right(office, count, validation=False):
    patches = office.patches(validation)
    return len(patches) == count and all(set(np.unique(p.labels)) == {0, 1} for p in patches)


def test_a_lone_honest_vendor_is_checked_at_first_and_then_seldom(embedded):
    embedded.open().publish(tiles(100))
    take_turns(embedded, acme=right)
    assert 10 <= embedded.counts()["done"] - 100 <= 22
    assert marks(embedded)["acme"][1] == 1
    assert not concerns(embedded)
    assert all_right(embedded, 100)


def test_a_vendor_that_swaps_a_class_is_outvoted_suspended_and_its_work_bought_again(office):
    office.open().publish(tiles(30))
    clients = take_turns(office, acme=right, best=right, cheap=swapped)
    assert concerns(office) == {"cheap": True}
    assert marks(office)["acme"][1] == marks(office)["best"][1] == 1
    assert all_right(office, 30)
    office.publish(tiles(31)[30:])
    assert not clients["cheap"].lease(1).tasks

    office.do(standings.reinstate, office.ask(vendors.named, "cheap").id)
    supervise(office)
    assert not concerns(office)
    assert clients["cheap"].lease(1).tasks


@pytest.mark.parametrize(("others", "suspended"), [({}, False), ({"acme": right}, True)])
def test_one_wrong_task_in_five_is_named_and_beside_a_better_vendor_suspended(
    embedded, others, suspended
):
    embedded.open().publish(tiles(80))
    take_turns(embedded, cheap=sloppy(5), **others)
    assert concerns(embedded) == {"cheap": suspended}


def test_two_vendors_that_always_differ_are_both_named_until_the_owner_picks_one(embedded):
    embedded.open().publish(tiles(10))
    take_turns(embedded, acme=right, cheap=swapped)
    assert concerns(embedded) == {"acme": False, "cheap": False}

    for each in embedded.ask(review.listing, None, disputed=True, vendor_id=1):
        embedded.do(review.accept, each.id, embedded.project.settings)
    supervise(embedded)
    assert list(concerns(embedded)) == ["cheap"]


def test_a_bad_annotator_is_suspended_alone_and_a_colleague_takes_the_task(office):
    office.open(tasks={"check_share": 0}).publish(tiles(14))
    client = office.vendor()
    for at, task in enumerate(client.lease(12).tasks):
        right(client, task, "ann") if at % 2 else unsure(client, task, "bob")
    supervise(office)
    assert concerns(office) == {"acme bob": True}

    [task] = client.lease(1).tasks
    assert refusal(right, client, task, "bob").reason == Reason.ANNOTATOR_SUSPENDED
    right(client, task, "ann")
    assert all_right(office, 7)
    assert office.counts() == {"done": 7, "queued": 7}


@pytest.mark.parametrize("way", [unsure, skips])
def test_a_lone_vendor_that_labels_nothing_is_stopped_and_loses_no_task(office, way):
    office.open().publish(tiles(15))
    take_turns(office, broken=way)
    assert concerns(office) == {"broken": True}
    take_turns(office, acme=right)
    assert all_right(office, 15)


def test_an_exempt_vendor_is_neither_checked_nor_stopped(embedded):
    embedded.open().publish(tiles(20))
    client = embedded.client(embedded.do(vendors.add, "owner", exempt=True))
    for at, task in enumerate(client.lease(20).tasks):
        unsure(client, task) if at else right(client, task)
    supervise(embedded)
    assert (concerns(embedded), embedded.counts()) == ({}, {"done": 20})


def test_checks_stay_within_their_share_of_a_small_budget(embedded):
    embedded.open(**MONEY | {"budget": {"total": "2 USD"}}).publish(tiles(20))
    take_turns(embedded, acme=right)
    assert 1 <= embedded.counts()["done"] - 20 <= 3


def test_spoilt_validation_is_bought_again_once(office):
    office.open(tasks={"check_share": 0})
    office.do(holdout.hold_out, [1], office.project.settings.validation)
    office.publish(tiles(2), kind="validation")
    client = office.vendor()
    for way, task in zip((right, unsure), client.lease(2).tasks, strict=True):
        way(client, task)
    supervise(office)
    assert office.counts() == {"done": 1, "queued": 1}
    assert not office.ask(checks.unlabellable_validation)

    unsure(client, *client.lease(2).tasks)
    supervise(office)
    assert office.counts() == {"done": 2}
    assert office.ask(checks.unlabellable_validation) == {1}

    office.do(supervision.suspend, 1, "", "careless", office.project.settings)
    take_turns(office, best=right)
    assert all_right(office, 2, validation=True)


def test_a_check_on_imported_labels_has_a_real_tasks_shape_and_lies_on_boundaries(office):
    known = office.add_image("known.png", noise(200, 64))
    whole, truth = Region(0, 0, 200, 64), np.zeros((200, 64), np.uint8)
    truth[:, 32:] = 1
    office.do(annotations.record, [], [make_patch(known, whole, trace(truth))], trusted=True)
    client = office.open(tasks={"check_share": 1}, **MONEY).vendor()
    office.publish([planned(Region(0, 0, 16, 16), Region(40, 0, 60, 24))])

    real, check = client.lease(9).tasks
    assert check.picture.source_sha256 == known.sha256
    sizes = [[wire.read_region(box).size_hw for box in task.regions] for task in (real, check)]
    assert sizes == 2 * [[(16, 16), (20, 24)]]
    assert check.max_price == real.max_price
    client.submit(check, [blanket()])
    supervise(office)
    assert marks(office) == {"acme": (1, 0.5)}
    assert office.totals().spent > 0
    assert len(office.patches()) == 1
    assert office.ask(tasks.bought)[known.id] == [whole]


def test_sheets_are_asked_again_and_wrong_answers_are_outvoted_despite_a_revision(office):
    points = [Candidate(1, Region(at, at, at + 1, at + 1), 1, 1, 1) for at in range(120)]
    office.open().publish(sheets(points, 10))

    def answering(shift):
        def answer(client, task, revision=0):
            given = [
                pb.Answer(question_index=at, class_id=(at + shift) % 2)
                for at in range(len(task.questions))
            ]
            lease = {"name": task.name, "lease_token": task.lease.token}
            request = pb.SubmitAnnotationRequest(**lease, answers=given, revision=revision)
            client.call(client.stub.SubmitAnnotation, request)

        return answer

    def first_right_then_wrong(client, task):
        answering(0)(client, task)
        supervise(office)
        with suppress(RefusedError):  # once it is suspended
            answering(1)(client, task, revision=1)

    take_turns(office, acme=answering(0), best=answering(0), cheap=first_right_then_wrong)
    assert concerns(office) == {"cheap": True}
    kept = office.ask(lambda tx: [*labels.answers(tx, labels.current(tx, validation=False))])
    assert sorted((each.y, each.class_id) for each in kept) == [(y, y % 2) for y in range(120)]


def test_checks_on_work_that_is_rejected_are_withdrawn_and_stop_counting(office):
    settings = office.open(tasks={"check_share": 1}).project.settings
    cheap, acme = office.vendor("cheap"), office.vendor("acme")
    office.publish(tiles(1))
    swapped(cheap, *cheap.lease(1).tasks)
    office.do(review.accept, 1, settings)
    office.publish(tiles(3)[1:])
    _, check = acme.lease(2).tasks
    right(acme, check)
    supervise(office)
    assert marks(office) == {"acme": (1, 0.5)}

    done = office.do(review.reject, [1], "\u0645\u06cc\u200c\u0631\u0648\u062f", settings)
    assert str(done) == "Submissions rejected: 1. Tasks offered again: 1."
    assert "acme" not in marks(office)
    assert {check.state for check in office.ask(checks.set_on, 1)} == {"done", "withdrawn"}


def test_each_verdict_can_be_undone_until_the_task_is_given_out_again(office):
    settings = office.open(**MONEY).project.settings
    client = office.vendor()
    office.publish(tiles(1))
    right(client, *client.lease(1).tasks)
    before = office.totals()

    office.do(review.accept, 1, settings)
    assert office.do(review.undo, 1, settings).status == "unreviewed"
    for verdict in (review.reject, review.withdraw, review.reject):
        office.do(verdict, [1], "a slip", settings)
        assert not office.patches()
        assert office.do(review.undo, 1, settings).status == "unreviewed"
        assert (office.totals(), office.counts()) == (before, {"done": 1})
        assert all_right(office, 1)
    with pytest.raises(CerealsError, match="nothing to undo"):
        office.do(review.undo, 1, settings)

    office.do(review.reject, [1], "a slip", settings)
    client.lease(1)
    with pytest.raises(CerealsError, match="too late"):
        office.do(review.undo, 1, settings)


def test_the_owner_sees_a_bad_vendor_everywhere_and_undoes_its_harm(embedded):
    folder = embedded.open().project.folder
    embedded.publish(tiles(20))
    take_turns(embedded, acme=right, best=right, **{"Cheap & co": swapped})

    assert "Vendor Cheap & co is suspended" in cereals("status", cwd=folder)
    assert "vendor reinstate 'Cheap & co'" in cereals("review", "quality", cwd=folder)
    samples = [s for family in ProjectMetrics(embedded.project).collect() for s in family.samples]
    named = [each.labels for each in samples if each.name == "cereals_vendor_concern"]
    assert named == [{"vendor": "Cheap & co", "annotator": "", "state": "suspended"}]

    cereals("review", "withdraw", "Cheap & co", "--unpaid", cwd=folder)
    listed = json.loads(cereals("vendor", "list", "--json", cwd=folder))
    [cheap] = [each for each in listed if each["state"] == "suspended"]
    assert cheap["earned"] == {"clicks": "0"}
    assert all_right(embedded, 20)
