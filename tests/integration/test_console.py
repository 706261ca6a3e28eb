import html
import re
import subprocess
import sys

import numpy as np
import pytest
from sqlalchemy import update

from cereals_common.data.ingest import ingest
from cereals_common.data.removal import erase
from cereals_common.errors import UnavailableError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush
from cereals_common.ledger import activity, budget, classes, review, rounds, summaries
from cereals_common.ledger.schema.pool import images
from cereals_common.settings.money import Budget
from tests.support.console import (
    FIRST,
    SECOND,
    add_model,
    label,
    open_office,
    pixels,
    play_round,
    send_form,
    start,
    supervise,
    visitor,
    words,
)
from tests.support.labeling import (  # noqa: F401
    answer,
    blanket,
    embedded,
    lease_sheets,
    noise,
    office,
    polygon,
    refusal,
    sheet,
    square,
    tiles,
)
from tests.support.servers import free_port

# ruff: noqa: F811


def colour(office, class_id):
    return [*bytes.fromhex(office.ask(classes.listing)[class_id].colour[1:]), 255]


def test_every_page_of_a_new_project_says_what_to_do(office):
    client = visitor(open_office(office))
    assert "No coordinator is running" in words(client.get("/"))
    assert "no round yet" in words(client.get("/rounds", follow_redirects=True), 404)
    assert "first.png" in words(client.get("/images"))
    assert "no model yet" in words(client.get("/images/1"))
    assert "no such submissions" in words(client.get("/review"))
    assert "no vendor yet" in words(client.get("/quality"))


def test_overview_shows_quality_money_activity_and_set_aside_files(office):
    play_round(open_office(office))
    label(office.vendor(), 1)
    add_model(office, 1, 4, miou=0.375)
    office.do(classes.add, "newer than the model")
    office.do(rounds.start)
    office.do(activity.report, "scoring", 3, 10)
    (office.project.folder / "secret-folder/empty.png").touch()
    ingest(office.project, str(office.project.folder / "secret-folder"))
    page = words(visitor(office).get("/"))
    # Paid: 0.05 + 4 × 0.002. Expected: 0.05 + 20 × 0.002.
    assert "mIoU 37.5%" in page
    assert (
        "Spent 0.058 USD 0.09 USD expected for open tasks Budget left 99.942 USD of 100.00 USD"
        in page
    )
    assert "a 50.0% b 25.0% c – newer than the model –" in page
    assert "Round 2 Scoring (3 of 10)" in page
    assert "Queued 1 Leased 0 Done 1" in page
    assert "1 of 2 4 0.058 USD 37.5%" in page
    assert "empty.png empty, or not an image" in page


def test_round_lists_regions_by_rank_with_predicted_and_real_clicks(office):
    play_round(open_office(office))
    label(office.vendor(), 1)
    page = words(visitor(office).get("/rounds/1"))
    assert (
        "#1 done Information 1.5k Predicted clicks 10 Real clicks 4 "
        "#2 queued Information 750 Predicted clicks 20 Real clicks –"
    ) in page
    assert "Expected 0.09 USD" in page and "Clicks 4 on 1,600 pixels" in page


def test_long_lists_come_in_pages_that_leave_nothing_out(embedded):
    play_round(open_office(embedded), regions=[t.candidates[0].region for t in tiles(50)])
    label(embedded.vendor(), 50)
    client = visitor(embedded)
    first, second = client.get("/rounds/1"), words(client.get("/rounds/1?rank=49"))
    assert "?rank=49" in first.text and "#48 " in words(first) and "#49 " not in words(first)
    assert "#49 " in second and "#50 " in second and "#48 " not in second
    assert "/review?before=3" in client.get("/review").text
    assert words(client.get("/review?before=3")).count("4 clicks") == 2


def test_an_old_page_cannot_approve_a_later_round(office):
    play_round(open_office(office), regions=[FIRST], held=True)
    client = visitor(office)
    assert send_form(client, "/rounds/1/approve").is_redirect
    play_round(office, regions=[SECOND], held=True)
    assert "no tasks waiting" in words(send_form(client, "/rounds/1/approve"), 409)
    assert office.counts() == {"queued": 1, "held": 1}


