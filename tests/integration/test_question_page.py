"""The question page in real Chromium, through a real gateway."""

import io
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
from PIL import Image
from playwright.sync_api import expect

from cereals.labeller.server import OwnerPanel
from cereals_common.ledger import class_examples, classes, review, tasks, vendors
from cereals_common.ledger.schema import work
from cereals_common.report.overlays import View, marked_jpeg
from tests.support.browser import MARKUP, PHONE, browser, fits_every_width, new_page, page  # noqa: F401
from tests.support.labeling import MONEY, embedded, noise, sheet  # noqa: F401
from tests.support.questions import Person, annotators, ask, link_for, serve_page, stored

# ruff: noqa: F811


def open_with(office, count, **options):
    """A gateway and the page, with questions waiting; returns a vendor's link."""
    ask(office.open(tasks={"whole_image": True, "check_share": 0}), count, **options)
    return link_for(office, serve_page(office))


def eventually(page, read, expected):
    """Wait for a call that the page makes in the background, or as it closes."""
    for _ in range(1200):
        if read() == expected:
            return
        page.wait_for_timeout(100)
    assert read() == expected


def test_each_key_answers_the_point_shown_and_nothing_comes_from_elsewhere(page, embedded):
    link, asked = open_with(embedded, 10), []
    page.on("request", lambda request: asked.append(request.url))
    ann = Person(page, link, "زهرا\u200cآ")
    ann.press("123 112233")
    expect(page.get_by_text("Choosing the next questions")).to_be_visible()
    page.keyboard.press("1")  # there is nothing to answer
    ann.wait_until_saved()
    assert (stored(embedded), annotators(embedded)) == (ann.answers, {"زهرا آ"})
    assert {urlsplit(url).netloc for url in asked if url[:5] != "data:"} == {urlsplit(link).netloc}
    assert "#" not in page.url
    ask(embedded, 5, seed=1)
    ann.point()  # more come without a reload


