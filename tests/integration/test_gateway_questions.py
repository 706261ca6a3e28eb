"""Sheets of questions, from publishing to the answers that models learn from."""

import io
from decimal import Decimal

import numpy as np
import pytest
from PIL import Image
from sqlalchemy import select, update

from cereals.v1 import labeling_pb2 as pb
from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.ledger import holdout, pace, review, tasks
from cereals_common.ledger.schema import pool, work
from cereals_common.records import NO_LABEL
from cereals_common.tasks.effort import Effort
from tests.support.labeling import (
    MONEY,
    answer,
    blanket,
    lease_sheets,
    noise,
    planned,
    refusal,
    sheet,
    tiles,
)
from tests.support.labeling import embedded as embedded
from tests.support.labeling import office as office

View = pb.ReadImageRequest
ROW = [(1, 5, x) for x in range(4)]


def picture(client, task, index=0, view=View.VIEW_PLAIN):
    def read(request, **options):
        return b"".join(reply.chunk for reply in client.stub.ReadImage(request, **options))

    request = pb.ReadImageRequest(name=task.name, question_index=index, view=view)
    return np.asarray(Image.open(io.BytesIO(client.call(read, request))), int)


def points(answers):
    return [(each.image.id, each.y, each.x, each.class_id) for each in answers]


def hold_out(office, image):
    office.do(holdout.hold_out, [image.id], office.project.settings.validation)


def test_a_sheet_from_two_images_is_paid_by_the_answer_and_read_back(office):
    price = MONEY["price"] | {"per_answer": "0.01"}
    client = office.open(**MONEY | {"price": price}).vendor()
    other = office.add_image("other.png", noise(40, 50))
    assert office.publish([sheet((1, 7, 9), (1, 7, 9), (other.id, 39, 0))]) == 1
    [task] = lease_sheets(client).tasks
    assert (task.type, task.max_price) == (pb.TASK_TYPE_QUESTIONS, "0.03")
    last = task.questions[2]
    assert last.picture.source_sha256 == other.sha256
    assert (last.picture.source_y + last.y, last.picture.source_x + last.x) == (39, 0)

    receipt = answer(client, task, [0, 2, "unsure"], time_spent={"seconds": 6})
    assert (receipt.price, receipt.answers) == ("0.03", 3)
    assert answer(client, task, [0, 2, "unsure"], time_spent={"seconds": 6}) == receipt
    assert points(office.answers()) == [(1, 7, 9, 0), (1, 7, 9, 2), (other.id, 39, 0, NO_LABEL)]
    assert office.totals().spent == Decimal("0.03")
    assert office.ask(pace.timed) == [(Effort(answers=3), 6)]
    assert office.ask(tasks.asked) == {(1, 7, 9): 2, (other.id, 39, 0): 1}
    assert (office.patches(), office.ask(tasks.bought)) == ([], {})
    assert office.publish([planned(Region(0, 0, 16, 16)), sheet((1, 7, 9))], 2) == 2


def test_a_client_that_names_no_type_sees_nothing_of_sheets(office):
    client = office.open().vendor()
    office.publish([sheet(*ROW), sheet(*ROW)])
    assert len(lease_sheets(client).tasks) == 1
    assert client.lease(9).empty_reason == pb.LeaseTasksResponse.EMPTY_REASON_NO_TASKS
    assert not client.call(client.stub.ListLeases, pb.ListLeasesRequest()).tasks

    office.publish(tiles(2))
    office.expire_leases()
    assert [task.type for task in client.lease(1).tasks] == [pb.TASK_TYPE_REGIONS]
    both = [pb.TASK_TYPE_QUESTIONS, pb.TASK_TYPE_REGIONS]
    reply = client.call(client.stub.LeaseTasks, pb.LeaseTasksRequest(max_tasks=9, task_types=both))
    assert len(reply.tasks) == 3


def test_only_a_sheet_keeps_the_first_release_from_opening_the_ledger(embedded):
    def oldest_reader():
        return embedded.ask(lambda tx: tx.scalar(select(pool.compatibility.c.oldest_reader)))

    embedded.open().publish(tiles(1))
    assert oldest_reader() == "0.1.0"
    embedded.publish([sheet(*ROW)])
    assert oldest_reader() == "0.2.0"


