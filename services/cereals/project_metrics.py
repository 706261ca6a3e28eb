"""Where the campaign stands, read from the ledger at each scrape so that no restart resets it."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from cereals_common.errors import CerealsError
from cereals_common.ledger import activity, charges, leases, models, rounds, standings, tasks
from cereals_common.project import Project
from cereals_common.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ProjectMetrics(Collector):
    project: Project

    def collect(self) -> list[GaugeMetricFamily]:
        try:
            with self.project.ledger.read() as tx:
                return [
                    *_work(tx),
                    *_spending(tx, self.project.settings),
                    *_quality(tx),
                    _concerns(tx),
                ]
        except CerealsError as error:  # the process's own metrics are still worth having
            log.warning("%s", error)
            return []


def _work(tx: Connection) -> Iterator[GaugeMetricFamily]:
    yield _gauge("rounds", "Rounds whose tasks are published.", rounds.published_count(tx))
    yield _gauge("paused", "1 after `cereals pause`.", int(activity.get(tx).paused))
    ages = dict.fromkeys(get_args(rounds.Step), 0.0)
    if latest := rounds.latest(tx):
        ages[latest.step] = rounds.now(tx) - latest.step_started_at
    yield _gauges("round_step_age_seconds", "Time at the current step; else 0.", "step", ages)
    yield _gauges("tasks", "Tasks in each state.", "state", tasks.counts(tx))
    yield _gauge("oldest_lease_age_seconds", "Age of the oldest live lease.", leases.oldest_age(tx))


def _spending(tx: Connection, settings: Settings) -> Iterator[GaugeMetricFamily]:
    totals = charges.totals(tx, settings)
    total = totals.total
    yield _gauge("clicks", "Clicks bought.", totals.clicks)
    yield _gauge("spent", "Paid, in the rate card's currency or else in clicks.", totals.spent)
    yield _gauge("reserved", "The most that the open tasks can cost.", totals.most)
    if total and totals.left:
        used = 1 - totals.left.amount / total.amount if total.amount else 1
        yield _gauge("budget_used_ratio", "Share of the total that is spent.", used)


def _quality(tx: Connection) -> Iterator[GaugeMetricFamily]:
    history = models.history(tx)
    if measured := [model.miou for model in history if model.miou is not None]:
        mious = {"latest": measured[-1], "best": max(measured)}
        yield _gauges("model_miou", "Validation mIoU, from 0 to 1.", "model", mious)
    if history and (error := history[-1].cost_error) is not None:
        yield _gauge("model_cost_error", "Relative error of the predicted clicks.", error)


def _concerns(tx: Connection) -> GaugeMetricFamily:
    family = GaugeMetricFamily(
        "cereals_vendor_concern",
        "1 for each vendor or annotator that is named or suspended.",
        labels=["vendor", "annotator", "state"],
    )
    for each in standings.concerns(tx):
        family.add_metric(
            [each.vendor, each.annotator, "suspended" if each.suspended else "named"], 1
        )
    return family


def _gauge(name: str, description: str, value: float | Decimal) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"cereals_{name}", description, float(value))


def _gauges(
    name: str, description: str, label: str, values: Mapping[str, float]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"cereals_{name}", description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
