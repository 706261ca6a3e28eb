"""Real Chromium, whose pages fail a test on a script error, a dialog or a breach of policy."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import program

MARKUP = "<img src=x onerror=alert(1)>\"'&"
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def new_page(browser):
    """Opens a page in a browser profile of its own, or a tab `beside` another page."""
    contexts, faults = [], []

    def open_page(beside=None, **options):
        contexts.append(
            beside.context if beside else browser.new_context(**{"viewport": LAPTOP} | options)
        )
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


def fits_every_width(page):
    for size in (PHONE, LAPTOP):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url
