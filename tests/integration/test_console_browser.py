"""The console and the report in real Chromium."""

import shutil
from urllib.parse import urlsplit

from playwright.sync_api import expect

from cereals_common.errors import UnavailableError
from cereals_common.experiments.report import write_report
from cereals_common.ledger import activity, classes, pool, review, standings, supervision
from cereals_common.project import Project
from cereals_common.settings import Settings
from tests.support.browser import MARKUP, browser, fits_every_width, new_page, page  # noqa: F401
from tests.support.commands import as_typed
from tests.support.console import FIRST, add_model, label, open_office, play_round, start
from tests.support.labeling import embedded, furnish, noise, sheet  # noqa: F401
from tests.support.questions import Person, link_for, serve_page
from tests.support.results import write_results

# ruff: noqa: F811

PERSIAN = "درست نمی\u200cشود"


def sign_in(page, running):
    page.goto(running.link, wait_until="commit")
    page.wait_for_url(f"http://{running.address}/")
    return page.url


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
    page.get_by_label("Reason").fill(PERSIAN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("There are no such submissions")).to_be_visible()
    found = [(s.verdict, s.trusted, s.reason) for s in embedded.ask(review.listing, 9)]
    assert found == [("accepted", True, ""), ("rejected", False, PERSIAN)]


def test_a_second_click_gives_no_second_verdict_and_the_first_can_be_undone(page, embedded):
    play_round(open_office(embedded), regions=[FIRST, FIRST.shifted(50, 0), FIRST.shifted(100, 0)])
    label(embedded.vendor(), 3)
    page.goto(sign_in(page, start(embedded)) + "review/3")
    clock = page.context.new_cdp_session(page)
    clock.send("Animation.setPlaybackRate", {"playbackRate": 0})
    accept = page.get_by_role("button", name="Accept")
    accept.click()
    expect(page.get_by_role("status")).to_contain_text("Submission 3 is accepted")
    accept.click(force=True)
    clock.send("Animation.setPlaybackRate", {"playbackRate": 1})
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("status")).to_contain_text("Submission 3 is unreviewed")
    assert {each.status for each in embedded.ask(review.listing, 9)} == {"unreviewed"}


def test_the_owner_looks_at_a_suspended_annotators_work_and_decides(page, embedded):
    play_round(open_office(embedded))
    acme = embedded.vendor()
    label(acme, 1, "ann")
    label(acme, 1, "bob", class_id=1)
    embedded.do(supervision.suspend, 1, "bob", "mostly wrong", embedded.project.settings)
    sign_in(page, start(embedded))
    expect(page.get_by_text("acme · bob is suspended")).to_be_visible()
    page.get_by_role("link", name="See the work and decide").click()
    page.get_by_role("link", name="Unreviewed", exact=True).click()
    expect(page.locator("h1")).to_have_text("The work of acme · bob")
    expect(page.locator(".tile")).to_have_count(1)
    expect(page.locator(".keys")).to_have_text("abc")
    fits_every_width(page)
    page.get_by_label("Reason").fill("wrong class")
    page.keyboard.press("Enter")  # chooses nothing
    page.get_by_role("button", name="Reject all").click()
    expect(page.get_by_role("status")).to_contain_text("Submissions rejected: 1")
    page.get_by_role("link", name="See their work").click()
    page.get_by_role("button", name="Let them work again").click()
    expect(page.get_by_role("status")).to_contain_text("bob may work again")
    assert [each.status for each in embedded.ask(review.listing, 9)] == ["rejected", "unreviewed"]
    assert not embedded.ask(standings.concerns)


def test_sheets_are_approved_answered_and_reviewed_on_postgresql_and_s3(
    new_page, tmp_path, postgres_url, s3
):
    places = {"ledger": {"url": postgres_url}, "store": as_typed(s3)}
    office, page = furnish(Project(tmp_path, Settings(**places))), new_page()
    with office.stack:
        office.stack.callback(office.ledger.close)
        play_round(open_office(office, **places), add_model(office, 0, 0, 0.1), [FIRST])
        office.publish([sheet((1, 5, 5), (1, 150, 200), (1, 299, 399))], held=True)
        office.project.keep(office.ask(pool.get, 1))
        shutil.rmtree(tmp_path / "secret-folder")  # so every picture comes from the bucket
        failed = []
        page.on("response", lambda reply: reply.status >= 400 and failed.append(reply.url))
        home = sign_in(page, start(office))
        page.get_by_role("link", name="Look it over").click()
        page.get_by_role("link", name="3 questions").click()
        expect(page.locator(".sheet .tile")).to_have_count(3)
        page.go_back()
        page.get_by_role("button", name="Approve 1 task").click()
        expect(page.locator(".tag.queued")).to_have_count(2)
        ann = Person(new_page(), link_for(office, serve_page(office)))
        ann.press("2 3")
        ann.wait_until_saved()
        page.goto(home + "images/1")
        expect(page.locator(".answer")).to_have_count(2)
        expect(page.locator(".heat .overlay")).to_have_count(3)
        page.goto(home + "review")
        page.get_by_role("link", name="3 answers").click()
        expect(page.locator(".sheet .about")).to_have_text(["b", "unsure", "c"])
        fits_every_width(page)
        page.get_by_label("Reason").fill(PERSIAN)
        page.keyboard.press("Enter")
        expect(page.get_by_role("status")).to_contain_text("Its task is offered again")
        assert (office.answers(), office.totals().spent, failed) == ([], 0, [])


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
    page.reload()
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


def test_other_tabs_ask_for_the_token_after_signing_out(page, new_page, embedded):
    page.clock.install()
    home, other = sign_in(page, start(open_office(embedded))), new_page(beside=page)
    other.goto(home + "quality")
    other.get_by_role("button", name="Sign out").click()
    expect(other.get_by_label("Token")).to_be_visible()
    page.clock.fast_forward(5000)
    expect(page.get_by_label("Token")).to_be_visible()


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
    assert page.locator(".scroll").first.evaluate("box => box.scrollWidth <= box.clientWidth")