def test_the_rest_of_a_part_done_sheet_is_asked_once_more(office):
    client = office.open().vendor()
    office.publish([sheet(*ROW)])
    [task] = lease_sheets(client).tasks
    for _ in range(2):
        assert answer(client, task, [1, None, 2, None]).price == "2"
    assert set(office.ask(tasks.asked).values()) == {1}
    [rest] = lease_sheets(client, 9).tasks
    assert rest.max_price == "2"
    answer(client, rest, [0, 0])
    assert sorted(points(office.answers())) == [
        (*at, c) for at, c in zip(ROW, (1, 0, 2, 0), strict=True)
    ]
    assert (office.totals().spent, office.totals().reserved) == (4, 0)


def test_a_revision_corrects_answers_for_no_money_in_whatever_order_it_arrives(office):
    client = office.open().vendor()
    office.publish([sheet(*ROW[:2])])
    [task] = lease_sheets(client).tasks
    receipt = answer(client, task, [0, 0])
    assert refusal(answer, client, task, [1, 0]).reason == "ALREADY_SUBMITTED"
    for revision, labels in [(2, [2, "unsure"]), (1, [1, 0]), (2, [2, "unsure"]), (0, [0, 0])]:
        assert answer(client, task, labels, revision=revision) == receipt
    assert [each.class_id for each in office.answers()] == [2, NO_LABEL]
    assert office.rows(work.charges) == 1
    assert picture(client, task).ndim == 3
    assert "same questions" in str(refusal(answer, client, task, [1, None], revision=3))

    office.do(review.accept, 1, office.project.settings)
    assert "final" in str(refusal(answer, client, task, [1, 1], revision=3))
    assert refusal(picture, client, task).reason == "LEASE_STALE"


def test_bad_answers_are_refused_and_the_lease_stays(embedded):
    client = embedded.open().vendor()
    embedded.publish([sheet(*ROW), *tiles(1)])
    [task], [drawn] = lease_sheets(client).tasks, client.lease(1).tasks
    for labels, fields, words in [
        ([], {}, "at least one answer"),
        ([3], {}, "from 0 to 2"),
        ([-1], {}, "from 0 to 2"),
        ([], {"answers": [pb.Answer()]}, "or unsure"),
        ([0], {"answers": [pb.Answer(class_id=1)]}, "two answers"),
        ([0] * 5, {}, "expected 0 to 3"),
        ([0], {"shapes": [blanket()]}, "no shapes"),
    ]:
        assert words in str(refusal(answer, client, task, labels, **fields))
    assert "takes no answers" in str(refusal(answer, client, drawn, [0]))
    assert "expected 0 to 3" in str(refusal(picture, client, task, -1))
    assert refusal(picture, client, task, 0, 9).reason == "BAD_REQUEST"
    assert answer(client, task, [0] * 4, validate_only=True).price == "4"
    assert embedded.counts() == {"leased": 2}


def test_the_questions_of_rejected_answers_are_asked_again_with_the_reason(embedded):
    client = embedded.open().vendor()
    embedded.publish([sheet(*ROW)])
    answer(client, lease_sheets(client).tasks[0], [0, None, 0, 0])
    embedded.do(review.reject, [1], "all the same", embedded.project.settings)
    assert (embedded.answers(), embedded.totals().spent) == ([], 0)
    again, rest = lease_sheets(client, 9).tasks
    assert (again.rework.reason, again.max_price, rest.max_price) == ("all the same", "3", "1")
    assert set(embedded.ask(tasks.asked).values()) == {1}
    assert embedded.totals().reserved == 4


def test_validation_sheets_look_like_any_other_and_their_answers_are_kept_apart(office):
    client = office.open(tasks={"margin": None}).vendor()
    other = office.add_image("other.png", noise(300, 400)[::-1])
    hold_out(office, other)
    checked = [sheet((other.id, 5, x), weight=2.5) for x in range(5)]
    assert office.publish([sheet((1, 5, 0)) for _ in range(15)], validation=checked) == 20
    given = lease_sheets(client, 20).tasks
    places = [task.questions[0].picture.source_sha256 == other.sha256 for task in given]
    assert places not in (sorted(places), sorted(places, reverse=True))

    def bare(task):
        task = pb.Task.FromString(task.SerializeToString())
        task.name = task.lease.token = task.questions[0].picture.source_sha256 = ""
        task.questions[0].x = 0
        return task.SerializeToString()

    assert len({*map(bare, given)}) == 1
    for task in given:
        answer(client, task, [1])
    assert {(each.image.id, each.weight) for each in office.answers(True)} == {(other.id, 2.5)}
    assert {(each.image.id, each.weight) for each in office.answers()} == {(1, 1)}


