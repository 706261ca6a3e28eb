"""The bridge between a real gateway and a real Label Studio."""

import io
import threading
import uuid

import httpx
import numpy as np
import pytest
from PIL import Image

from cereals.vendor.label_studio import api
from cereals.vendor.label_studio.api import BadTokenError, open_studio
from cereals.vendor.label_studio.bridge import Bridge
from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.ledger import classes, review
from cereals_common.ledger.schema import work
from tests.support.label_studio import Person, outline, rest, studio_url  # noqa: F401
from tests.support.labeling import MONEY, embedded, noise, planned, square, tiles  # noqa: F401
from tests.support.servers import free_port, wait_for

# ruff: noqa: F811

pytestmark = pytest.mark.long
REGION = Region(100, 200, 116, 216)
SIZE = (96, 96)
"""Of REGION's picture, in which it begins at 40: after a margin of 32 and a border of 8."""


@pytest.fixture(scope="module")
def person(studio_url):
    return Person(studio_url)


@pytest.fixture(scope="module")
def studio(person):
    with open_studio(person.url, person.personal_token()) as studio:
        yield studio


class Desk:
    """Each poll is by a new bridge, as after a restart."""

    def __init__(self, office, studio, person):
        self.office, self.studio, self.person = office, studio, person
        self.title, self.said = f"test {uuid.uuid4().hex}", []

    def open(self, some, prelabels=None, **settings):
        self.office.open(**settings).publish(some, prelabels=prelabels)
        self.client = self.office.vendor()
        return self

    def bridge(self, buffer=20):
        return Bridge(self.client, self.studio, self.title, buffer, self.said.append)

    def poll(self, buffer=20):
        """The tasks in Label Studio afterwards, less the waiting card."""
        (bridge := self.bridge(buffer)).poll()
        self.id = bridge.project_id
        return [task for task in self.person.tasks(self.id) if task["data"]["task"]]

    def label(self, name):
        return self.person.labels(self.id)[name]


@pytest.fixture
def desk(embedded, studio, person):
    return Desk(embedded, studio, person)


def statuses(tasks):
    return [task["data"]["status"] for task in tasks]


def test_the_buffer_is_kept_full_over_restarts_and_pages(desk, monkeypatch):
    monkeypatch.setattr(api, "_PAGE_SIZE", 2)
    first = desk.open(tiles(6)).poll(4)
    assert [t["id"] for t in desk.poll(4)] == [t["id"] for t in first] and len(first) == 4
    desk.person.annotate(first[0], [rest(desk.label("b"))])
    assert statuses(desk.poll(4)) == ["submitted", *["open"] * 4]
    assert desk.office.counts() == {"done": 1, "leased": 4, "queued": 1}


def test_an_empty_queue_is_waited_for(desk):
    assert desk.open([]).poll() == [] and "are queued" in desk.said[-1]


def test_the_picture_is_shown_only_to_those_who_are_signed_in(desk):
    (task,) = desk.open([planned(REGION)]).poll()
    shown = np.array(Image.open(io.BytesIO(desk.person.http.get(task["data"]["image"]).content)))
    assert (shown[40:56, 40:56] == noise(300, 400)[REGION.slices]).all()
    assert httpx.get(desk.person.url + task["data"]["image"]).status_code == 401


def test_a_polygon_is_charged_once_even_if_the_bridge_dies_after_sending_it(desk):
    (task,) = desk.open([planned(REGION)]).poll()
    drawn = outline(desk.label("b"), square(42, 42, 45, 45), SIZE)
    desk.person.annotate(task, [drawn, rest(desk.label("c"))])
    desk.poll()
    desk.person.call("PATCH", f"tasks/{task['id']}/", json={"data": task["data"]})
    assert statuses(desk.poll()) == ["submitted"]

    (patch,), sent = desk.office.patches(), desk.office.ask(review.get, 1)
    assert np.argwhere(patch.labels != 2).tolist() == [[y, x] for y in (2, 3, 4) for x in (2, 3, 4)]
    assert (
        desk.office.totals().clicks == patch.clicks
        and sent.annotator == f"label-studio-{desk.person.id}"
    )


