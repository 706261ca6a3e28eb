"""No vendor can close the pool by skipping, or keep it from the others."""

from sqlalchemy import update

from cereals.v1 import labeling_pb2 as pb
from cereals_common.ledger import leases, tasks, vendors
from cereals_common.ledger.schema import work
from tests.support.labeling import blanket, refusal, tiles
from tests.support.labeling import office as office

Why = pb.LeaseTasksResponse


def skip_all(client):
    count = 0
    while given := client.lease(100).tasks:
        count += len([client.skip(task, "my tool is broken") for task in given])
    return count


def test_what_one_vendor_skips_goes_to_another(office):
    broken, good = office.open().vendor("broken"), office.vendor("good")
    office.publish(tiles(5))
    assert skip_all(broken) == 5
    assert office.counts() == {"queued": 5}
    good.skip(good.lease(1).tasks[0], "fog")
    while given := good.lease(1).tasks:
        good.submit(given[0], [blanket()])
    assert office.counts() == {"done": 4, "skipped": 1}


def test_a_lone_vendor_closes_tasks_and_the_owner_can_reopen_them(office):
    lone = office.open().vendor("lone")
    office.vendor("gone")
    office.do(vendors.revoke, "gone")
    office.publish(tiles(3))
    assert skip_all(lone) == 6
    assert office.counts() == {"skipped": 3}

    good = office.vendor("good")
    assert office.do(tasks.reopen, office.ask(vendors.named, "good").id) == 0
    assert office.do(tasks.reopen, task_id=2) == 1
    assert office.do(tasks.reopen, office.ask(vendors.named, "lone").id) == 2
    assert len(good.lease(9).tasks) == 3


def test_a_skipper_gets_the_task_again_once_nobody_else_has_come_for_it(office):
    working = office.open().vendor("working")
    office.vendor("asleep")
    office.publish(tiles(1))
    assert skip_all(working) == 1
    office.do(lambda tx: tx.execute(update(work.exclusions).values(until=1)))
    assert skip_all(working) == 1
    assert office.counts() == {"skipped": 1}


def test_a_hoarder_is_named_and_gets_only_its_share_once_another_vendor_waits(office):
    hoarder, good = office.open().vendor("hoarder"), office.vendor("good")
    office.publish(tiles(6))
    held = hoarder.lease(100).tasks
    assert good.lease(1).empty_reason == Why.EMPTY_REASON_ALL_LEASED
    assert [(each.vendor, each.tasks) for each in office.ask(leases.holders)] == [("hoarder", 6)]

    office.publish(tiles(12)[6:], round_number=2)
    assert hoarder.lease(100).empty_reason == Why.EMPTY_REASON_LEASE_LIMIT
    assert len(good.lease(100).tasks) == 6

    hoarder.renew(held[0])
    office.do(lambda tx: tx.execute(update(work.leases).values(created_at=1)))
    assert "other vendors are waiting" in str(refusal(hoarder.renew, held[0]))


def test_vendors_hear_that_the_campaign_is_over_until_more_is_published(office):
    client = office.open().vendor()
    request = pb.LeaseTasksRequest(task_types=[pb.TASK_TYPE_REGIONS])
    office.do(tasks.set_over, True)
    reply = client.call(client.stub.LeaseTasks, request)
    assert reply.empty_reason == Why.EMPTY_REASON_CAMPAIGN_OVER
    office.publish(tiles(1))
    client.submit(client.lease(1).tasks[0], [blanket()])
    assert client.call(client.stub.LeaseTasks, request).empty_reason == Why.EMPTY_REASON_NO_TASKS
