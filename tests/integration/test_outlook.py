"""How good the model is, what more would buy, and buying a narrower interval."""

# ruff: noqa: F811

import json
from decimal import Decimal

import pytest
from typer.testing import CliRunner

from cereals.cli.main import app
from cereals.coordinator.training import retrain
from cereals_common.errors import CerealsError, UsageError
from cereals_common.ledger import budget, classes, holdout, labels, models, tasks
from cereals_common.quality.estimates import Breakdown
from cereals_common.settings.money import Budget
from tests.integration.test_question_rounds import answer_all, read, start  # noqa: F401
from tests.support.commands import write_settings
from tests.support.console import add_model, open_office, visitor, words
from tests.support.labeling import MONEY, embedded  # noqa: F401

ERRORS = Breakdown(
    images=9,
    iou_intervals=((0.4, 0.6), (0.1, 0.45), None),
    confusion=((0, 0, 0.6), (1, 0, 0.3), (1, 1, 0.1)),
    worst_images=((1, 0.42),),
)


def cereals(project, *arguments):
    arguments = [*map(str, arguments), "--project", str(project.folder)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def status_of(project):
    return json.loads(cereals(project, "status", "--json"))


def add_curve(office, mious, **last):
    """Models whose labels double from 1,000 clicks, each of which cost a cent."""
    for number, miou in enumerate(mious):
        paired = {"baseline_id": number, "gain": miou - mious[number - 1]} if number else {}
        known = {"interval": (miou - 0.02, miou + 0.02), "breakdown": ERRORS, **paired}
        known |= last if number == len(mious) - 1 else {}
        clicks = 1000 * 2**number
        add_model(office, number, clicks, miou, trained_on=clicks, **known)
    return office.project


def test_status_and_the_console_say_where_the_model_errs(embedded):
    project = add_curve(open_office(embedded), [0.3, 0.375], new_validation=True)
    now, text = status_of(project), " ".join(cereals(project, "status", "--classes").split())
    page = words(visitor(embedded).get("/"))

    assert [each["iou_interval"] for each in now["classes"]] == [[0.4, 0.6], [0.1, 0.45], None]
    assert now["confusion"] == [[0.6, 0, 0], [0.3, 0.1, 0], [0, 0, 0]]
    assert [each["changes"] for each in now["history"]] == [[], ["validation changed"]]
    assert "Weakest b 25 (10 to 45), a 50 (40 to 60) Errors 75% of b as a" in text
    assert "1 b 25.0 (10 to 45) 75 25 -" in text
    assert "b 25.0% 10 to 45" in page and "b 75 25 ·" in page
    worst = now["worst_images"][0]["path"]
    for shown in (text, page):
        assert "Too little to go on" in shown and "validation changed" in shown
        assert worst in shown and "42% wrong" in shown
    assert [bool(m.evaluation.breakdown) for m in embedded.ask(models.history)] == [False, True]


def test_the_forecast_prices_a_doubling_the_next_hour_and_the_next_100(embedded):
    project = add_curve(open_office(embedded), [0.30, 0.42, 0.50, 0.56])
    write_settings(project.folder, **MONEY)

    found = status_of(project)["forecast"]

    hundred, hour, twice = found["purchases"]
    assert [Decimal(each["cost"]) for each in (hundred, twice)] == [100, 80]
    assert hour["hours"] == pytest.approx(1)
    assert 0 < hour["gain"] < twice["gain"] < hundred["gain"] < 0.06
    assert found["advice"].startswith("More labels still pay")
    assert "The next 100 USD 100.00 USD" in words(visitor(embedded).get("/"))


def test_a_flat_curve_is_said_to_have_stopped_paying_and_a_new_class_starts_it_afresh(embedded):
    project = add_curve(open_office(embedded), [0.55, 0.56, 0.555, 0.56])
    assert "may still pay" in cereals(project, "status")  # class b, at 25, could yet jump
    with project.ledger.begin() as tx:
        tx.exec_driver_sql("UPDATE models SET iou = '[0.6, 0.5, null]'")
    assert "More labels have stopped paying" in cereals(project, "status")

    known = {"interval": (0.4, 0.5), "baseline_id": 4, "gain": 0, "class_changes": ["added van"]}
    add_model(embedded, 4, 9000, 0.45, trained_on=9000, **known)

    assert status_of(project)["forecast"]["stopped_paying"] is None


def margin(project):
    low, high = read(project, models.current).evaluation.interval
    return 50 * (high - low)


@pytest.mark.parametrize("strategy", ["questions", "value-per-click"])
def test_validate_buys_more_labels_once_and_within_the_budget(start, scenes, strategy):
    project, coordinator = start(strategy=strategy)
    with pytest.raises(CerealsError, match="no model has an interval"):
        cereals(project, "validate", "--within", 3)
    for _ in range(3 if strategy == "questions" else 1):
        coordinator.run(1)
        answer_all(project, scenes)
    retrain(project, coordinator.steps.fit)
    before, within = read(project, models.current), margin(project) / 2
    with pytest.raises(UsageError, match="over 25 times the validation labels"):
        cereals(project, "validate", "--within", within / 3)
    assert "Nothing is needed" in cereals(project, "validate", "--within", 50)
    quote = json.loads(cereals(project, "validate", "--within", within, "--dry-run", "--json"))
    held, done = read(project, holdout.validation_ids), read(project, tasks.counts)

    def set_total(total):
        with project.ledger.begin() as tx:
            budget.set_total(tx, total, project.settings)

    set_total(Budget.parse("1 clicks"))
    with pytest.raises(CerealsError, match="only 0 clicks of the budget is free"):
        cereals(project, "validate", "--within", within)
    assert (read(project, holdout.validation_ids), read(project, tasks.counts)) == (held, done)
    set_total(None)
    assert "Published" in cereals(project, "validate", "--within", within)
    assert "Published" not in cereals(project, "validate", "--within", within)
    answer_all(project, scenes)
    after = retrain(project, coordinator.steps.fit).evaluation

    assert after.changes == ("validation changed",) and after.gain is not None
    assert after.points >= 4 * before.evaluation.points
    assert after.breakdown.images >= before.evaluation.breakdown.images + quote["images"] > 2
    assert quote["questions"] or quote["regions"]
    with project.ledger.read() as tx:
        trained_on = labels.answers(tx, labels.current(tx, validation=False))
        assert {each.image.id for each in trained_on}.isdisjoint(holdout.validation_ids(tx))
    with project.ledger.begin() as tx:
        classes.add(tx, "van")
    assert retrain(project, coordinator.steps.fit).evaluation.changes == ("added van",)