def test_predictions_and_drafts_are_not_work(desk):
    guess = brushes(np.ones((16, 16), np.uint8), 100, 200)
    (task,) = desk.open([planned(REGION)], [guess], **MONEY, tasks={"prelabels": True}).poll()
    (prediction,) = task["predictions"]
    desk.person.call("POST", f"tasks/{task['id']}/drafts", json={"result": prediction["result"]})
    assert statuses(desk.poll()) == ["open"] and not desk.office.patches()
    desk.person.annotate(task, prediction["result"])
    desk.poll()
    assert (desk.office.patches()[0].labels == 1).all() and desk.office.totals().clicks == 0


def test_a_skip_waits_for_a_second_person_and_is_not_offered_to_them_again(desk, studio_url):
    (task,) = desk.open(tiles(1)).poll()
    why = rest("no class fits") | {"from_name": "why"}
    desk.person.annotate(task, [why], was_cancelled=True)
    assert statuses(desk.poll()) == ["open"]
    Person(studio_url).annotate(task, [], was_cancelled=True)
    assert statuses(desk.poll()) == ["skipped"] and desk.office.counts() == {"skipped": 1}
    assert f"label-studio-{desk.person.id}: no class" in desk.office.ask(review.skips, 1)[0].reason


def test_a_skip_that_nobody_takes_over_goes_back_in_the_end(desk, monkeypatch):
    (task,) = desk.open(tiles(1)).poll()
    desk.person.annotate(task, [], was_cancelled=True)
    monkeypatch.setattr("cereals.vendor.label_studio.bridge._SKIP_SECONDS", -60)
    assert statuses(desk.poll()) == ["skipped"]


def test_work_on_a_closed_task_is_reported_once(desk, studio_url):
    (task,) = desk.open(tiles(1)).poll()
    first = desk.person.annotate(task, [rest(desk.label("a"))])
    desk.poll()
    (second := Person(studio_url)).annotate(task, [rest(desk.label("b"))])
    desk.poll()
    desk.person.call("PATCH", f"annotations/{first['id']}/", json={"result": [rest("class#2")]})
    desk.poll()
    desk.poll()
    reports = [line.split()[4] for line in desk.said if "was not sent" in line]
    assert reports == [f"label-studio-{second.id}", f"label-studio-{desk.person.id}"]


def test_a_deleted_task_returns_to_the_queue(desk):
    (deleted,) = desk.open(tiles(2)).poll(1)
    desk.person.call("DELETE", f"tasks/{deleted['id']}/")
    (following,) = desk.poll(1)
    (taken,) = desk.office.vendor("rival").lease(9).tasks
    assert taken.name == deleted["data"]["task"] != following["data"]["task"]


def test_a_label_studio_that_is_away_costs_no_lease(desk):
    tasks, stop = desk.open(tiles(1)).poll(), threading.Event()
    with open_studio(f"http://127.0.0.1:{free_port()}", "abc") as away:
        Bridge(desk.client, away, desk.title, 9, lambda s: (desk.said.append(s), stop.set())).run(
            stop
        )
    assert "does not answer" in desk.said[-1] and desk.poll() == tasks


def test_a_running_bridge_makes_a_deleted_project_again(desk):
    bridge, stop = desk.open(tiles(1)).bridge(), threading.Event()
    (thread := threading.Thread(target=bridge.run, args=[stop])).start()
    try:
        wait_for(lambda: bridge.project_id and desk.person.tasks(bridge.project_id))
        desk.person.call("DELETE", f"projects/{(old := bridge.project_id)}/")
        wait_for(lambda: bridge.project_id != old)
        wait_for(lambda: "open" in statuses(desk.person.tasks(bridge.project_id)))
    finally:
        stop.set()
        thread.join()
    assert desk.office.counts() == {"leased": 1}


