"""Prices, the budget, statements and review."""

import time
from decimal import Decimal

import pytest

from cereals.v1 import labeling_pb2 as pb
from cereals_common.errors import CerealsError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.ledger import holdout, review, rounds, tasks
from cereals_common.ledger.schema import work
from tests.support.labeling import (
    MONEY,
    blanket,
    noise,
    planned,
    polygon,
    square,
    star,
    tiles,
)
from tests.support.labeling import embedded as embedded
from tests.support.labeling import office as office


def statement(client, **period):
    return client.call(client.stub.GetStatement, pb.GetStatementRequest(**period))


def verdicts(client):
    found = client.call(client.stub.ListSubmissions, pb.ListSubmissionsRequest()).submissions
    return [(pb.Submission.Verdict.Name(each.verdict)[8:], each.reason) for each in found]


def test_ten_tasks_one_resent_and_one_redone_come_to_90_cents(office):
    client = office.open(**MONEY).vendor()
    office.publish(tiles(10))
    given = client.lease(10).tasks
    for task in [*given, given[0]]:
        receipt = client.submit(task, [blanket(), star(task, 16)], "ann")
        assert (receipt.clicks, receipt.price, receipt.currency) == (20, "0.09", "USD")
    office.do(review.reject, [4], "The star is\nblunt", office.project.settings)
    assert len(office.patches()) == 9
    assert verdicts(client)[6] == ("REJECTED", "The star is blunt")

    [again] = client.lease(10).tasks
    assert (again.name, again.rework.reason) == (given[3].name, "The star is blunt")
    assert again.rework.shapes[0] == blanket()
    client.submit(again, again.rework.shapes, "ann")
    found = statement(client)
    assert [(line.clicks, line.amount) for line in found.lines] == 10 * [(20, "0.09")]
    assert found.totals == [pb.Statement.Total(amount="0.90", currency="USD")]
    totals = office.totals()
    assert (totals.clicks, totals.pixels, totals.reserved) == (200, 2560, 0)
    assert (totals.spent, str(totals.left)) == (Decimal("0.9"), "99.10 USD")
    assert office.rows(work.charges) == 12


def test_a_later_rejection_leaves_a_past_statement_alone(office):
    client = office.open(**MONEY).vendor()
    office.publish(tiles(1))
    client.submit(client.lease(1).tasks[0], [blanket()])
    time.sleep(0.01)
    cut = {"seconds": int(now := time.time()), "nanos": int(now % 1 * 1e9)}
    time.sleep(0.01)
    office.do(review.reject, [1], "wrong", office.project.settings)
    for period, amount in [({"end_time": cut}, "0.058"), ({"start_time": cut}, "-0.058")]:
        found = statement(client, **period)
        assert found.lines[0].amount == found.totals[0].amount == amount
    assert statement(client).totals[0].amount == "0.00"
    with pytest.raises(CerealsError, match="is rejected"):
        office.do(review.reject, [1], "twice", office.project.settings)


def test_work_past_the_maximum_is_counted_in_full_but_neither_paid_nor_learnt_from(office):
    client = office.open(**MONEY).vendor()
    office.do(rounds.start)
    office.do(rounds.advance, office.ask(rounds.latest), "published", images_scored=1)
    office.publish([planned(Region(0, 0, 64, 64), clicks=1), planned(Region(64, 0, 80, 16))])
    task, plain = client.lease(2).tasks
    corners = [(x, y) for x in range(2, 60, 10) for y in range(2, 60, 10)]
    boxes = [polygon(1, square(x, y, x + 6, y + 6)) for x, y in corners]
    receipt = client.submit(task, [blanket(), *boxes])
    # 3 × 1 predicted click, and a quarter of a border of 256 pixels.
    assert receipt.price == task.max_price == "0.184"
    assert receipt.clicks == office.totals().clicks == 4 + 36 * 4
    [patch] = office.patches()
    assert (patch.clicks, patch.vertices_xy) == (67, None)
    client.submit(plain, [blanket()])
    assert office.ask(tasks.predicted_and_real) == [(10, 4)]


def test_a_lease_keeps_its_rates_and_a_task_its_maximum_and_currency(office):
    client = office.open().vendor()
    office.publish(tiles(1))
    office.open(**MONEY).publish(tiles(3)[1:])
    in_clicks, early = office.client(client.token).lease(2).tasks
    office.open(price=MONEY["price"] | {"per_click": "0.01"}, budget=MONEY["budget"])
    client = office.client(client.token)
    [late] = client.lease(1).tasks
    assert (early.lease.rate_card.per_click, late.lease.rate_card.per_click) == ("0.002", "0.01")
    receipts = [client.submit(t, [blanket(), star(t, 16)]) for t in (in_clicks, early, late)]
    assert [receipt.price for receipt in receipts] == ["20", "0.09", "0.142"]
    totals = [(total.amount, total.currency) for total in statement(client).totals]
    assert totals == [("20", ""), ("0.232", "USD")]


def test_money_that_is_committed_cannot_be_forgotten_by_changing_the_currency(embedded):
    embedded.open(**MONEY).publish(tiles(1))
    for settings in (MONEY | {"price": {"currency": "EUR"}}, {}):
        with pytest.raises(UsageError, match="set it back to USD"):
            embedded.open(**settings).publish(tiles(2)[1:])
    assert embedded.counts() == {"queued": 1}


def test_no_pixel_is_published_twice_and_validation_images_get_no_training_tasks(office):
    office.open()
    other = office.add_image("other.png", noise(16, 16))
    office.do(holdout.hold_out, [other.id], office.project.settings.validation)
    first, touching, overlapping = (Region(0, left, 8, left + 8) for left in (0, 8, 15))
    assert office.publish([planned(first), planned(touching), planned(overlapping)]) == 2
    assert office.publish([planned(Region(9, 0, 12, 4), Region(11, 3, 14, 6))]) == 0
    assert office.publish([planned(first, image=other.id)]) == 0
    assert office.publish([planned(first, image=other.id)], kind="validation") == 1
    assert office.ask(tasks.bought) == {1: [first, touching], other.id: [first]}

    office.vendor().lease(1)
    assert office.do(tasks.withdraw_stale, 2) == 1
    assert office.publish([planned(first), planned(overlapping)], round_number=2) == 1
    assert office.ask(tasks.counts, 2)["queued"] == 1


def test_late_work_can_be_accepted_in_place_of_rejected_work(office):
    slow, quick = office.open().vendor("slow"), office.vendor("quick")
    office.publish(tiles(1))
    [stalled] = slow.lease(1).tasks
    office.expire_leases()
    quick.submit(quick.lease(1).tasks[0], [blanket(1)])
    with pytest.raises(CerealsError):
        slow.submit(stalled, [blanket(2)])
    assert verdicts(slow) == [("LATE", "")]
    with pytest.raises(CerealsError, match="its task is done"):
        office.do(review.accept, 2, office.project.settings)

    office.do(review.reject, [1], "wrong", office.project.settings)
    office.do(review.accept, 2, office.project.settings)
    assert [statement(each).totals[0].amount for each in (slow, quick)] == ["4", "0"]
    assert [patch.labels[0, 0] for patch in office.patches()] == [2]
    assert office.counts() == {"done": 1}