@pytest.mark.parametrize("strategy", ["value-per-click", "cereals"])
def test_maps_are_bright_where_values_are_high_by_the_rounds_own_fusion(embedded, strategy):
    open_office(embedded, selection={"strategy": strategy})
    play_round(embedded, add_model(embedded, 0, 0, 0.1))
    client = visitor(open_office(embedded, selection={"fusion": "information"}))

    def bright(kind):
        """At the middle cell of each region."""
        shown = pixels(client.get(f"/images/1/rounds/1/{kind}.png"))
        assert shown.shape == (75, 100, 3)
        return [bool(shown[cell].sum() > 600) for cell in ((15, 25), (55, 80))]

    assert bright("information") == [True, True]
    assert bright("cost") == [False, True]
    assert bright("fused") == [True, False]
    assert "by information" not in words(client.get("/images/1"))


def test_maps_past_retention_are_said_to_be_gone(office):
    play_round(open_office(office), add_model(office, 0, 0, 0.1))
    client = visitor(office)
    assert "fused.png" in client.get("/images/1").text
    office.do(rounds.drop_shards, 1)
    page = client.get("/images/1?round=1")
    assert "no longer kept" in words(page) and "fused.png" not in page.text
    assert client.get("/images/1/rounds/1/fused.png").status_code == 404


def test_labels_cover_their_regions_alone_and_go_when_rejected(office):
    play_round(open_office(office))
    label(office.vendor(), 1, class_id=1)
    client, expected = visitor(office), np.zeros((300, 400, 4), np.uint8)
    expected[FIRST.slices] = colour(office, 1)
    assert (pixels(client.get("/images/1/labels.png")) == expected).all()
    halved = client.get("/images/1/labels.png?top=20&left=60&bottom=100&right=160&side=50")
    assert (pixels(halved) == expected[20:100:2, 60:160:2]).all()
    assert send_form(client, "/review/1/reject", reason="not b").is_redirect
    assert not pixels(client.get("/images/1/labels.png")).any()
    assert (pixels(client.get("/images/1/labels.png?annotation=1")) == expected).all()


def test_prediction_is_by_the_model_that_made_the_maps(embedded):
    play_round(open_office(embedded), add_model(embedded, 0, 0, 0.1))
    add_model(embedded, 1, 8, 0.2)
    calls = []

    def scorer(call):
        if calls:
            raise UnavailableError("Ray is starting")
        calls.append(call)
        return [Brush(2, FIRST, np.ones(FIRST.size_hw, bool))]

    client = visitor(embedded, start(embedded, scorer))
    assert 'model=1"' in client.get("/images/1").text
    shown = pixels(client.get("/images/1/prediction.png?model=1"))
    assert (shown[FIRST.slices] == colour(embedded, 2)).all() and not shown[SECOND.slices].any()
    assert (calls[0].model_key, calls[0].regions) == ("models/1/scoring", [Region(0, 0, 300, 400)])
    assert words(client.get("/images/1/prediction.png?model=1"), 503) == "Ray is starting"


def test_only_the_middle_of_a_huge_image_is_predicted(embedded):
    add_model(open_office(embedded), 0, 0, 0.1)
    with embedded.ledger.begin() as tx:
        tx.execute(update(images).values(height=12_000, width=9000))
    calls = []
    client = visitor(embedded, start(embedded, lambda call: calls.append(call) or []))

    page = client.get("/images/1")
    [link] = re.findall(r'"(/images/1/prediction[^"]*)"', html.unescape(page.text))
    assert "of the middle 1638 × 1638 pixels" in words(page)
    assert pixels(client.get(link)).shape == (1024, 1024, 4)
    assert "at most" in words(client.get("/images/1/prediction.png?model=1"), 400)
    assert [call.regions for call in calls] == [[Region(5181, 3681, 6819, 5319)]]


