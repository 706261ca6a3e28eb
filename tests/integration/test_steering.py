"""Steering a project and changing its classes between real rounds, and from the console."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from cereals.scorer_client import RankCall, ScoreCall
from cereals_common.data.dataset import open_dataset
from cereals_common.data.ingest import ingest
from cereals_common.data.removal import erase
from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger import (
    browsing,
    class_examples,
    classes,
    labels,
    models,
    steering,
)
from cereals_common.project import Project
from cereals_common.records import NO_LABEL
from tests.support.browser import MARKUP, browser, fits_every_width, new_page, page  # noqa: F401
from tests.support.commands import cereals, write_settings
from tests.support.console import open_office, start
from tests.support.direct import direct_coordinator, robot_working, wait_until_answered
from tests.support.labeling import Office, embedded, noise, office, tiles  # noqa: F401

# ruff: noqa: F811


def three_folders(folder, scenes, strategy):
    """A project whose images 1 to 8 are in day, 9 to 16 in dusk, and 17 to 24 in night."""
    for at, image in enumerate(sorted((scenes / "train/images").iterdir())):
        (below := folder / "images" / ("day", "dusk", "night")[at // 8]).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(image, below)
    write_settings(
        folder,
        selection={"strategy": strategy},
        tasks={"check_share": 0},
        budget={"round": "100 clicks"},
        validation={"images": 2},
    )
    names = (scenes / "classes.txt").read_text().split()
    project = Project.create(folder, [(name, None) for name in names])
    ingest(project, str(folder / "images"))
    return Office(project)


def play(coordinator, scenes, rounds=1):
    """Run rounds, have the robot label each, and return the last one's tasks to train on."""
    project = coordinator.project
    for _ in range(rounds):
        coordinator.run(1)
        with robot_working(project, open_dataset(scenes, project.settings)):
            wait_until_answered(project)
    with project.ledger.read() as tx:
        every = browsing.tasks_by_id(tx, range(1000)).values()
    newest = max(task.round_number for task in every)
    return sorted(
        (t for t in every if t.round_number == newest and t.kind == "train"), key=lambda t: t.rank
    )


@pytest.mark.parametrize("strategy", ["questions", "value-per-click"])
def test_the_next_round_follows_the_steering(tmp_path, scenes, strategy):
    office = three_folders(tmp_path, scenes, strategy)
    office.do(steering.mark_folder, office.ask(steering.find_folder, "day"), preferred=False)
    with direct_coordinator(office.project) as coordinator:
        play(coordinator, scenes)
        wanted = int(office.ask(steering.selectable_ids)[0])
        office.do(steering.mark_folder, office.ask(steering.find_folder, "night/"), preferred=True)
        office.do(steering.set_priority, office.ask(classes.names)[1], 10)
        office.do(steering.wish, "label", wanted, None)
        office.do(steering.wish, "like", 1, (40, 60))
        tasks = play(coordinator, scenes)

    everything = office.ask(browsing.tasks_by_id, range(1000)).values()
    assert min(each.image_id for task in everything for each in task.candidates) > 8
    assert {each.image_id for each in tasks[0].candidates} == {wanted}
    chosen = [each for task in tasks for each in task.candidates if each.score]
    assert sum(each.image_id > 16 for each in chosen) >= 0.6 * len(chosen) > 0
    assert len(chosen) < sum(len(task.candidates) for task in tasks[1:]), "and more like this"
    last = [c for c in coordinator.steps.scorer.sent if isinstance(c, RankCall | ScoreCall)][-1]
    assert (last.query if isinstance(last, RankCall) else last.scoring).priorities[:2] == (1, 10)
    assert office.ask(steering.summary).wishes == []


