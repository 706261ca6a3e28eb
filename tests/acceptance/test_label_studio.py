"""A newcomer's commands, Label Studio's page in Chromium, and the round that follows."""

import os
import pty
import re
import signal
import subprocess
import uuid
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from cereals.vendor.label_studio.api import open_studio
from cereals.vendor.label_studio.bridge import Bridge
from cereals.vendor.label_studio.results import skip_reason
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.ledger import annotations, classes, labels, models, review, rounds
from cereals_common.models.files import load_model
from cereals_common.project import Project
from tests.support.commands import CEREALS, cereals, write_settings
from tests.support.label_studio import Person, studio_url  # noqa: F401
from tests.support.labeling import MONEY, embedded, planned, square  # noqa: F401
from tests.support.servers import program, wait_for

# ruff: noqa: F811

pytestmark = pytest.mark.long


class Annotator:
    """Label Studio's pages, as a person uses them. Points are in pixels of the picture."""

    def __init__(self, browser, url, folder, size=(1366, 768)):
        page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        page.set_default_timeout(120_000)
        self.page, self.url, self.folder = page, url, folder
        page.goto(f"{url}/user/signup/")
        page.fill("#email", f"{uuid.uuid4().hex}@example.com")
        page.fill("#password", uuid.uuid4().hex)
        page.select_option("#how_find_us", index=1)
        page.get_by_role("button", name="Create Account").click()
        page.wait_for_url(lambda now: "signup" not in now, wait_until="commit")

    def create_token(self):
        self.page.goto(f"{self.url}/user/account")
        self.page.get_by_text("Personal Access Token").first.click()
        self.page.get_by_role("button", name="Create New Token").click()
        return wait_for(self.page.locator("input[readonly]").first.input_value)

    def begin(self, link):
        self.page.goto(link)
        self.page.get_by_role("button", name="Label all tasks").first.click()

    def sees(self, text):
        expect(self.page.locator(".side").get_by_text(text)).to_be_visible(timeout=120_000)

    def screenshot(self, name):
        self.page.screenshot(path=self.folder / f"{name}.png")

    def look(self, note):
        """Wait for a task, and give its picture's size."""
        self.sees(note)
        self.page.locator(".konvajs-content").wait_for()
        self.page.wait_for_timeout(3000)  # the canvas gives no sign that it has settled
        picture = self.page.locator("img[alt=image]")
        size_hw = picture.evaluate("e => [e.naturalHeight, e.naturalWidth]")
        box = picture.bounding_box()
        canvas = self.page.locator(".konvajs-content").bounding_box()
        assert box["x"] >= canvas["x"] - 1 and box["width"] <= canvas["width"] + 1, "it is cropped"
        self.corner, self.scale = (box["x"], box["y"]), box["width"] / size_hw[1]
        return size_hw

    def move(self, point):
        self.page.mouse.move(*np.multiply(point, self.scale) + self.corner, steps=3)
        self.page.wait_for_timeout(400)

    def pick(self, tool, name):
        self.page.locator(f".{tool}").get_by_text(name, exact=True).click()

    def click(self, point):
        self.move(point)
        self.page.mouse.down()
        self.page.mouse.up()

    def has_selected(self, name):
        row = self.page.locator(".lsf-tree-treenode-selected")
        expect(row.get_by_text(name, exact=True)).to_be_visible(timeout=120_000)

    def polygon(self, points):
        self.page.keyboard.down("Control")
        for point in [*points, points[0]]:
            self.click(point)
        self.page.keyboard.up("Control")

    def stroke(self, start, end):
        self.move(start)
        self.page.mouse.down()
        self.move(end)
        self.page.mouse.up()

    def rest(self, name):
        self.choose("rest", name)

    def choose(self, control, name):
        self.page.locator(f".{control} button").click()
        self.page.get_by_test_id("choiceOptionText").get_by_text(name, exact=True).click()

    def press(self, button):
        with self.page.expect_response(re.compile(r"/api/tasks/\d+/annotations")):
            self.page.get_by_test_id(f"bottombar-{button}-button").click()


