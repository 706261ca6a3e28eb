"""Who holds which task, and what a repeated, late or foreign call does."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cereals.v1 import labeling_pb2 as pb
from cereals_common.geometry.regions import Region
from cereals_common.ledger import leases, review, tasks
from cereals_common.ledger.schema import work
from tests.support.labeling import (
    blanket,
    failure,
    planned,
    polygon,
    refusal,
    tiles,
)
from tests.support.labeling import office as office

Empty = pb.LeaseTasksResponse


def submission(task, class_id=0, **fields):
    return pb.SubmitAnnotationRequest(
        name=task.name, lease_token=task.lease.token, shapes=[blanket(class_id)], **fields
    )


def test_16_clients_of_2_gateways_never_share_a_task(office):
    clients = [office.open().vendor("v0"), *(office.vendor(f"v{n}") for n in (1, 2, 3))]
    office.open()
    clients = 2 * [*clients, *(office.client(client.token) for client in clients)]
    office.publish(tiles(100))

    def label(client):
        done = []
        while given := client.lease(2).tasks:
            done += [(task.name, client.submit(task, [blanket()]).submission) for task in given]
        return done

    with ThreadPoolExecutor(16) as threads:
        done = [pair for pairs in threads.map(label, clients) for pair in pairs]
    assert len(done) == len(dict(done)) == len({receipt for _, receipt in done}) == 100
    assert office.rows(work.leases) == office.rows(work.charges) == 100
    assert (office.counts(), office.totals().spent) == ({"done": 100}, 400)


def test_a_stalled_vendor_is_refused_once_its_task_is_leased_again(office):
    slow, quick = office.open().vendor("slow"), office.vendor("quick")
    office.publish(tiles(1))
    [stalled] = slow.lease(1, seconds=0.05).tasks
    time.sleep(0.06)
    assert office.counts() == {"queued": 1}
    [taken] = quick.lease(1).tasks
    assert taken.name == stalled.name

    for _ in range(2):
        error = failure(slow.stub.SubmitAnnotation, submission(stalled, 1), slow.token)
        assert error.code().name == "FAILED_PRECONDITION"
    assert refusal(slow.renew, stalled).reason == "LEASE_STALE"
    assert refusal(slow.image, stalled).reason == "LEASE_STALE"
    assert refusal(slow.submit, stalled, [blanket()], validate_only=True).reason == "LEASE_STALE"
    slow.release(stalled)
    slow.skip(stalled, "too late")
    assert (office.counts(), office.totals().spent, office.patches()) == ({"leased": 1}, 0, [])

    quick.submit(taken, [blanket(2)])
    assert [np.unique(patch.labels).tolist() for patch in office.patches()] == [[2]]
    kept = office.ask(review.listing, 10)
    assert [(s.vendor, s.verdict) for s in kept] == [("quick", "accepted"), ("slow", "late")]


def test_an_expired_lease_hides_its_task_but_may_be_renewed_or_submitted(office):
    client = office.open().vendor()
    office.publish(tiles(2))
    first, second = client.lease(2).tasks
    assert 0 <= office.ask(leases.oldest_age) < 60
    office.expire_leases()
    assert refusal(client.image, first).reason == "LEASE_EXPIRED"
    assert [*client.leases()] == []

    renewed = client.renew(first, seconds=3 * 86400)
    assert renewed.token == first.lease.token
    assert abs(renewed.expire_time.seconds - time.time() - 3 * 86400) < 60
    assert client.call(client.stub.GetTask, pb.GetTaskRequest(name=first.name)).lease == renewed
    assert abs(client.renew(first, 1e9).expire_time.seconds - time.time() - 14 * 86400) < 60
    assert client.submit(second, [blanket()]).price == "4"


def test_a_vendors_own_earlier_lease_goes_stale(office):
    client = office.open().vendor()
    office.publish(tiles(1))
    [old] = client.lease(1).tasks
    client.release(old)
    [new] = client.lease(1).tasks
    client.release(old)
    assert refusal(client.submit, old, [blanket()]).reason == "LEASE_STALE"
    assert client.submit(new, [blanket()]).submission


def test_a_resent_call_gets_the_same_answer_from_any_gateway(office):
    client = office.open().vendor()
    other = office.open().client(client.token)
    office.publish(tiles(5))
    ask = pb.LeaseTasksRequest(max_tasks=2, request_id="lease")
    with ThreadPoolExecutor(4) as threads:
        given = [*threads.map(lambda c: c.call(c.stub.LeaseTasks, ask), 2 * [client, other])]
        sent = submission(given[0].tasks[0], request_id="submit")
        got = [*threads.map(lambda c: c.call(c.stub.SubmitAnnotation, sent), 2 * [client, other])]
    assert given == 4 * given[:1]
    assert got == 4 * got[:1]
    assert client.call(client.stub.SubmitAnnotation, submission(given[0].tasks[0])) == got[0]
    assert office.rows(work.annotations) == office.rows(work.charges) == 1
    assert office.counts() == {"queued": 3, "leased": 1, "done": 1}

    client.release(given[0].tasks[1])
    assert client.call(client.stub.LeaseTasks, ask).empty_reason == Empty.EMPTY_REASON_LEASES_ENDED


def test_a_request_id_serves_one_request_of_one_vendor(office):
    client, other = office.open().vendor(), office.vendor("other")
    office.publish(tiles(3))
    ask = pb.LeaseTasksRequest(max_tasks=2, request_id="1")
    first, second = client.call(client.stub.LeaseTasks, ask).tasks
    assert len(other.call(other.stub.LeaseTasks, ask).tasks) == 1
    submit = client.stub.SubmitAnnotation
    assert refusal(client.call, submit, submission(first, 9, request_id="2")).reason == "BAD_SHAPES"
    client.call(submit, submission(first, request_id="2"))

    for method, request in [
        (client.stub.LeaseTasks, pb.LeaseTasksRequest(max_tasks=3, request_id="1")),
        (submit, submission(first, 1, request_id="2")),
        (submit, submission(second, request_id="2")),
        (submit, submission(second, request_id="1")),
    ]:
        assert failure(method, request, client.token).code().name == "INVALID_ARGUMENT"
        assert refusal(client.call, method, request).reason == "REQUEST_ID_REUSED"
    assert refusal(client.submit, first, [blanket(1)]).reason == "ALREADY_SUBMITTED"
    assert office.rows(work.annotations) == 1


def test_an_empty_reply_says_why_and_when_to_ask_again(office):
    client, other = office.open(tasks={"max_leases": 2}).vendor(), office.vendor("other")
    ask = pb.LeaseTasksRequest(max_tasks=9, request_id="patient")
    reply = client.call(client.stub.LeaseTasks, ask)
    assert (reply.empty_reason, reply.retry_delay.seconds) == (Empty.EMPTY_REASON_NO_TASKS, 5)
    office.publish(tiles(3), held=True)
    assert client.lease(9).empty_reason == Empty.EMPTY_REASON_AWAITING_APPROVAL
    assert office.do(tasks.approve) == 3
    assert len(client.call(client.stub.LeaseTasks, ask).tasks) == 2
    assert client.lease(9).empty_reason == Empty.EMPTY_REASON_LEASE_LIMIT
    assert len(other.lease(9).tasks) == 1
    assert other.lease(9).empty_reason == Empty.EMPTY_REASON_ALL_LEASED


def test_the_limit_on_leases_holds_against_parallel_calls(office):
    client = office.open(tasks={"max_leases": 5}).vendor()
    office.publish(tiles(30))
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda _: len(client.lease(2).tasks), range(8))) == 5


def test_anothers_task_is_refused_just_as_a_missing_one(office):
    owner, other = office.open().vendor(), office.vendor("other")
    office.publish(tiles(1))
    [task] = owner.lease(1).tasks
    answers = set()
    for name in (task.name, "tasks/0123456789abcdef"):
        held = {"name": name, "lease_token": task.lease.token}
        for method, request in [
            (other.stub.GetTask, pb.GetTaskRequest(name=name)),
            (other.stub.ReadImage, pb.ReadImageRequest(name=name)),
            (other.stub.RenewLease, pb.RenewLeaseRequest(**held)),
            (other.stub.ReleaseLease, pb.ReleaseLeaseRequest(**held)),
            (other.stub.SkipTask, pb.SkipTaskRequest(**held, reason="no")),
            (other.stub.SubmitAnnotation, pb.SubmitAnnotationRequest(**held, shapes=[blanket()])),
        ]:
            error = failure(method, request, other.token)
            answers.add((error.code().name, error.details(), error.trailing_metadata()))
    assert [code for code, *_ in answers] == ["PERMISSION_DENIED"]

    assert [*other.leases()] == []
    owner.submit(task, [blanket()])
    assert not other.call(other.stub.ListSubmissions, pb.ListSubmissionsRequest()).submissions
    assert other.call(other.stub.GetStatement, pb.GetStatementRequest()) == pb.Statement()


def test_a_skipped_task_goes_to_the_back_and_is_then_closed(office):
    client = office.open().vendor()
    office.publish(tiles(2))
    [task] = client.lease(1).tasks
    assert refusal(client.skip, task, " ").reason == "BAD_REQUEST"
    for _ in range(2):
        client.skip(task, "all black")
    _, again = [client.lease(1).tasks[0] for _ in range(2)]
    assert again.name == task.name
    client.skip(again, "still black")

    assert office.counts() == {"leased": 1, "skipped": 1}
    assert office.totals().reserved == 46
    assert office.publish(tiles(1), round_number=2) == 0
    assert [skip.reason for skip in office.ask(review.skips, 9)] == ["still black", "all black"]


def test_pages_cover_a_list_once_and_tokens_serve_only_their_query(office):
    client = office.open().vendor()
    office.publish(tiles(7))
    given = client.lease(7).tasks

    def walk(method, request, field):
        while True:
            page = client.call(method, request)
            yield from getattr(page, field)
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    assert [*walk(client.stub.ListLeases, pb.ListLeasesRequest(page_size=3), "tasks")] == given
    for task in given:
        client.submit(task, [blanket()])
    names = [task.name for task in given]
    lines = walk(client.stub.GetStatement, pb.GetStatementRequest(page_size=3), "lines")
    assert [line.task for line in lines] == names
    ask = pb.ListSubmissionsRequest(page_size=3)
    assert [s.task for s in walk(client.stub.ListSubmissions, ask, "submissions")] == names[::-1]

    ask.verdict = pb.Submission.VERDICT_LATE
    for request in (ask, pb.ListSubmissionsRequest(page_token="é"), type(ask)(page_size=-1)):
        assert refusal(client.call, client.stub.ListSubmissions, request).reason == "BAD_REQUEST"


def test_bad_fields_are_refused_by_name(office):
    client = office.open().vendor()
    office.publish(tiles(1))
    [task] = client.lease(1).tasks
    stub = client.stub
    for method, request, name in [
        (stub.GetTask, pb.GetTaskRequest(name="tasks/\0"), "name"),
        (stub.ReleaseLease, pb.ReleaseLeaseRequest(name=task.name), "lease_token"),
        (stub.LeaseTasks, pb.LeaseTasksRequest(max_tasks=-1), "max_tasks"),
        (stub.LeaseTasks, pb.LeaseTasksRequest(lease_duration={"seconds": -1}), "lease_duration"),
        (stub.LeaseTasks, pb.LeaseTasksRequest(request_id="x" * 65), "request_id"),
        (stub.SubmitAnnotation, submission(task, annotator_id="a\0b"), "annotator_id"),
        (stub.SubmitAnnotation, submission(task, time_spent={"seconds": -5}), "time_spent"),
        (stub.ListSubmissions, pb.ListSubmissionsRequest(verdict=9), "verdict"),
    ]:
        error = refusal(client.call, method, request)
        assert (error.reason, name in str(error)) == ("BAD_REQUEST", True)


def test_large_tasks_come_a_few_at_a_time_to_a_default_client(office):
    client = office.open().vendor()
    office.publish([planned(Region(top, 0, top + 8, 8)) for top in (0, 50, 100)])
    elsewhere = polygon(1, np.random.default_rng(0).uniform(900, 999, (95_000, 2)))
    for task in client.lease(3).tasks:
        client.submit(task, [blanket(), elsewhere])
    office.do(review.reject, [1, 2, 3], "redo", office.project.settings)

    assert [len(client.lease(3).tasks) for _ in range(3)] == [2, 1, 0]
    assert len([*client.leases()]) == 3
