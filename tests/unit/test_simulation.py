import json
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from cereals.cli.commands.simulate import app
from cereals_common.data.dataset import open_dataset
from cereals_common.errors import BadInputError, CerealsError, UsageError
from cereals_common.experiments.comparison import RunLimits, compare, run_to_end
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.overrides import settings_with
from cereals_common.experiments.results import read_results
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.experiments.simulation import RunConfig, rounds, scheduled_round
from cereals_common.experiments.sweep import SweepResult, Trial
from cereals_common.experiments.trials import with_times
from cereals_common.experiments.true_cost import with_true_cost
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon
from cereals_common.learning.features import FeatureCache
from cereals_common.records import PoolImage
from cereals_common.selection.maps import Maps
from cereals_common.settings import Settings
from cereals_common.storage.store import FolderStore
from cereals_common.strategies import STRATEGIES
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.pace import CENTRAL
from tests.support.models import TINY

QUICK = TINY | {"training": {"steps": 12, "batch_cells": 128}, "budget": {"round": "150 clicks"}}
SETTINGS = Settings(**QUICK)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    generate_scenes(folder, 8, size_hw=(64, 96))
    return folder


@pytest.fixture(scope="module")
def dataset(folder):
    return open_dataset(folder, SETTINGS)


@pytest.fixture(scope="module")
def cache():
    return FeatureCache(None, 0)


@pytest.fixture
def oracle(dataset, cache, tmp_path):
    return Oracle(dataset, cache, FolderStore(tmp_path / "out"))


def first(count, oracle, settings=SETTINGS, **options):
    return [*islice(rounds(oracle, RunConfig(settings, **options)), count)]


def places(played):
    return [
        [(pick.image_id, pick.region) for pick in each.picks]
        + [(image_id, Region(y, x, y + 1, x + 1)) for image_id, y, x, _ in each.answers]
        for each in played
    ]


@dataclass
class Censored:
    """A set that tells the truth about the given places and the validation images alone."""

    honest: object
    known: list

    def __getattr__(self, name):
        return getattr(self.honest, name)

    def answer(self, image, region):
        if image in self.honest.val or (image.id, region) in self.known:
            return self.honest.answer(image, region)
        asked = [
            point for image_id, point in self.known if (image_id, point.pixels) == (image.id, 1)
        ]
        labels = [(rasterise(self.honest.answer(image, point), point), point) for point in asked]
        answers = [Brush(given.item(), point, np.ones((1, 1), bool)) for given, point in labels]
        return [Polygon(0, (np.array([[0.0, 0], [40, 0], [0, 40]]),)), *answers]


def picks_with_and_without_the_truth(oracle, settings, **options):
    honest = places(first(2, oracle, settings, **options))
    censored = replace(oracle, dataset=Censored(oracle.dataset, honest[0]))
    return honest, places(first(2, censored, settings, **options))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_strategy_reads_labels_that_it_has_not_bought(oracle, strategy):
    settings = settings_with(SETTINGS, selection={"strategy": strategy, "grid": (2, 2)})

    honest, censored = picks_with_and_without_the_truth(oracle, settings)

    assert len(honest) == 2
    assert honest == censored


def test_the_true_cost_bound_does_read_them(oracle):
    honest, censored = picks_with_and_without_the_truth(oracle, SETTINGS, true_cost=True)

    assert honest[1] != censored[1]


def test_true_cost_counts_each_vertex_in_its_cell_and_boundaries_by_the_side():
    image, zeros = PoolImage(1, "", "", 32, 32), np.zeros((4, 4), np.float32)
    square = Polygon(1, (np.array([[9.0, 9], [23, 9], [23, 23], [9, 23]]),))
    whole = make_patch(image, Region(0, 0, 32, 32), [square], fill=0)

    as_whole, in_regions = (
        with_true_cost(Maps(zeros, zeros, 8), whole, s).clicks for s in (32, 16)
    )

    assert as_whole.tolist() == np.pad(np.ones((2, 2)), 1).tolist()
    assert (in_regions - as_whole).sum() == 7 * 4 / 2


