"""Any sequence of calls keeps paid work, buys no pixel twice, and stays within the budget."""

from collections import Counter
from decimal import Decimal
from itertools import combinations

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import delete, select

from cereals_common.geometry.regions import Region
from cereals_common.ledger import budget, leases, review, submissions, tasks, vendors
from cereals_common.ledger.requests import Request
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from cereals_common.records import Labels, Patch
from cereals_common.settings import Settings
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.refusals import RefusedError
from cereals_common.tasks.regions import Drawing
from tests.support.labeling import office as office
from tests.support.labeling import planned

TOTAL, FEE, RATE = Decimal("0.6"), Decimal("0.05"), Decimal("0.002")
SETTINGS = Settings(
    price={"currency": "USD", "fee": FEE, "per_click": RATE},
    budget={"total": f"{TOTAL} money"},
    tasks={"check_share": 0.5, "max_leases": 4},
)
NAMES = st.sampled_from(["one", "two"])
CLICKS = st.sampled_from([4, 20, 500])
PICK = st.integers(0, 5)
CORNERS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=3, max_size=6)


def recent(items, pick):
    return items[-1 - pick % len(items)]


class Market(RuleBasedStateMachine):
    """Keeps its own account of who holds what and what is owed, to compare with the ledger's."""

    def __init__(self, office, seen):
        super().__init__()
        self.office, self.do, self.seen = office, office.do, seen
        for table in (
            "exclusions",
            "charges",
            "patches",
            "annotations",
            "leases",
            "tasks",
            "tallies",
        ):
            self.do(lambda tx, table=table: tx.execute(delete(getattr(work, table))))
        self.do(lambda tx: tx.execute(delete(work.requests)))
        self.round, self.leases, self.sent, self.charges = 0, [], [], set()
        self.holder, self.expired = {}, set()  # a lease's id by task id; ids of leases
        self.owed, self.labelled = {}, set()  # by annotation id

    @initialize(corners=CORNERS)
    def start(self, corners):
        self.publish([(5, 5)], 5)
        self.lease_and_submit("one", 4)
        self.judge(0, "accept")
        self.publish(corners, 5)
        self.lease("two", 2)

    @rule(name=NAMES, clicks=CLICKS)
    def lease_and_submit(self, name, clicks):
        self.lease(name, 2)
        self.submit([0, 1], clicks)

    @rule(corners=CORNERS, clicks=st.integers(0, 20))
    def publish(self, corners, clicks):
        self.round += 1
        regions = [Region(0, 0, 8, 8).shifted(6 * y, 6 * x) for y, x in corners]
        self.office.publish([planned(region, clicks=clicks) for region in regions], self.round)

    @rule()
    def withdraw_stale(self):
        self.do(tasks.withdraw_stale, self.round)

    @rule(name=NAMES, count=st.integers(1, 3))
    def lease(self, name, count):
        request = Request(self.office.ask(vendors.named, name).id, str(len(self.leases)), b"lease")
        given = self.do(leases.take, request, count, 600, SETTINGS)
        # An expired lease is ended when its money is needed for another task.
        for row in self.table(work.tasks):
            if self.holder.get(row.id) in self.expired and row.lease_id is None:
                del self.holder[row.id]
        if isinstance(given, leases.Empty):
            return
        again = self.do(leases.take, request, count, 600, SETTINGS)
        assert [(a.id, a.token) for a in again] == [(g.id, g.token) for g in given]
        for lease in given:
            assert lease.task.id not in self.holder or self.holder[lease.task.id] in self.expired
            self.holder[lease.task.id] = lease.id
            self.expired.discard(lease.id)
        self.leases += given

    @rule()
    def expire(self):
        self.office.expire_leases()
        self.expired |= set(self.holder.values())

    @rule(pick=PICK)
    def renew(self, pick):
        lease = recent(self.leases, pick)
        try:
            self.do(leases.renew, *self.named(lease), 600, SETTINGS)
        except RefusedError as error:
            assert error.reason == ("LIMIT_EXCEEDED" if self.holds(lease) else "LEASE_STALE")
        else:
            assert self.holds(lease)
            self.expired.discard(lease.id)

    @rule(pick=PICK, skip=st.booleans())
    def give_back(self, pick, skip):
        lease = recent(self.leases, pick)
        if skip:
            self.do(leases.skip, *self.named(lease), "no", SETTINGS)
        else:
            self.do(leases.release, *self.named(lease))
        if self.holds(lease):
            del self.holder[lease.task.id]

    @rule(name=NAMES)
    def revoke_and_readmit(self, name):
        vendor_id = self.office.ask(vendors.named, name).id
        self.do(vendors.revoke, name)
        self.do(vendors.rotate, name)
        for lease in self.leases:
            if lease.vendor_id == vendor_id and self.holds(lease):
                del self.holder[lease.task.id]

    @rule(picks=st.lists(PICK, min_size=1, max_size=3), clicks=CLICKS)
    def submit(self, picks, clicks):
        for pick in picks:
            lease = recent(self.leases, pick)
            if any(earlier.id == lease.id for earlier, _, _ in self.sent):
                continue
            receipt = self.send(lease, clicks)
            self.sent.append((lease, clicks, receipt))
            assert bool(receipt) == self.holds(lease)
            self.seen["paid" if receipt else "late"] += 1
            if receipt:
                del self.holder[lease.task.id]
                self.owed[receipt.annotation_id] = min(FEE + RATE * clicks, lease.task.max_price)
                self.labelled.add(receipt.annotation_id)
                self.seen[lease.task.kind] += 1
                self.seen["rework"] += bool(lease.task.rework_id)

    @precondition(lambda self: self.sent)
    @rule(pick=PICK)
    def resend(self, pick):
        lease, clicks, receipt = recent(self.sent, pick)
        assert self.send(lease, clicks) == receipt
        self.seen["resent"] += 1

    @precondition(lambda self: self.labelled)
    @rule(pick=PICK, action=st.sampled_from(["reject", "accept", "withdraw"]))
    def judge(self, pick, action):
        chosen = recent(sorted(self.labelled), pick)
        if action == "accept":
            self.do(review.accept, chosen, SETTINGS)
            return
        self.do(getattr(review, action), [chosen], "no good", SETTINGS)
        self.labelled.remove(chosen)
        if action == "reject":
            del self.owed[chosen]

    @invariant()
    def paid_work_is_kept_and_charges_are_only_appended(self):
        charges = set(self.table(work.charges))
        assert charges >= self.charges
        self.charges = charges
        net = Counter()
        for charge in charges:
            net[charge.annotation_id] += charge.amount
        assert +net == self.owed
        stored = self.table(work.annotations)
        assert len(stored) == len(self.sent) == len(self.table(work.patches))
        assert {row.id for row in stored if row.verdict == "accepted"} == self.labelled

    @invariant()
    def no_pixel_is_bought_twice_and_the_budget_holds(self):
        rows = self.table(work.tasks)
        bought = [
            r.candidates[0].region for r in rows if r.kind != "check" and r.state != "withdrawn"
        ]
        labelled = [patch.region for patch in self.office.patches()]
        for regions in (bought, labelled):
            assert not any(a.overlap(b) for a, b in combinations(regions, 2))
        assert set(labelled) <= set(bought)
        assert {row.id: row.lease_id for row in rows if row.lease_id} == self.holder

        spent = sum(self.owed.values())
        reserved = sum(row.max_price for row in rows if row.state in ("queued", "leased"))
        leased = sum(row.max_price for row in rows if row.state == "leased")
        totals = self.office.totals()
        assert (totals.spent, totals.reserved) == (spent, reserved)
        assert totals.left.amount == TOTAL - spent >= leased
        self.seen["tight"] += totals.left.amount < reserved
        states = Counter("queued" if row.lease_id in self.expired else row.state for row in rows)
        assert self.office.counts() == states

    def table(self, table):
        return self.office.ask(lambda tx: tx.execute(select(table)).all())

    def holds(self, lease):
        return self.holder.get(lease.task.id) == lease.id

    def named(self, lease):
        return lease.vendor_id, lease.task.name, lease.token

    def send(self, lease, clicks):
        [region] = lease.task.regions
        patch = Patch.of(lease.task.image, region, np.zeros(region.size_hw, np.uint8), clicks)
        request = Request(lease.vendor_id, f"submit-{lease.id}", b"submit")
        done = submissions.Work(Labels(Effort(1, 0, clicks), [patch]), Drawing([]))
        return self.do(submissions.submit, request, *self.named(lease)[1:], done)


def test_the_ledger_keeps_its_invariants(office):
    ledger, office.project = office.ledger, Project(office.project.folder, SETTINGS)
    vars(office.project)["ledger"] = ledger
    for name in ("one", "two"):
        office.do(vendors.add, name)
    office.do(budget.adopt, SETTINGS)
    seen = Counter()
    run_state_machine_as_test(
        lambda: Market(office, seen), settings=settings(max_examples=20, stateful_step_count=30)
    )
    assert set(+seen) == {"paid", "late", "resent", "rework", "train", "check", "tight"}
