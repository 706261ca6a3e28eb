"""One hard total, which every process obeys and which can be spent."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from cereals.v1 import labeling_pb2 as pb
from cereals_common.errors import CerealsError, UsageError
from cereals_common.geometry.regions import Region
from cereals_common.ledger import budget, charges, review, tasks
from cereals_common.settings import Settings
from cereals_common.settings.money import Budget
from tests.support.labeling import MONEY, blanket, lease_sheets, planned, sheet, tiles
from tests.support.labeling import embedded as embedded
from tests.support.labeling import office as office

Why = pb.LeaseTasksResponse


def set_total(office, typed):
    office.do(budget.set_total, typed and Budget.parse(typed), office.project.settings)


def why_none(client):
    request = pb.LeaseTasksRequest(task_types=[pb.TASK_TYPE_REGIONS])
    return client.call(client.stub.LeaseTasks, request).empty_reason


def label_all(client):
    """Submit a blanket, of 4 clicks, for each task that comes; return the maximum prices."""
    maxima = []
    while given := client.lease(100).tasks:
        maxima += [task.max_price for task in given]
        for task in given:
            client.submit(task, [blanket()])
    return maxima


@pytest.mark.parametrize(
    ("price", "total", "published", "left"),
    [
        ({}, "100 clicks", 10, "92 clicks"),
        ({"fee": 10}, "120 clicks", 6, "92 clicks"),
        (MONEY["price"], "100 clicks", 10, "92 clicks"),
        (MONEY["price"], "0.3 money", 4, "0.184 USD"),
        ({}, "600 pixels", 2, "88 pixels"),
    ],
)
def test_tasks_are_published_by_expected_price_and_leased_by_maximum(
    office, price, total, published, left
):
    client = office.open(price=price, budget={"total": total}).vendor()
    assert office.publish(tiles(12)) == published  # of 10 clicks each, and 46 at most
    assert office.publish(tiles(13)[12:], round_number=2) == 0
    given = client.lease(12).tasks
    assert len(given) == 2
    assert why_none(client) == Why.EMPTY_REASON_ALL_LEASED
    for task in given:
        client.submit(task, [blanket()])
    assert str(office.totals().left) == left


def test_nine_tenths_are_spent_within_ten_rounds_though_maxima_are_a_third_of_the_total(embedded):
    client = embedded.open(budget={"total": "200 clicks"}).vendor()
    simple = [planned(task.candidates[0].region, clicks=5) for task in tiles(60, 50, 8)[:48]]
    maxima = []
    for number in range(1, 11):
        unbought = simple[sum(embedded.counts().values()) :]
        if not embedded.publish(unbought, number):
            break
        maxima += label_all(client)
    assert 180 <= embedded.totals().spent <= 200
    # A maximum is lowered only once it is more than all that is left.
    assert maxima == [str(min(65, 200 - 4 * done)) for done in range(len(maxima))]
    assert why_none(client) == Why.EMPTY_REASON_CAMPAIGN_OVER
    assert client.lease(1).empty_reason == Why.EMPTY_REASON_NO_TASKS  # a first-release client


def test_no_maximum_is_lowered_for_the_last_tenth(embedded):
    client = embedded.open(budget={"total": "460 clicks"}).vendor()
    for number in range(1, 6):
        embedded.publish(tiles(200)[sum(embedded.counts().values()) :], number)
        assert set(label_all(client)) <= {"46"}
    assert embedded.totals().spent == 416
    assert embedded.ask(budget.is_spent, embedded.project.settings)


def test_vendors_at_two_gateways_never_hold_more_than_the_total_together(office):
    clients = [office.open(budget={"total": "500 clicks"}).vendor(name) for name in "abcd"]
    office.publish(tiles(40))

    def take(client):
        return sum(len(client.lease(1).tasks) for _ in range(6))

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(take, clients)) == 500 // 46


def test_a_lowered_total_binds_a_running_gateway_and_a_raised_one_frees_the_queue(office):
    client = office.open(**MONEY).vendor()
    office.publish(tiles(20))
    early = client.lease(3).tasks
    set_total(office, "0.2 USD")
    assert not client.lease(9).tasks
    [notice] = office.ask(budget.notices, office.project.settings)
    assert notice.endswith("may bring it to 0.426 USD")
    for task in early:
        client.submit(task, [blanket()])
    assert not client.lease(9).tasks
    assert (str(office.totals().total), str(office.totals().left)) == ("0.20 USD", "0.026 USD")
    assert office.ask(budget.is_spent, office.project.settings)

    set_total(office, "5 USD")
    assert len(client.lease(99).tasks) == 17


def test_a_change_in_the_settings_is_reported_until_a_service_starts_with_it(office):
    office.open(**MONEY)
    lowered = Settings(**MONEY | {"budget": {"total": "8 USD"}})
    assert str(office.ask(charges.totals, lowered).total) == "100.00 USD"
    assert "8.00 USD in the settings, which is NOT YET" in office.ask(budget.pending, lowered)
    running = office.project.settings
    office.do(budget.adopt, lowered)
    assert office.ask(budget.pending, lowered) is None
    assert str(office.ask(charges.totals, running).total) == "8.00 USD"


def test_a_total_from_the_command_outlives_restarts_and_the_removal_of_the_setting(embedded):
    embedded.open(**MONEY)
    set_total(embedded, "7 USD")
    for settings in (MONEY, {"price": MONEY["price"]}):
        assert str(embedded.open(**settings).totals().total) == "7.00 USD"
        assert embedded.ask(budget.pending, embedded.project.settings) is None


def test_money_needs_a_total_in_its_own_currency(embedded):
    with pytest.raises(UsageError, match="cereals budget set 300 USD"):
        embedded.open(price=MONEY["price"])
    for typed, words in [(None, "needs a limit"), ("5 EUR", "price.currency is USD")]:
        with pytest.raises(UsageError, match=words):
            set_total(embedded, typed)


def test_expired_leases_give_their_money_to_a_vendor_of_another_type(office):
    drawer = office.open(budget={"total": "50 clicks"}).vendor("drawer")
    asker = office.vendor("asker")
    office.publish([*tiles(1), sheet(*((1, 99, x) for x in range(10)))])
    assert drawer.lease(1).tasks
    assert not lease_sheets(asker).tasks
    office.expire_leases()
    assert lease_sheets(asker).tasks


def test_rework_and_late_work_stay_within_the_total(office):
    slow, quick = office.open(budget={"total": "99 clicks"}).vendor("slow"), office.vendor("quick")
    office.publish(tiles(2))
    [stalled] = slow.lease(1).tasks
    office.expire_leases()
    label_all(quick)
    with pytest.raises(CerealsError):
        slow.submit(stalled, [blanket(2)])
    assert office.do(review.reject, [1], "again", office.project.settings).queued == 1
    set_total(office, "6 clicks")
    with pytest.raises(CerealsError, match="no room"):
        office.do(review.accept, 3, office.project.settings)
    assert office.do(review.withdraw, [2], "careless", office.project.settings).queued == 0
    assert office.ask(tasks.bought) == {1: [Region(0, 0, 16, 16)]}


def test_the_expected_price_is_known_beside_the_maximum_before_approval(office):
    office.open(**MONEY).publish(tiles(4), held=True, click_scale=0.5)
    totals = office.ask(charges.totals, office.project.settings, 1)
    assert (totals.expected, totals.most) == (Decimal("0.24"), Decimal("0.568"))
    assert (str(totals.left), str(totals.uncommitted)) == ("100.00 USD", "99.76 USD")
