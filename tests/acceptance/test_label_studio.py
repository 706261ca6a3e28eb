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
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.ledger import annotations, labels, models, rounds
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

    def __init__(self, page, url):
        self.page, self.url = page, url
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

    def look(self, note):
        """Wait for a task, and give its picture's size."""
        expect(self.page.get_by_text(note)).to_be_visible(timeout=120_000)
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

    def polygon(self, name, points):
        self.page.locator(".polygon").get_by_text(name, exact=True).click()
        for point in [*points, points[0]]:
            self.move(point)
            self.page.mouse.down()
            self.page.mouse.up()

    def stroke(self, name, start, end):
        self.page.locator(".brush").get_by_text(name, exact=True).click()
        self.move(start)
        self.page.mouse.down()
        self.move(end)
        self.page.mouse.up()

    def rest(self, name):
        self.page.locator(".rest button").click()
        self.page.get_by_test_id("choiceOptionText").get_by_text(name, exact=True).click()

    def press(self, button):
        with self.page.expect_response(re.compile(r"/api/tasks/\d+/annotations")):
            self.page.get_by_test_id(f"bottombar-{button}-button").click()


@pytest.fixture
def annotator(studio_url):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.set_default_timeout(120_000)
        yield Annotator(page, studio_url)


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
        annotator.page.goto(says(r"http\S+labeling=1"))
        height, width = annotator.look("Label everything inside")
        annotator.polygon(names[2], [(2, 2), (width - 2, 2), (2, height - 2)])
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


def test_polygons_brushes_prelabels_and_skips_survive_the_page(annotator, embedded):
    guess = np.random.default_rng(0).integers(3, size=(8, 8), dtype=np.uint8).repeat(8, 0)
    guess, wide = guess.repeat(8, 1), [Region(y, 0, y + 40, 200) for y in (200, 250)]
    regions = [Region(100, 40, 164, 104), Region(100, 110, 164, 174), *wide]
    embedded.open(**MONEY, tasks={"prelabels": True})
    embedded.publish([*map(planned, regions)], prelabels=[[], brushes(guess, 100, 110), [], []])
    with open_studio(annotator.url, Person(annotator.url).personal_token()) as studio:
        (bridge := Bridge(embedded.vendor(), studio, uuid.uuid4().hex, 4, print)).poll()
        annotator.page.goto(f"{annotator.url}/projects/{bridge.project_id}/data?labeling=1")
        assert annotator.look("Label everything") == [146, 146]  # the region begins at 41
        annotator.polygon("b", square(51, 51, 71, 71))
        annotator.stroke("c", (50, 90), (90, 90))
        annotator.page.keyboard.type("ebtas")  # no key may choose the rest's class unseen
        annotator.page.get_by_test_id("bottombar-submit-button").click()
        annotator.page.get_by_role("button", name="OK").click()
        annotator.rest("a")
        annotator.press("submit")
        annotator.look("Correct the model's guess")
        annotator.press("submit")
        annotator.look("Label everything")
        annotator.rest("c")
        annotator.press("submit")
        annotator.look("Label everything")
        annotator.press("skip")
        bridge.poll()

    drawn, checked, plain = embedded.patches()
    expected = np.zeros((64, 64))
    expected[10:30, 10:30] = 1
    assert (drawn.labels[:40] == expected[:40]).all() and (drawn.labels[49, 9:49] == 2).all()
    assert (checked.labels == guess).all() and checked.clicks == 0
    assert (plain.labels == 2).all() and plain.clicks == 4
    assert embedded.counts() == {"done": 3, "leased": 1}
