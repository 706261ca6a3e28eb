"""`cereals label` as a newcomer runs it, with the page in real Chromium."""

import re
import signal
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect

from cereals_common.ledger import classes
from cereals_common.project import Project
from tests.support.browser import browser, new_page, page  # noqa: F401
from tests.support.commands import CEREALS, cereals, write_settings
from tests.support.labeling import Office
from tests.support.questions import Person, stored
from tests.support.servers import free_port

# ruff: noqa: F811


@contextmanager
def sitting(folder, *arguments):
    """The running command, and the link that it printed."""
    line = [*CEREALS, "label", *map(str, arguments), "--no-browser"]
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, text=True) as command:
        try:
            links = (re.search(r"http\S+/#\S+", said) for said in command.stdout)
            yield command, next(filter(None, links))[0]
        finally:
            command.kill()


def test_a_sitting_trains_a_model_and_loses_nothing_when_it_is_killed(page, scenes, tmp_path):
    write_settings(tmp_path, labeller={"port": free_port()})
    (tmp_path / "classes.txt").write_text("ground -- What is left\nthing\n")
    arguments = scenes / "train", "--classes", "classes.txt"
    page.set_default_timeout(300_000)
    with sitting(tmp_path, *arguments) as (command, link):
        ann = Person(page, link)
        ann.press("1212121212" * 3)
        expect(page.locator("#previews button")).to_have_count(3, timeout=300_000)
        expect(page.locator("#model-note")).to_contain_text("Trained on")
        assert "already running" in cereals("label", *arguments, cwd=tmp_path, status=2)
        ann.press("121")
        command.kill()
        ann.undo(3)
        ann.press("212")
    with (tmp_path / "classes.txt").open("a") as file:
        file.write("another\n")
    with sitting(tmp_path, *arguments) as (command, again):
        assert again == link
        expect(page.locator("#classes button")).to_have_count(3)
        ann.press("3333333")
        ann.wait_until_saved()
        command.send_signal(signal.SIGINT)
        assert "cereals train --out" in command.stdout.read() and command.wait() == 0
    office = Office(Project.open(tmp_path))
    assert len(stored(office)) == 40 and {*ann.answers} <= {*stored(office)}
    assert office.ask(classes.listing)[0].description == "What is left"


def test_mistakes_are_named_and_make_no_project(project, scenes, tmp_path):
    (tmp_path / "classes.txt").write_text("a\nc\nb\n")
    given = "--classes", "classes.txt"
    assert "give --classes" in cereals("label", scenes, cwd=tmp_path, status=2)
    assert "no folder nowhere" in cereals("label", "nowhere", *given, cwd=tmp_path, status=2)
    assert not (tmp_path / "cereals.yaml").exists()
    said = cereals("label", scenes, *given, "--project", project.folder, cwd=tmp_path, status=2)
    assert "has 'c' where the project" in said