@pytest.fixture
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def annotator(browser, studio_url, tmp_path):
    return Annotator(browser, studio_url, tmp_path)


@pytest.fixture
def bridge(studio_url, embedded):
    """With pre-labels on, and 14 classes: a, b, c and so on."""
    for name in "defghijklmn":
        embedded.do(classes.add, name)
    embedded.open(**MONEY, tasks={"prelabels": True})
    with open_studio(studio_url, Person(studio_url).personal_token()) as studio:
        said = []
        made = Bridge(embedded.vendor(), studio, uuid.uuid4().hex, 20, said.append)
        made.link = lambda: re.search(r"http\S+", "\n".join(said))[0]
        yield made


@contextmanager
def terminal(folder, *arguments):
    """A command at a terminal: a way to wait for what it says, and a way to type."""
    keyboard, stdin = pty.openpty()
    log = folder / f"{uuid.uuid4().hex}.log"
    with log.open("w") as out:
        streams = {"stdin": stdin, "stdout": out, "stderr": out}
        process = subprocess.Popen(
            [*CEREALS, *arguments], cwd=folder, start_new_session=True, **streams
        )

    def says(pattern):
        def found():
            assert process.poll() is None, log.read_text()
            return re.search(pattern, log.read_text())

        return wait_for(found, 400)[0]

    try:
        yield says, lambda line: os.write(keyboard, f"{line}\n".encode())
    finally:
        process.send_signal(signal.SIGINT)
        process.wait()
        os.close(keyboard)
        os.close(stdin)


def test_the_next_round_trains_on_a_polygon_drawn_in_the_browser(annotator, scenes, tmp_path):
    folder, names = tmp_path / uuid.uuid4().hex, (scenes / "classes.txt").read_text().split()
    after_one_task = {"round": {"returned_share": 0.001}, "validation": {"images": 0}}
    write_settings(folder, **after_one_task, selection={"region_size": 32})
    bridge = "bridge", "label-studio", "--url", annotator.url
    cereals("init", ".", "--classes", scenes / "classes.txt", cwd=folder)
    cereals("ingest", scenes / "train/images", cwd=folder)
    with terminal(folder, "run") as (run_says, _), terminal(folder, *bridge) as (says, enter):
        says("Label Studio's token")
        enter(annotator.create_token())
        annotator.begin(says(r"http\S+/data"))
        height, width = annotator.look("Label everything inside")
        annotator.pick("polygon", names[2])
        annotator.polygon([(2, 2), (width - 2, 2), (2, height - 2)])
        annotator.rest(names[5])
        annotator.press("submit")
        says("Submitted")
        run_says("round 2: published")

    project = Project.open(folder)
    with project.ledger.read() as tx:
        drawn, model = labels.current(tx, False), models.current(tx)
        assert len(drawn) == 1 and models.order_of(tx, model.id).annotation_ids == tuple(drawn)
        assert rounds.published_count(tx) == 2
        (shapes,) = (annotations.drawing(tx, each).shapes for each in drawn)
        shown = {int(each) for patch in labels.patches(tx, drawn) for each in patch.labels.flat}
    learnt = load_model(project.model_bytes()).class_shares
    assert [shape.class_id for shape in shapes] == [5, 2]
    assert 2 in shown and shown <= {2, 5} and int(learnt.argmax()) in shown

    with terminal(folder, *bridge) as (says, _):  # it asks for nothing the second time
        says("Tasks are ready")


def squares(count):
    """Tasks whose pictures are 146 pixels a side, with a region from 41 to 105."""
    return [planned(Region(100, 40, 164, 104).shifted(0, 70 * n)) for n in range(count)]