def test_pages_go_on_without_a_scorer(embedded):
    add_model(open_office(embedded), 0, 0, 0.1)
    assert "Predictions need a scorer" in words(visitor(embedded).get("/images/1"))
    open_office(embedded, scorer={"url": f"http://127.0.0.1:{free_port()}"})
    reply = visitor(embedded).get("/images/1/prediction.png?model=1")
    assert "does not answer" in words(reply, 503)


def test_rejecting_needs_a_reason_reverses_the_charge_and_happens_once(office):
    play_round(open_office(office))
    label(office.vendor(), 1)
    client = visitor(office)
    assert "Give a reason" in words(send_form(client, "/review/1/reject"), 400)
    rejected = send_form(client, "/review/1/reject", reason="sloppy").headers["location"]
    assert "is rejected. Its task is offered again. Undo" in words(client.get(rejected))
    assert "Paid Nothing 0.058 USD was reversed" in words(client.get("/review/1"))
    assert (office.totals().spent, office.counts()) == (0, {"queued": 2})
    assert "sloppy" in words(client.get("/review?show=rejected"))
    assert "is rejected" in words(send_form(client, "/review/1/reject", reason="again"), 409)


def test_quality_sums_each_annotator_and_vendor(office, monkeypatch):
    play_round(open_office(office, tasks={"check_share": 1}), regions=[FIRST])
    acme, client = office.vendor(), visitor(office)
    label(acme, 1, "ann")
    assert send_form(client, "/review/1/accept").is_redirect
    play_round(office, regions=[SECOND, SECOND.shifted(50, 0)])
    label(acme, 2, "ann")  # a task and a check
    label(acme, 2, "bob", class_id=1)
    office.do(review.reject, [4], "wrong class", office.project.settings)
    supervise(office)
    page = words(client.get("/quality"))
    assert "acme 50.0% 2 5 20.0% 4 2.5 0.232 USD" in page
    assert "bob acme 0.0% 1 2 50.0% 4 2.5 ann acme 100.0% 1 3 0.0% 4 2.5" in page
    assert words(client.get("/review?vendor=acme&annotator=bob")).count("4 clicks") == 2
    assert "Agreement 0.0%" in words(client.get("/review/5"))
    monkeypatch.setattr(summaries, "RECENT", 1)
    assert "ann acme 100.0% 1 0 – – –" in words(client.get("/quality"))


def test_a_missed_speck_shows_as_error_on_small_segments(office):
    play_round(open_office(office, tasks={"check_share": 1, "check_tolerance": 0}), regions=[FIRST])
    acme = office.vendor()
    speck = polygon(1, square(40, 40, 45, 45))  # 25 of the region's 1,600 pixels
    acme.submit(acme.lease(1).tasks[0], [blanket(), speck], "ann")
    office.do(review.accept, 1, office.project.settings)
    play_round(office, regions=[SECOND])
    label(acme, 2, "bob")
    supervise(office)
    client = visitor(office)
    for who in ("vendor=acme", "vendor=acme&annotator=bob"):
        page = words(client.get(f"/review?{who}"))
        assert "0.5% – Up to 2% 100.0% Up to 10% – Up to 100% 0.0%" in page
    assert "segment size" not in words(client.get("/review?vendor=acme&annotator=ann"))


def test_approval_gives_the_expected_price_and_releases_one_round(office):
    play_round(open_office(office), regions=[FIRST], held=True)
    play_round(office, regions=[SECOND], held=True)
    client = visitor(office)
    # 0.05 + 10 × 0.002, and 0.05 + (3 × 10 + 160 / 4) × 0.002.
    assert "to cost 0.07 USD, and can cost 0.19 USD at most" in words(client.get("/rounds/2"))
    assert send_form(client, "/rounds/2/approve").is_redirect
    assert office.counts() == {"queued": 1, "held": 1}


def test_a_rejection_says_when_the_budget_keeps_its_task_from_being_offered_again(embedded):
    play_round(open_office(embedded), regions=[FIRST])
    label(embedded.vendor(), 1)
    embedded.do(budget.set_total, Budget.parse("0.01 USD"), embedded.project.settings)
    client = visitor(embedded)
    after = send_form(client, "/review/1/reject", reason="no").headers["location"]
    assert "not offered again, as the budget has no room" in words(client.get(after))
    assert "of 0.01 USD" in words(client.get("/"))