@pytest.mark.parametrize("strategy", ["value-per-click", "questions"])
def test_a_resumed_run_trains_once_more_and_matches_an_unbroken_one(oracle, tmp_path, strategy):
    settings = settings_with(SETTINGS, selection={"strategy": strategy})
    play = partial(first, settings=settings, errors=True)
    unbroken, fits = play(3, oracle), []
    broken = replace(oracle, store=FolderStore(tmp_path / "broken"))
    play(2, broken)

    def count(doing, done, total):
        fits.extend([doing] * (doing == "head" and done == total))

    assert play(3, replace(broken, progress=count)) == unbroken
    assert len(fits) == 2


def test_other_settings_or_labels_never_resume_each_others_rounds(oracle):
    first(1, oracle)
    first(1, oracle, settings_with(SETTINGS, training={"steps": 5}))
    first(1, replace(oracle, dataset=Censored(oracle.dataset, [])))

    assert len([*oracle.store.list("runs/")]) == 3


def test_a_change_to_the_users_own_code_is_never_answered_from_old_rounds(
    oracle, tmp_path, monkeypatch
):
    (tmp_path / "own_rules").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    strategy = settings_with(SETTINGS, selection={"strategy": "own_rules.choosing:mine"})
    model = settings_with(SETTINGS, model={"architecture": "custom", "factory": "own_rules:net"})

    def keys(code):
        (tmp_path / "own_rules/helpers.py").write_text(code)
        return [oracle.key(each, "selection") for each in (strategy, model, SETTINGS)]

    before, after = keys("WIDTH = 1"), keys("WIDTH = 2")

    assert [old == new for old, new in zip(before, after, strict=True)] == [False, False, True]
    assert keys("WIDTH = 1") == before


def test_strategies_share_one_schedule_of_seconds(oracle):
    settings = settings_with(SETTINGS, selection={"strategy": "questions"}, budget={"round": None})
    played = first(3, oracle, settings, one_schedule=True)

    assert [CENTRAL.by_hand(each.effort) for each in played] == pytest.approx([105, 210, 420])
    # Drawing aims at the same marks: from 170 seconds at 210, and from 200 at the one after.
    drawn = (Effort(tasks=2, shapes=5, clicks=clicks) for clicks in (100, 120))
    assert [scheduled_round(effort).amount for effort in drawn] == [24, 132]
    assert scheduled_round(Effort(), first_minutes=13).amount == 400


@pytest.mark.parametrize("strategy", ["random-regions", "questions"])
def test_annotators_who_err_give_other_labels_for_the_same_effort(oracle, strategy):
    settings = settings_with(SETTINGS, selection={"strategy": strategy})

    [right], [wrong] = (first(1, oracle, settings, errors=errors) for errors in (False, True))

    assert (places([right]), right.effort) == (places([wrong]), wrong.effort)
    assert right.quality != wrong.quality


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "format"), ({"oldest_reader": "9.0.0"}, "9.0.0"), ({"picks": 1}, "damaged")],
)
def test_a_stored_round_that_cannot_be_read_is_refused(oracle, change, message):
    first(1, oracle)
    [stored] = oracle.store.list("runs/")
    changed = json.loads(oracle.store.get(stored.key)) | change
    oracle.store.put(stored.key, json.dumps(changed).encode())

    with pytest.raises(CerealsError, match=message):
        first(1, oracle)


@pytest.mark.parametrize(
    ("changes", "ended"),
    [
        ({"budget": {"total": "400 clicks"}}, "budget spent"),
        ({"stop": {"target_miou": 0.001}}, "target reached"),
        ({"selection": {"strategy": "checkerboard"}, "budget": {"round": "1e9 pixels"}}, "pool"),
    ],
)
def test_a_run_says_why_it_ended(oracle, changes, ended):
    settings = settings_with(SETTINGS, **changes)

    run = run_to_end(oracle, RunConfig(settings), RunLimits(clicks=99, early=False), 1)

    assert run.ended.startswith(ended)
    if settings.budget.total:
        assert 300 < sum(pick.clicks for each in run.rounds for pick in each.picks) <= 400


def test_buying_every_image_whole_costs_exactly_the_full_set(oracle):
    changes = {"selection": {"strategy": "random-images"}, "budget": {"round": "1e9 pixels"}}

    results = compare(
        oracle, "", {"": RunConfig(settings_with(SETTINGS, **changes))}, 1, RunLimits()
    )

    assert [(point.clicks, point.pixels) for point in results.strategies[""].curve] == [(1, 1)]


