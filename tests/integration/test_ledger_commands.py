"""`budget`, `reopen` and `status`, run beside a live gateway."""

import json

from tests.support.commands import cereals, status_of, write_settings
from tests.support.labeling import MONEY, blanket, tiles
from tests.support.labeling import embedded as embedded


def test_the_budget_is_changed_by_command_and_a_changed_setting_is_reported(embedded):
    folder = embedded.project.folder
    write_settings(folder, **MONEY)
    client = embedded.open(**MONEY).vendor()
    embedded.publish(tiles(5))
    client.submit(client.lease(1).tasks[0], [blanket()])
    write_settings(folder, **MONEY | {"budget": {"total": "8 USD"}})

    shown = cereals("status", cwd=folder)
    assert "Budget  100.00 USD, with 99.942 USD left" in shown
    assert "about 0.28 USD for the open tasks, and at most 0.568 USD" in shown
    assert "8.00 USD in the settings, which is NOT YET IN FORCE" in shown

    changed = json.loads(cereals("budget", "set", "0.25", "usd", "--json", cwd=folder))
    assert (changed["total"], changed["left"], changed["notices"]) == ("0.25 USD", "0.192 USD", [])
    assert len(client.lease(9).tasks) == 1
    assert "then its unit" in cereals("budget", "set", "300", cwd=folder, status=2)


def test_status_names_who_holds_tasks_and_closed_ones_are_reopened(embedded):
    folder, client = embedded.project.folder, embedded.open(tasks={"max_skips": 1}).vendor()
    embedded.publish(tiles(3))
    client.skip(client.lease(3, 7 * 86400).tasks[0], "fog")

    shown = cereals("status", cwd=folder)
    assert "Leased  2 to acme, the oldest for" in shown
    assert "the last expires in 7 days" in shown
    assert "1 closed by skips; `cereals reopen`" in shown
    assert "Reopened 1" in cereals("reopen", "acme", cwd=folder)
    found = status_of(folder)
    assert (found["tasks"]["queued"], found["holders"][0]["vendor"]) == (1, "acme")