def test_a_model_that_is_not_promoted_is_named_and_kept_off_the_curve(embedded):
    play_round(open_office(embedded), add_model(embedded, 0, 4, 0.9, interval=(0.85, 0.93)))
    add_model(embedded, 1, 8, 0.02, baseline_id=1, gain=-0.88)
    reply = visitor(embedded).get("/")
    page = words(reply)
    assert "Model 2 is not in use" in page and "not used 2.0%" in page
    assert "mIoU 90.0% likely 85.0% to 93.0%" in page and ", 2%</title>" not in reply.text


def test_an_image_is_found_by_name_and_opens_on_the_round_that_picked_it(office):
    play_round(open_office(office), regions=[FIRST])
    play_round(office, regions=[])
    office.add_image("100%_Second.png", noise(30, 40))
    client = visitor(office)
    assert "1 region in round 1" in words(client.get("/images/1"))
    found = words(client.get("/images", params={"name": "%_second"}))
    assert "100%_Second.png" in found and "first.png" not in found
    assert "No file's name has" in words(client.get("/images?name=f_rst"))


def test_late_work_offers_accept_only_while_it_can_be_accepted(embedded):
    play_round(open_office(embedded), regions=[FIRST])
    slow, client = embedded.vendor("slow"), visitor(embedded)
    [task] = slow.lease(1).tasks
    embedded.expire_leases()
    label(embedded.vendor(), 1)
    refusal(slow.submit, task, [blanket()])
    assert ">Accept<" not in client.get("/review/2").text
    assert "cannot be accepted while its task is done" in words(client.get("/review/2"))
    send_form(client, "/review/1/reject", reason="no")
    assert ">Accept<" in client.get("/review/2").text


def test_the_overview_names_who_holds_tasks_and_closed_ones_can_be_reopened(office):
    play_round(open_office(office, tasks={"max_skips": 1}))
    acme, client = office.vendor(), visitor(office)
    acme.skip(acme.lease(2).tasks[0], "too dark")
    page = words(client.get("/"))
    assert "acme holds 1 task" in page and "Reopen 1 skipped task" in page
    assert "Reopen" in words(client.get("/tasks/1"))
    assert send_form(client, "/reopen", task=1).is_redirect
    assert office.counts() == {"queued": 1, "leased": 1}


def test_pages_go_on_after_an_image_is_erased(embedded):
    play_round(open_office(embedded), regions=[FIRST])
    embedded.publish([sheet((1, 5, 5))])
    label(acme := embedded.vendor(), 1)
    answer(acme, lease_sheets(acme).tasks[0], [0])
    erase(embedded.project, [1])
    client = visitor(embedded)
    for path in ("", "images", "images/1", "rounds/1", "review?show=all", "review/1", "review/2"):
        assert client.get(f"/{path}").status_code == 200, path
    assert "erased" in words(client.get("/images/1/photo.jpg"), 404)


def test_wrong_addresses_are_explained(office):
    play_round(open_office(office))
    client = visitor(office)
    for path, status, message in [
        ("/nowhere", 404, "Not Found"),
        ("/images/2", 404, "no image 2"),
        ("/images/1?round=7", 404, "no round 7"),
        ("/rounds/7", 404, "no round 7"),
        ("/rounds/one", 400, "'number' is wrong"),
        (f"/rounds/1?rank={10**30}", 400, "'rank' is wrong"),
        ("/tasks/7", 404, "no task 7"),
        ("/review/7", 404, "no submission 7"),
        ("/review?vendor=nobody", 404, "no vendor 'nobody'"),
        ("/review?vendor=a&annotator=%00", 400, "'annotator' is wrong"),
        ("/images/1/photo.jpg?top=300", 400, "outside the image"),
        ("/images/1/photo.jpg?side=99999", 400, "'side' is wrong"),
    ]:
        assert message in words(client.get(path), status), path


def test_the_console_needs_neither_torch_nor_ray():
    code = "import sys, cereals.console.server; sys.exit(bool({'torch', 'ray'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
