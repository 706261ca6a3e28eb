"""The console and the report in real Chromium."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from cereals_common.errors import UnavailableError
from cereals_common.experiments.report import write_report
from cereals_common.ledger import activity, classes, pool, review
from tests.support.console import FIRST, MARKUP, add_model, label, open_office, play_round, start
from tests.support.labeling import embedded, noise  # noqa: F401
from tests.support.results import write_results
from tests.support.servers import program

# ruff: noqa: F811

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture
def page(browser):
    """It fails the test on a script error, a dialog or a breach of the content policy."""
    page, faults = browser.new_page(viewport=LAPTOP), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    yield page
    page.close()
    assert not faults


def sign_in(page, running):
    page.goto(running.link, wait_until="commit")
    page.wait_for_url(f"http://{running.address}/")
    return page.url


def fits_every_width(page):
    for size in (PHONE, LAPTOP):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url


def test_the_link_signs_in_and_leaves_the_token_in_no_address(page, embedded):
    running, asked = start(open_office(embedded)), []
    page.on("request", lambda request: asked.append(urlsplit(request.url)))
    sign_in(page, running)
    expect(page.locator("h1")).to_have_text("Overview")
    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    addresses = [entry["url"] for entry in history] + [url.path + url.query for url in asked]
    assert not any(embedded.project.console_token in address for address in addresses)
    assert {url.netloc for url in asked} == {running.address}

    page.get_by_role("button", name="Sign out").click()
    page.goto(f"http://{running.address}/quality")
    page.get_by_label("Token").fill(embedded.project.console_token)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Quality")


def test_a_round_is_approved_and_its_work_reviewed(page, embedded):
    play_round(open_office(embedded), held=True)
    sign_in(page, start(embedded))
    page.get_by_role("link", name="Look it over").click()
    page.get_by_role("button", name="Approve 2 tasks").click()
    expect(page.locator(".tag.queued")).to_have_count(2)

    label(embedded.vendor(), 2)
    page.get_by_role("link", name="Review").click()
    page.locator(".tile").first.click()
    page.get_by_role("button", name="Accept").click()
    expect(page.locator("h1")).to_contain_text("Submission 1")
    page.get_by_label("Reason").fill("The edge is off")
    page.keyboard.press("Enter")
    expect(page.get_by_text("There are no such submissions")).to_be_visible()
    found = [(s.verdict, s.trusted, s.reason) for s in embedded.ask(review.listing, 9)]
    assert found == [("accepted", True, ""), ("rejected", False, "The edge is off")]


def test_users_text_stays_text_and_no_page_is_wider_than_a_phone(page, embedded):
    open_office(embedded).do(classes.rename, "a", MARKUP + "long" * 20)
    embedded.add_image(f"{MARKUP}{'long' * 20}.png", noise(30, 200))
    embedded.do(pool.set_aside, {2: MARKUP})
    embedded.do(activity.report, f"waiting for {MARKUP}")
    play_round(embedded, add_model(embedded, 0, 0, 0.1))
    vendor = embedded.vendor(MARKUP)
    label(vendor, 1, annotator=MARKUP + "?")
    vendor.skip(vendor.lease(1).tasks[0], MARKUP)
    embedded.do(review.reject, [1], MARKUP, embedded.project.settings)
    home = sign_in(page, start(embedded))
    for path in ("", "images", "images/1", "images/2", "review?show=all", "review/1", "quality"):
        page.goto(home + path)
        assert MARKUP in page.inner_text("main"), path
        expect(page.locator("img, .missing:has-text('Not shown')")).to_have_count(0)
        fits_every_width(page)
    page.get_by_role("link", name=MARKUP).last.click()
    expect(page.locator("h1")).to_have_text(f"The work of {MARKUP} · {MARKUP}?")
    page.goto(home + "rounds/1")
    fits_every_width(page)


def test_an_overlay_that_fails_says_why_and_the_others_can_be_hidden(page, embedded):
    def scorer(call):
        raise UnavailableError(f"the scorer said {MARKUP}")

    play_round(open_office(embedded), add_model(embedded, 0, 0, 0.1), [FIRST])
    page.goto(sign_in(page, start(embedded, scorer)) + "images/1")
    expect(page.get_by_text(f"Not shown: the scorer said {MARKUP}")).to_be_visible()
    expect(page.locator(".overlay")).to_have_count(3)
    page.get_by_text("Photo", exact=True).click()
    expect(page.locator(".overlay").first).to_have_css("opacity", "0")


def test_the_overview_follows_the_campaign_and_says_when_it_cannot(page, embedded):
    running = start(open_office(embedded))
    page.clock.install()
    sign_in(page, running)
    embedded.do(activity.report, "scoring", 3, 10)
    page.clock.fast_forward(5000)
    expect(page.get_by_text("Scoring (3 of 10)")).to_be_visible()
    running.stop()
    page.clock.fast_forward(5000)
    expect(page.get_by_text("The console does not answer")).to_be_visible()


def test_the_report_needs_no_other_file(page, tmp_path):
    write_results(tmp_path / "out", name=MARKUP)
    alone, asked = write_report(tmp_path / "out").rename(tmp_path / "alone.html"), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(alone.as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [alone.as_uri()]
    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator(".picture image")).to_have_count(3)
    fits_every_width(page)