def test_a_sweeps_trials_are_timed_from_their_stored_rounds(oracle):
    played = first(2, oracle, errors=True)
    trial, selection = Trial(selection=SETTINGS.selection, scores=(0.1,)), SETTINGS.selection
    budgets = (played[1].clicks, 1)
    fields = {"current": selection, "best": selection, "rematch": None, "budgets": budgets}
    outcome = SweepResult(images=8, simulated_clicks=False, trials=(trial,), **fields)

    [timed] = with_times(oracle, RunConfig(SETTINGS, errors=True), outcome).trials

    assert timed.seconds.hand == CENTRAL.by_hand(played[1].effort) > 300
    assert timed.paces.keys() == {"fast", "central", "slow"}
    assert len([*oracle.store.list("runs/")]) == 2


def test_a_set_with_no_validation_labels_is_refused(oracle):
    with pytest.raises(BadInputError, match="validation"):
        first(1, replace(oracle, dataset=replace(oracle.dataset, val=[])))


def simulate(folder, tmp_path, *options):
    (tmp_path / "cereals.yaml").write_text(yaml.safe_dump(QUICK | {"cache_dir": "cache"}))
    places = [str(folder), "--project", str(tmp_path), "--out", str(tmp_path / "out")]
    return CliRunner().invoke(app, [*places, *options], catch_exceptions=False)


def test_the_command_prints_one_json_document_and_stores_all_that_a_report_needs(folder, tmp_path):
    options = "--strategy", "value-per-click", "--seeds", "2", "--rounds", "2"

    printed = json.loads(simulate(folder, tmp_path, *options, "--json").stdout)
    results = read_results(tmp_path / "out")

    outcome = results.strategies["value-per-click"]
    assert (printed["images"], printed["simulated_clicks"]) == (8, False)
    assert 0 < printed["full_miou"] <= 1
    assert printed["strategies"]["value-per-click"].keys() >= {"c95", "p95", "curve"}
    assert [(run.seed, len(run.rounds)) for run in outcome.runs] == [(0, 2), (1, 2)]
    bought = sum(pick.clicks for each in outcome.runs[0].rounds for pick in each.picks)
    assert outcome.runs[0].rounds[-1].clicks == bought / printed["clicks"]
    picture = outcome.pictures[0]
    assert all((tmp_path / "out" / key).is_file() for key in (picture.image, picture.information))
    assert "c95" in simulate(folder, tmp_path, *options).stdout


def test_the_command_gives_minutes_at_each_pace_and_says_when_annotators_err(folder, tmp_path):
    options = "--strategy", "questions", "--seeds", "1", "--max-minutes", "6", "--errors"

    outcome = json.loads(simulate(folder, tmp_path, *options, "--json").stdout)["strategies"]
    printed = simulate(folder, tmp_path, *options).stdout

    questions = outcome["questions"]
    assert [point["seconds"] for point in questions["curve"]] == [
        pytest.approx({"hand": seconds, "assisted": seconds}) for seconds in (315, 630)
    ]
    assert questions["paces"]["central"] == {"t95": questions["t95"], "t99": questions["t99"]}
    assert "t95, slow" in printed and "who err" in printed
    assert "Annotators err" in (tmp_path / "out/report.html").read_text()


def test_the_true_cost_bound_says_that_it_is_one(folder, tmp_path):
    def outputs(*options):
        once = "--strategy", "cereals", "--seeds", "1", "--rounds", "1"
        printed = simulate(folder, tmp_path, *once, *options).stdout
        return printed, (tmp_path / "out/report.html").read_text()

    assert all("upper bound" in each for each in outputs("--true-cost"))
    assert not any("upper bound" in each for each in outputs())


def test_a_total_that_buys_nothing_gives_an_empty_curve(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("CEREALS_BUDGET__TOTAL", "1 clicks")

    printed = json.loads(simulate(folder, tmp_path, "--seeds", "1", "--json").stdout)

    assert [(each["c95"], each["curve"]) for each in printed["strategies"].values()] == [
        (None, [])
    ] * 4


def test_an_unknown_strategy_is_refused_with_the_choices(folder, tmp_path):
    with pytest.raises(UsageError, match="random-images"):
        simulate(folder, tmp_path, "--strategy", "random")