def test_the_ring_is_around_the_very_pixel_that_is_asked_about(page, embedded):
    ys, xs = np.mgrid[:60, :80]
    embedded.add_image("ramps.png", np.stack([4 * ys, 3 * xs, 0 * xs], -1).astype(np.uint8))
    embedded.open().publish([sheet((2, 1, 1), (2, 30, 41), (2, 58, 78))])
    ann = Person(page, link_for(embedded, serve_page(embedded)))
    ann.point()
    page.keyboard.press("*")  # no brightening
    for zoom in "+-+":
        y, x = ann.point()
        page.keyboard.press(zoom)
        shot = np.asarray(Image.open(io.BytesIO(page.locator("#close").screenshot())), int)
        assert np.abs(shot[len(shot) // 2, shot.shape[1] // 2, :2] - (4 * y, 3 * x)).max() <= 2
        ann.press("1")


def test_the_last_ten_can_be_undone_even_when_handed_in_and_are_paid_once(page, embedded):
    ask(embedded.open(**MONEY, tasks={"check_share": 0}), 15)
    ann = Person(page, link_for(embedded, serve_page(embedded)))
    ann.press("1" * 12)
    ann.wait_until_saved()
    third = [*ann.said][2]
    page.reload()
    ann.point()
    ann.undo(11)
    assert ann.point() == third
    expect(page.get_by_text("Undone. You had said a")).to_be_visible()
    page.keyboard.press("ArrowRight")
    ann.press("2" * 9 + "333")
    ann.wait_until_saved()
    assert stored(embedded) == ann.answers and len(ann.answers) == 15
    assert str(embedded.totals().spent.normalize()) == "0.03"


def test_an_answer_that_is_undone_and_left_is_not_trained_on(page, embedded):
    ann = Person(page, open_with(embedded, 10))
    ann.press("11111")
    ann.undo()
    ann.said[ann.point()] = 255
    ann.leave()
    eventually(page, lambda: stored(embedded), ann.answers)


def test_a_closed_tab_hands_in_its_answers_and_frees_its_other_questions(new_page, embedded):
    ann, other = Person(new_page(), open_with(embedded, 15)), new_page()
    ann.press("12")
    again = new_page(beside=ann.page)
    ann.page.close(run_before_unload=True)
    other.wait_for_timeout(1500)
    if embedded.counts().get("leased"):  # the browser was too busy; the answers wait in its storage
        ann.page = again
        again.goto(ann.link)
        ann.point()
        ann.leave()
    eventually(
        other, lambda: (stored(embedded), embedded.counts().get("leased")), (ann.answers, None)
    )
    bob = Person(other, ann.link, "bob")
    bob.press("3" * 13)
    bob.wait_until_saved()
    assert stored(embedded) == sorted(ann.answers + bob.answers) and len(bob.answers) == 13


def test_lost_replies_and_a_stopped_server_neither_lose_nor_double_answers(page, embedded):
    ask(embedded.open(tasks={"check_share": 0}), 20)
    server = serve_page(embedded)
    ann = Person(page, link_for(embedded, server))
    page.route("**/api/SubmitAnnotation", lambda route: (route.fetch(), route.abort()))
    ann.press("11111")
    expect(page.get_by_role("alert")).to_contain_text("Not sent yet")
    page.unroute_all(behavior="wait")
    ann.press("22")
    server.stop()
    ann.undo(3)
    ann.press("333")
    expect(page.locator("#saved")).to_have_text("Not sent")
    page.goto("about:blank")
    serve_page(embedded, port=int(server.address.split(":")[1]))
    page.goto(ann.link)
    eventually(page, lambda: stored(embedded), ann.answers)
    assert embedded.totals().clicks == 7


def test_answers_outlive_a_browser_that_crashed_and_leases_that_expired(new_page, embedded):
    ann = Person(new_page(), open_with(embedded, 10))
    ann.press("1231")
    ann.page.context.set_offline(True)  # so that it says no goodbye
    kept, said = ann.page.context.storage_state(), ann.answers
    embedded.expire_leases()
    ann.page = new_page(storage_state=kept)
    ann.page.goto(ann.link)
    eventually(ann.page, lambda: stored(embedded), said)
    ann.press("222222")
    ann.wait_until_saved()
    assert stored(embedded) == ann.answers and not embedded.ask(review.skips, 1)


def test_a_sheet_that_expires_in_hand_is_not_asked_twice(page, embedded):
    ann = Person(page, open_with(embedded, 5))
    ann.press("12")
    fetched = "performance.getEntries().filter((each) => each.name.endsWith('ReadImage')).length"
    eventually(page, lambda: page.evaluate(fetched), 5)
    embedded.expire_leases()
    eventually(page, lambda: embedded.rows(work.leases), 2)  # the page, wanting more, gets it again
    ann.press("333")
    expect(page.get_by_text("Choosing the next questions")).to_be_visible()
    ann.wait_until_saved()
    assert stored(embedded) == ann.answers and embedded.rows(work.annotations) == 1


def test_a_question_whose_image_is_lost_is_passed_over(page, embedded):
    lost = embedded.add_image("lost.png", noise(30, 40))
    embedded.open(tasks={"max_skips": 1}).publish([sheet((1, 5, 5), (2, 6, 6), (1, 7, 7))])
    Path(lost.uri).unlink()
    ann = Person(page, link_for(embedded, serve_page(embedded)))
    ann.press("12")
    eventually(page, embedded.counts, {"done": 1, "skipped": 1})
    assert stored(embedded) == [(5, 5, 0), (7, 7, 1)]


def test_two_people_share_no_question_and_a_second_tab_takes_over(new_page, embedded):
    link = open_with(embedded, 40)
    ann, bob = Person(new_page(), link), Person(new_page(), link, "bob")
    for _ in range(7):
        ann.press("1")
        bob.press("2")
    first, ann.page = ann.page, new_page(beside=ann.page)
    ann.page.goto(link)
    expect(first.get_by_text("Your questions are in another tab")).to_be_visible()
    first.close(run_before_unload=True)
    ann.press("111")
    bob.press("222")
    for person in (ann, bob):
        person.leave()
    assert len(ann.said | bob.said) == 20
    eventually(bob.page, lambda: stored(embedded), sorted(ann.answers + bob.answers))
    assert annotators(embedded) == {"ann", "bob"}


def test_a_pause_hands_in_a_begun_sheet_and_a_held_key_answers_once(page, embedded):
    page.clock.install()
    ann = Person(page, open_with(embedded, 10))
    ann.said[ann.point()] = 0
    for _ in range(3):
        page.keyboard.down("1")
        ann.point()
    page.keyboard.up("1")
    page.clock.fast_forward(61_000)
    expect(page.get_by_role("heading", name="Paused")).to_be_visible()
    page.keyboard.press("2")  # goes on, and answers nothing
    ann.point()
    eventually(page, lambda: stored(embedded), ann.answers)


def test_forty_classes_have_a_key_each_which_stays_when_more_are_added(page, embedded):
    page.clock.install()
    ann = Person(page, open_with(embedded, 5))
    ann.press("3")
    for number in range(3, 42):
        embedded.do(classes.add, f"class {number}")
    page.clock.fast_forward(10_000)
    expect(page.locator("#classes button")).to_have_count(42)
    assert len(set(page.locator("#classes kbd").all_inner_texts())) == 40
    for keys, class_id in (("3", 2), ("Q", 10), ("'", 39), ("/ss 41\n", 41)):
        ann.said[ann.point()] = class_id
        page.keyboard.type(keys)
    ann.wait_until_saved()
    assert stored(embedded) == ann.answers
    fits_every_width(page)


def test_a_phone_answers_by_tap_and_the_guide_has_descriptions_and_examples(new_page, embedded):
    embedded.do(classes.rename, "b", MARKUP)
    embedded.do(classes.describe, MARKUP, f"Any {MARKUP}")
    page = new_page(viewport=PHONE, has_touch=True, is_mobile=True, color_scheme="dark")
    ann = Person(page, open_with(embedded, 2), MARKUP)
    for name, class_id in ((MARKUP, 1), ("Unsure", 255)):
        ann.said[ann.point()] = class_id
        page.locator("#desk").get_by_role("button", name=name).first.tap()
    ann.wait_until_saved()
    assert stored(embedded) == ann.answers
    assert page.evaluate("document.documentElement.scrollHeight") <= PHONE["height"]
    expect(page.locator("#undo")).to_be_in_viewport()
    page.get_by_role("button", name="Guide").tap()
    expect(page.get_by_text(f"Any {MARKUP}")).to_be_visible()
    expect(page.get_by_role("img", name=f"An example of {MARKUP}")).to_be_visible()


def test_the_guide_has_the_owners_examples_and_a_merged_class_is_not_offered(page, embedded):
    view = View.close_up(45, 45, (90, 90))
    embedded.do(class_examples.add, "a", marked_jpeg(noise(90, 90)[view.box.slices], view, 45, 45))
    embedded.do(classes.merge, "c", "b")
    ann = Person(page, open_with(embedded, 1))
    ann.press("3")
    ann.wait_until_saved()
    assert [class_id for *_, class_id in stored(embedded)] == [1]
    expect(page.locator("#classes button:not([hidden])")).to_have_count(2)
    page.get_by_role("button", name="Guide").click()
    example = page.get_by_role("img", name="An example of a")
    expect(example).to_have_js_property("naturalWidth", 320)


def test_the_owner_sees_the_score_and_when_to_stop_and_a_team_does_not(new_page, embedded):
    ask(embedded.open(), 5)
    history = [(50, 0.4, 0.1, 0.7), (900, 0.62, 0.55, 0.69)]
    progress = {"activity": "", "model": 9, "miou": 0.62, "interval": (0.55, 0.69), "answers": 900}
    token = embedded.do(vendors.add, "owner")
    panel = OwnerPanel(token, lambda: progress | {"history": history, "plateau": True}, list)
    server = serve_page(embedded, panel=panel)
    team = Person(new_page(), link_for(embedded, server))
    team.point()
    owner = Person(new_page(), f"http://{server.address}/#{token}")
    for text in ("62.0%", "55.0 to 69.0", "Trained on 900 answers", "have stopped helping"):
        expect(owner.page.locator("#model").get_by_text(text)).to_be_visible()
    expect(team.page.locator("#model")).to_be_hidden()


def test_the_page_says_why_there_are_no_questions(page, embedded):
    page.clock.install()
    link = open_with(embedded, 1, held=True)
    ann = Person(page, link)
    expect(page.get_by_text("Waiting for approval")).to_be_visible()
    embedded.do(tasks.approve)
    ann.press("1")
    embedded.do(tasks.set_over, True)
    expect(page.get_by_text("That was the last question")).to_be_visible()
    embedded.do(vendors.revoke, "acme")
    page.clock.fast_forward(10_000)
    expect(page.get_by_text("This link does not work")).to_be_visible()


def test_a_teams_link_opens_its_own_tasks_and_nothing_of_the_owners(embedded):
    ask(embedded.open(), 5)
    ours, theirs = (embedded.do(vendors.add, name) for name in ("ours", "theirs"))
    server = serve_page(embedded, panel=OwnerPanel(ours, lambda: "secret", lambda: "secret"))

    def send(token, path, body=None):
        headers, url = {"Authorization": f"Bearer {token}"}, f"http://{server.address}{path}"
        method = "GET" if body is None else "POST"
        return httpx.request(method, url, json=body, headers=headers, trust_env=False)

    [task] = send(ours, "/api/LeaseTasks", {"taskTypes": ["TASK_TYPE_QUESTIONS"]}).json()["tasks"]
    assert (
        send(theirs, "/api/ReadImage", {"name": task["name"]}).json()["reason"] == "NOT_YOUR_TASK"
    )
    for path in ("/progress", "/previews"):
        assert [send(token, path).json() for token in (ours, theirs)] == ["secret", None]
    for path in ("/images/1", "/images/1/photo.jpg", "/review", "/sign-in"):
        assert send(ours, path).status_code == 404
    assert send(embedded.project.console_token, "/api/GetProject", {}).status_code == 401
    assert send(theirs, "/api/Nothing", {}).status_code == 404
    assert send(theirs, "/api/LeaseTasks", {"maxTasks": "x"}).json()["reason"] == "BAD_REQUEST"
