"""The question page over a real gateway, and a person at it in a real browser."""

import numpy as np
from playwright.sync_api import expect
from sqlalchemy import select

from cereals import web
from cereals.labeller.server import build_app
from cereals_common.geometry.regions import Region
from cereals_common.ledger import labels, pool, vendors
from cereals_common.ledger.schema.work import annotations
from cereals_common.records import Candidate
from cereals_common.tasks.questions import sheets


def ask(office, count, size=5, seed=0, **options):
    """Publish sheets of distinct random points, on all the images."""
    rng, found = np.random.default_rng(seed), {}
    images = [office.ask(pool.get, number + 1) for number in range(office.ask(pool.count))]
    while len(found) < count:
        image = images[rng.integers(len(images))]
        y, x = rng.integers(image.size_hw).tolist()
        found[image.id, y, x] = Candidate(image.id, Region(y, x, y + 1, x + 1), 1, 1, 1)
    office.publish(sheets([*found.values()], size), **options)


def serve_page(office, port=0, panel=None):
    server = web.serve(build_app(office.client(""), panel), "labeller", "127.0.0.1", port)
    office.stack.callback(server.stop)
    return server


def link_for(office, server, vendor="acme"):
    return f"http://{server.address}/#{office.do(vendors.add, vendor)}"


def stored(office):
    """Every answer in the ledger, as (y, x, class id), in order."""
    found = office.ask(lambda tx: [*labels.answers(tx, labels.current(tx, None), outdated=True)])
    return sorted((each.y, each.x, each.class_id) for each in found)


def annotators(office):
    return office.ask(lambda tx: {*tx.scalars(select(annotations.c.annotator))})


class Person:
    """Remembers the last class that they gave each point."""

    def __init__(self, page, link, name="ann"):
        self.page, self.link, self.said = page, link, {}
        page.goto(link)
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")

    def point(self):
        """Wait for a question, and return its (y, x)."""
        found = self.page.wait_for_selector("#stage[data-point], #resume:not([hidden])")
        shown = found.get_attribute("data-point")
        if not shown and found.get_attribute("id") == "resume":
            self.page.keyboard.press("x")  # on a slow machine, the page may have paused
        return tuple(map(int, shown.split()[1:])) if shown else self.point()

    def press(self, keys):
        """Answer with each of the keys 1 to 9 or space in turn."""
        for key in keys:
            self.said[self.point()] = 255 if key == " " else int(key) - 1
            self.page.keyboard.press(key)

    def undo(self, times=1):
        for _ in range(times):
            self.page.keyboard.press("Backspace")

    def leave(self):
        """Tell the page that it is closing. A busy browser that really closes it may not."""
        self.page.evaluate("dispatchEvent(new Event('pagehide'))")

    def wait_until_saved(self):
        expect(self.page.locator("#saved")).to_have_text("Saved")

    @property
    def answers(self):
        return sorted((*point, class_id) for point, class_id in self.said.items())