def test_answers_on_an_image_that_is_held_out_later_are_not_trained_on(embedded):
    client = embedded.open().vendor()
    other = embedded.add_image("other.png", noise(300, 400)[::-1])
    embedded.publish([sheet((other.id, 0, 0), (1, 0, 0))])
    answer(client, lease_sheets(client).tasks[0], [1, 2])
    hold_out(embedded, other)
    assert (points(embedded.answers()), embedded.answers(True)) == ([(1, 0, 0, 2)], [])
    embedded.publish([sheet((other.id, 1, 1), (1, 1, 1))])
    assert len(lease_sheets(client).tasks[0].questions) == 1
    assert embedded.do(tasks.withdraw_images, [1]) == 1


@pytest.mark.parametrize(("y", "x"), [(500, 1200), (0, 0), (999, 2499)])
def test_the_marker_surrounds_the_point_without_hiding_it(embedded, y, x):
    client = embedded.open(tasks={"margin": None}).vendor()
    pixels = np.full((1000, 2500, 3), (0, 0, 200), np.uint8)
    pixels[max(y - 6, 0) : y + 7, max(x - 6, 0) : x + 7] = 200, 0, 0
    embedded.publish([sheet((embedded.add_image("dot.png", pixels).id, y, x))])
    [task] = lease_sheets(client).tasks
    [question] = task.questions

    plain = picture(client, task)
    assert plain.shape == (question.picture.height, question.picture.width, 3) == (1000, 2048, 3)
    close_up, context = (
        picture(client, task, 0, v) for v in (View.VIEW_CLOSE_UP, View.VIEW_CONTEXT)
    )
    scale = context.shape[1] / 2048
    in_context = int(question.y * scale), int(question.x * scale)
    for shown, at in [
        (plain, (question.y, question.x)),
        (close_up, (191, 191)),
        (context, in_context),
    ]:
        assert shown[at][0] > shown[at][2] + 80  # red, as the dot is
        white = np.argwhere(shown.min(axis=2) > 200)
        assert bool(len(white)) == (shown is not plain)
        assert all(5 < distance < 40 for distance in np.hypot(*(white - at).T))


def test_a_margin_limits_every_view_of_a_question(embedded):
    client = embedded.open(tasks={"margin": 10}).vendor()
    pixels = np.full((200, 200, 3), (200, 0, 0), np.uint8)
    pixels[90:111, 90:111] = 0, 0, 200
    embedded.publish([sheet((embedded.add_image("secret.png", pixels).id, 100, 100))])
    [task] = lease_sheets(client).tasks
    for view in (View.VIEW_PLAIN, View.VIEW_CLOSE_UP, View.VIEW_CONTEXT):
        shown = picture(client, task, 0, view)
        assert (shown[..., 0] - shown[..., 2]).max() < 60


def test_regions_get_a_wide_rectangle_of_context_unless_a_margin_is_set_or_inherited(embedded):
    def shown(**terms):
        client = embedded.open(tasks=terms).client(token)
        embedded.do(tasks.withdraw_stale, 2)
        embedded.publish([planned(Region(10, 10, 20, 20), Region(100, 200, 110, 210))])
        [task] = client.lease(1).tasks
        pixels = picture(client, task)
        client.release(task)
        return pixels.shape[:2], bool((pixels.sum(axis=2) == 0).mean() > 0.5)

    token = embedded.open().vendor().token
    assert shown(margin=None) == ((238, 338), False)
    assert shown(margin=32) == ((142, 242), True)
    embedded.do(lambda tx: tx.execute(update(work.campaign).values(margin=32)))
    assert shown(margin=None) == ((142, 242), True)
    assert shown(margin=None, whole_image=True) == ((300, 400), False)


def test_questions_are_not_published_where_answers_would_earn_nothing(embedded):
    embedded.open(**MONEY | {"price": MONEY["price"] | {"per_click": 0}})
    with pytest.raises(UsageError, match=r"set price\.per_answer"):
        embedded.publish([sheet(*ROW)])
