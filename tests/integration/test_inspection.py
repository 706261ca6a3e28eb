"""Finding wrong labels in a project, and what the owner can do about them."""

import json
import re

import numpy as np
import pytest

from cereals.coordinator.training import retrain
from cereals.trainer import inspecting
from cereals.trainer.fit import fit_ordered
from cereals.wire import write_shapes
from cereals_common.data.removal import erase
from cereals_common.errors import CerealsError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from cereals_common.ledger import checks, classes, inspections, review, status, tasks
from cereals_common.ledger.schema import quality
from cereals_common.project import Project
from cereals_common.settings import Settings
from tests.support import console
from tests.support.commands import cereals, write_settings
from tests.support.console import pixels, send_form, words
from tests.support.labeling import Office, answer, lease_sheets, planned, sheet
from tests.support.models import TINY
from tests.support.spoilt import BLANKET, MISSED, SWAPPED, add_pictures, import_masks, spoil

WHOLE = Region(0, 0, 64, 96)
WRONG = {SWAPPED, MISSED, BLANKET}


def furnished(project):
    office = Office(project)
    with office.stack:
        yield office.open(**TINY, console={"port": 0}, tasks={"check_share": 0})


@pytest.fixture
def either(ledger, tmp_path):
    """An empty pool with the classes a, b and c, on SQLite and on PostgreSQL."""
    project = Project(tmp_path, Settings())
    vars(project)["ledger"] = ledger
    with ledger.begin() as tx:
        for name in "abc":
            classes.add(tx, name)
    yield from furnished(project)


@pytest.fixture
def office(project):
    yield from furnished(project)


def inspect(office, again=False):
    return inspecting.inspect_now(office.project, again, lambda *_: None)


def fit(office):
    retrain(office.project, lambda id_: fit_ordered(office.project, id_, True, lambda _: None))


def imported(office):
    """Import and inspect 20 masks, whose ids are those of their images; return the true ones."""
    masks = add_pictures(office.project)
    import_masks(office.project, spoil(masks))
    assert inspect(office) == 20
    return masks


def wrong(office):
    return office.ask(inspections.likely_wrong)


def test_console_opens_with_the_wrong_imports_and_judges_them(either):
    office, client = either, console.visitor(either)
    assert "No labels have been inspected yet" in words(client.get("/review?show=suspects"))
    masks = imported(office)
    page = client.get("/review")
    assert "3 look wrong" in words(page) and "Labelled Looks like" in words(page)
    first, second, third = map(int, re.findall(r'href="/review/(\d+)\?show=susp', page.text)[:3])
    assert {first, second, third} == WRONG
    about_b = client.get("/review?show=suspects&class_id=1").text
    assert f"/review/{SWAPPED}?" in about_b and f"/review/{MISSED}?" not in about_b

    assert "C seems to be missing from the a." in words(client.get(f"/review/{MISSED}"))
    drawn, seen = (
        pixels(client.get(f"/images/{MISSED}/{name}.png?annotation={MISSED}"))
        for name in ("labels", "opinion")
    )
    differ = (drawn != seen).any(axis=2)
    assert (differ == (masks[MISSED] == 2)).mean() > 0.93

    onward = send_form(client, f"/review/{first}/reject?show=suspects", reason="wrong")
    assert onward.headers["location"] == f"/review/{second}?show=suspects&last={first}"
    assert "Its labels are no longer used" in words(client.get(onward.headers["location"]))
    send_form(client, f"/review/{second}/accept?show=suspects")
    assert wrong(office) == {third} and "look wrong in 1 submission." in words(client.get("/"))
    assert f"/review/{first}?" in client.get("/review?show=rejected").text
    for each in (first, second):
        send_form(client, f"/review/{each}/undo")
    assert wrong(office) == WRONG and len(office.patches()) == 20


def test_rejected_import_stays_unused_until_its_file_is_corrected(office):
    masks, settings = imported(office), office.project.settings
    assert set(office.ask(checks.answers)) == set(masks) - WRONG  # no vendor is marked by them
    assert office.do(review.reject, [MISSED], "a square is missing", settings).imports == 1
    assert MISSED not in office.ask(tasks.bought)
    done = import_masks(office.project, spoil(masks))
    assert (done.unchanged, done.rejected, len(office.patches())) == (20, 1, 19)
    assert import_masks(office.project, {MISSED: masks[MISSED]}).rejected == 0
    with pytest.raises(CerealsError, match="too late to restore import"):
        office.do(review.undo, MISSED, settings)
    assert inspect(office) == 1 and wrong(office) == WRONG - {MISSED}
    office.do(review.accept, SWAPPED, settings)
    assert inspect(office, again=True) == 20 and wrong(office) == {BLANKET}
    assert SWAPPED in office.ask(checks.answers)