def test_expired_leases_are_renewed_and_lost_ones_cleared(desk):
    drawn, _, kept = desk.open(tiles(3)).poll()
    desk.office.expire_leases()
    assert len(desk.office.vendor("rival").lease(2).tasks) == 2
    desk.person.annotate(drawn, [rest(desk.label("a"))])
    after = desk.poll()
    assert statuses(after) == ["late", "open"] and after[1]["id"] == kept["id"]
    assert [task.name for task in desk.client.leases()] == [kept["data"]["task"]]
    assert desk.office.ask(review.get, 1).verdict == "late"


def test_a_rejection_comes_back_with_its_reason_and_its_shapes(desk):
    (task,) = desk.open([planned(REGION)]).poll()
    drawn = outline(desk.label("b"), square(42, 42, 45, 45), SIZE)
    desk.person.annotate(task, [drawn, rest(desk.label("c"))])
    desk.poll()
    (before,) = desk.office.patches()
    desk.office.do(review.reject, [1], "too small", desk.office.project.settings)

    _, rework = desk.poll()
    results = rework["predictions"][0]["result"]
    assert "too small" in rework["data"]["note"] and len(results) == 2
    desk.person.annotate(rework, results)
    _, again = desk.poll()
    assert "unchanged" in again["data"]["note"] and not again["annotations"]
    desk.person.annotate(rework, [results[0], rest(desk.label("a"))])
    assert statuses(desk.poll()) == ["submitted", "submitted"]
    assert ((desk.office.patches()[0].labels == 1) == (before.labels == 1)).all()


def test_refused_work_stays_open_until_it_is_corrected(desk):
    (task,) = desk.open([planned(REGION)]).poll()
    sent = desk.person.annotate(task, [outline("bus", square(1, 1, 90, 90), SIZE)])
    (task,) = desk.poll()
    assert task["data"]["status"] == "open, refused" and "'bus'" in task["data"]["note"]
    desk.person.call(
        "PATCH", f"annotations/{sent['id']}/", json={"result": [rest(desk.label("a"))]}
    )
    assert statuses(desk.poll()) == ["submitted"] and desk.office.rows(work.annotations) == 1


def test_classes_may_be_renamed_and_added_while_tasks_are_out(desk):
    first, second = desk.open(tiles(2)).poll()
    desk.person.annotate(first, [outline(desk.label("b"), square(0, 0, 60, 60), (62, 62))])
    desk.office.do(classes.rename, "b", odd := '<b name="image"> $5 & co')
    desk.office.do(classes.add, "d", origin=["c"])
    desk.poll()
    assert odd.replace("$", "\N{FULLWIDTH DOLLAR SIGN}") in desk.person.labels(desk.id)
    desk.person.annotate(second, [rest(desk.label("d"))])
    desk.poll()
    assert [patch.labels[0, 0] for patch in desk.office.patches()] == [1, 3]


def test_a_project_of_other_work_is_left_alone(desk):
    tasks = desk.open(tiles(1)).poll()
    desk.client = desk.office.vendor("another")
    with pytest.raises(UsageError, match="--title"):
        desk.poll()
    assert desk.person.tasks(desk.id)[:1] == tasks
    desk.title = desk.person.call("POST", "projects/", json={"title": uuid.uuid4().hex})["title"]
    with pytest.raises(UsageError, match="--title"):
        desk.poll()


def test_both_kinds_of_token_work_and_a_lapsed_access_is_renewed(person, studio):
    studio.http.headers["authorization"] = "Bearer lapsed"
    studio.check()
    with open_studio(person.url, person.legacy_token(enabled=True)) as legacy:
        legacy.check()
        person.legacy_token(enabled=False)
        with pytest.raises(BadTokenError, match="legacy token authentication has been disabled"):
            legacy.check()
    for wrong in ("abc", "a.b.c"):
        with open_studio(person.url, wrong) as stranger, pytest.raises(BadTokenError):
            stranger.check()


def test_an_address_that_is_not_label_studios_is_named(person):
    with open_studio(f"{person.url}/elsewhere", "abc") as lost, pytest.raises(UsageError):
        lost.check()