def test_what_is_drawn_and_corrected_is_what_is_stored(annotator, bridge, embedded):
    guess = np.uint8([0, 1]).repeat(32 * 64).reshape(64, 64)
    tasks, keyboard = squares(4), annotator.page.keyboard
    prelabels = [brushes(guess, 100, task.candidates[0].region.left) for task in tasks]
    embedded.publish(tasks, prelabels=[[], *prelabels[1:]])
    bridge.poll()
    annotator.begin(bridge.link())

    assert annotator.look("Label everything") == [146, 146]
    keyboard.press("a")  # the thirteenth class
    annotator.polygon(square(51, 51, 61, 61))
    annotator.pick("polygon", "b")
    annotator.polygon(square(45, 45, 71, 71))
    annotator.click((56, 56))
    annotator.has_selected("m")
    annotator.sees("press Esc first")
    keyboard.press("Escape")
    annotator.pick("brush", "c")
    annotator.stroke((50, 85), (90, 85))
    annotator.has_selected("c")
    annotator.screenshot("painting")
    # A click that is aimed at the next class ends the stroke, and does not change its class.
    annotator.page.locator(".brush").get_by_text("d", exact=True).click(force=True)
    annotator.pick("brush", "d")
    annotator.stroke((50, 98), (90, 98))
    annotator.has_selected("d")
    keyboard.press("Escape")
    annotator.rest("a")
    annotator.press("submit")

    annotator.look("Correct the model's guess")
    annotator.page.locator(".lsf-tree__node").get_by_text("a", exact=True).click()
    keyboard.press("b")
    annotator.stroke((70, 50), (70, 100))
    keyboard.press("Escape")
    annotator.screenshot("corrected")
    annotator.press("submit")
    annotator.look("Correct the model's guess")
    annotator.rest("c")
    annotator.press("submit")
    annotator.look("Correct the model's guess")
    annotator.press("submit")
    bridge.poll()

    drawn, corrected, replaced, approved = embedded.patches()
    expected = np.zeros((36, 64))
    expected[4:30, 4:30], expected[10:20, 10:20] = 1, 12
    assert (drawn.labels[:36] == expected).all()
    assert (drawn.labels[44, 9:49] == 2).all() and (drawn.labels[57, 9:49] == 3).all()
    assert (corrected.labels[:59, 29] == 0).all() and (corrected.labels == guess)[:, :20].all()
    assert (replaced.labels == 2).all()
    assert (approved.labels == guess).all() and approved.clicks == 0


def test_two_people_share_the_queue_and_hear_what_became_of_their_work(
    annotator, browser, bridge, embedded, tmp_path
):
    first, second = annotator, Annotator(browser, annotator.url, tmp_path, (1024, 640))
    embedded.publish(squares(2))
    bridge.poll()
    for person in (first, second):
        person.begin(bridge.link())
        person.look("Label everything")
    second.screenshot("small")
    assert second.scale * 146 > 450

    first.choose("why", "no class fits")
    first.press("skip")
    first.sees("More are coming")
    first.screenshot("waiting")
    second.rest("b")
    second.press("submit")
    second.look("Label everything")  # the one that was skipped
    second.page.get_by_test_id("prev-task").click()
    second.sees("has been handed in")
    second.screenshot("closed")
    expect(second.page.get_by_test_id("bottombar-update-button")).to_be_hidden()
    second.page.get_by_test_id("next-task").click()
    second.look("Label everything")
    second.rest("c")
    second.press("submit")
    second.page.close()
    bridge.poll()
    assert sorted(patch.labels[0, 0] for patch in embedded.patches()) == [1, 2]

    embedded.do(review.reject, [1], "that is a", embedded.project.settings)
    bridge.poll()
    first.look("that is a")  # it comes by itself
    first.press("submit")
    first.sees("More are coming")
    bridge.poll()
    first.look("came back unchanged")
    embedded.publish(squares(3)[2:])
    bridge.poll()
    first.press("skip")
    first.look("Label everything")
    bridge.poll()
    first.page.get_by_test_id("prev-task").click()
    first.page.get_by_test_id("bottombar-unskip-button").click()
    expect(first.page.get_by_test_id("bottombar-submit-button")).to_be_visible(timeout=120_000)
    first.rest("a")
    first.press("submit")
    bridge.poll()
    assert sorted(patch.labels[0, 0] for patch in embedded.patches()) == [0, 1]

    listed = bridge.studio.tasks(bridge.project_id, "status", "submitted")
    skips = [a["result"] for task in listed for a in task["annotations"] if a["was_cancelled"]]
    assert [*map(skip_reason, skips)] == ["no class fits"]