def test_restoring_an_import_withdraws_waiting_tasks_but_not_leased_ones(office):
    masks, settings = add_pictures(office.project, 2), office.project.settings
    import_masks(office.project, masks)
    office.do(review.reject, [1, 2], "wrong", settings)
    office.publish([planned(Region(0, 0, 16, 16), image=each) for each in (1, 2)])
    office.vendor().lease(1)
    with pytest.raises(CerealsError, match="too late to restore import 1"):
        office.do(review.undo, 1, settings)
    assert office.do(review.undo, 2, settings).status == "unreviewed"
    assert office.counts() == {"leased": 1, "withdrawn": 1}
    with pytest.raises(CerealsError, match="too little to learn from"):
        inspect(office)


def test_fit_inspects_drawings_and_quick_fits_do_not_all_inspect(office):
    masks, vendor = spoil(add_pictures(office.project)), office.vendor()

    def draw(numbers):
        for number in numbers:
            office.publish([planned(WHOLE, image=number, clicks=100)])
            vendor.submit(vendor.lease(1).tasks[0], write_shapes(brushes(masks[number], 0, 0)))

    assert office.ask(status.read, office.project.settings).likely_wrong is None
    draw(range(1, 20))
    fit(office)
    assert wrong(office) == WRONG
    assert office.ask(status.read, office.project.settings).likely_wrong == 3
    page = words(console.visitor(office).get(f"/review/{SWAPPED}"))
    assert "The opinion of a model" in page and re.search(
        "c looks like b|B seems to be missing", page
    )
    draw([20])
    fit(office)
    assert office.ask(inspections.backlog, 20).new.tolist() == [20]


def test_wrong_sheet_is_found_and_forgotten_once_it_is_corrected(office):
    masks, vendor, random = add_pictures(office.project), office.vendor(), np.random.default_rng(0)
    middles = [
        (number, *np.argwhere(mask == 2).mean(0).astype(int).tolist())
        for number, mask in masks.items()
    ]
    anywhere = [(n, *random.integers(WHOLE.size_hw).tolist()) for n in [*masks] * 7]
    for at in range(20):
        points = [middles[at], *anywhere[7 * at : 7 * at + 7]]
        office.publish([sheet(*points)])
        [task] = lease_sheets(vendor).tasks
        true = [int(masks[number][y, x]) for number, y, x in points]
        answer(vendor, task, true if at < 19 else [1] * 8)
    inspect(office)
    assert next(iter(office.ask(inspections.queue, 1))) == 20 and 20 in wrong(office)
    assert "b The model: c" in words(console.visitor(office).get("/review/20"))
    answer(vendor, task, true, revision=1)
    assert 20 not in wrong(office) and inspect(office) == 1 and 20 not in wrong(office)


def test_inspections_end_with_their_image_and_with_their_classes(office):
    imported(office)
    erase(office.project, [BLANKET])
    assert office.rows(quality.inspections) == 19 and wrong(office) == WRONG - {BLANKET}
    office.do(classes.merge, "b", "c")
    assert not wrong(office) and inspect(office) == 19
    assert [*office.ask(inspections.queue, 1)] == [MISSED] and SWAPPED not in wrong(office)


def test_commands_find_and_reject_a_wrong_import(project):
    write_settings(folder := project.folder)
    import_masks(project, spoil(add_pictures(project)))
    assert "Not inspected yet: 20" in cereals("review", cwd=folder)
    assert "Inspected 20. Likely errors: 3" in cereals("review", "inspect", cwd=folder)
    found = json.loads(cereals("review", "--json", "--class", "b", "--project", folder))
    [swapped] = [each for each in found if each["path"] == "03.png"]
    first = swapped["findings"][0]
    assert (first["given"], first["predicted"], first["looks_wrong"]) == ("c", "b", True)
    assert "no longer used" in cereals("review", "reject", SWAPPED, "--reason", "b", cwd=folder)
    assert "look wrong in 2 submissions" in cereals("status", cwd=folder)