def test_a_campaign_goes_on_after_a_class_is_added_and_asks_about_old_points(tmp_path, scenes):
    office = three_folders(tmp_path, scenes, "questions")

    def replaced(validation):
        ids = office.ask(labels.current, validation)
        answers = office.ask(lambda tx: [*labels.answers(tx, ids, outdated=True)])
        fresh = {(a.image, a.y, a.x) for a in answers if a.class_id != NO_LABEL and not a.maybe}
        return sum(a.class_id == NO_LABEL and (a.image, a.y, a.x) in fresh for a in answers)

    with direct_coordinator(office.project) as coordinator:
        play(coordinator, scenes, 2)
        office.do(classes.add, "balloon")
        play(coordinator, scenes)

    model = office.ask(models.current)
    assert model.evaluation.answers > 150 and model.miou and model.iou[-1] is None
    assert 20 <= replaced(validation=False) <= 55 and replaced(validation=True) >= 20


def test_leaving_a_folder_out_withdraws_its_waiting_tasks_and_follows_a_move(office):
    client, folder = office.open().vendor(), office.project.folder / "secret-folder"
    office.publish(tiles(3))
    client.lease(1)
    assert "2 waiting tasks" in office.do(steering.mark_folder, str(folder), preferred=False)
    assert office.counts() == {"leased": 1, "withdrawn": 2}
    with pytest.raises(UsageError, match="left out"):
        office.do(steering.wish, "label", 1, None)
    with pytest.raises(NotFoundError, match="no image in secret"):
        office.ask(steering.find_folder, "secret")

    ingest(office.project, str(folder.rename(folder.with_name("moved"))))
    assert office.ask(steering.left_out_ids).tolist() == [1]


def test_the_commands_set_what_status_shows(embedded):
    def run(*arguments, **options):
        return cereals(*arguments, cwd=embedded.project.folder, **options)

    run("steer", "class", "B")
    run("steer", "prefer", "secret-folder")
    run("steer", "like", "first.png", "--at", "399,10")
    assert "outside first.png" in run("steer", "like", "1", "--at", "10,399", status=2)
    now = json.loads(run("status", "--json"))["steering"]
    assert now["priorities"] == {"b": 30} and now["preferred"][0].endswith("/secret-folder")
    assert [(each["path"], each["x"], each["y"]) for each in now["wishes"]] == [
        ("first.png", 399, 10)
    ]
    assert run("steer", "clear", "secret-folder").splitlines() == [
        "Priority of b ×30",
        "Next round: more like first.png at 399,10",
    ]


def test_the_console_steers_and_cuts_examples(page, embedded):
    office = open_office(embedded)
    office.do(classes.rename, "b", MARKUP)
    running = start(office)
    page.goto(running.link, wait_until="commit")
    page.wait_for_url(home := f"http://{running.address}/")
    page.goto(f"{home}images/1")
    page.get_by_role("button", name="Label this image").click()
    expect(page.get_by_role("status")).to_have_text("The next round will label first.png.")
    for button in ("More like this spot", "Show it as an example of"):
        page.get_by_role("img", name="The image with its regions").click()  # in its centre
        page.get_by_label("Class").select_option(MARKUP)
        fits_every_width(page)
        page.get_by_role("button", name=button).click()
    expect(page.get_by_role("img", name=f"An example of {MARKUP}")).to_have_js_property(
        "naturalWidth", 320
    )

    page.get_by_label(f"Priority of {MARKUP}").fill("5")
    page.keyboard.press("Enter")
    expect(page.get_by_label(f"Priority of {MARKUP}")).to_have_attribute("value", "5")
    page.get_by_role("button", name="Cancel").first.click()
    page.get_by_label("Folder").fill("secret-folder")
    page.get_by_role("button", name="Leave out").click()
    expect(page.get_by_role("button", name="Clear")).to_be_visible()
    fits_every_width(page)
    now = office.ask(steering.summary)
    (wish,) = now.wishes
    assert now.priorities == {MARKUP: 5} and len(now.left_out) == 1
    assert wish.kind == "like" and abs(wish.x - 200) <= 2 and abs(wish.y - 150) <= 2

    erase(office.project, [1])
    assert office.ask(class_examples.names) == {} and office.ask(steering.summary).wishes == []
