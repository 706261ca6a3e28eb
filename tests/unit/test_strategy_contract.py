"""What every strategy promises. That none reads ground truth is in `test_simulation.py`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

from cereals_common.errors import UsageError
from cereals_common.settings import load_settings
from cereals_common.settings.selection import StrategyName
from cereals_common.strategies import STRATEGIES, Strategy, find_strategy
from cereals_common.strategies.contract import CHECKS, check_strategy

HERE = "tests.unit.test_strategy_contract"
REPEATING = Strategy(measure="entropy", rerank=lambda shortlist: 999 * shortlist.candidates[:1])
MISSHAPEN = replace(REPEATING, measure=lambda probabilities, prior: probabilities)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("name", STRATEGIES)
def test_built_in_strategies_keep_the_contract(name, check):
    check(name)


def test_the_settings_know_every_built_in_strategy():
    assert set(get_args(StrategyName)) == set(STRATEGIES)


def test_the_strategy_in_the_docs_keeps_the_contract(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/strategies.md").read_text(encoding="utf-8")
    module, test = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "my_package.py").write_text(module)
    monkeypatch.syspath_prepend(tmp_path)

    exec(test, {})

    assert sum(map(bool, module.splitlines())) <= 10


def test_the_contract_catches_a_strategy_that_buys_a_region_twice():
    with pytest.raises(AssertionError, match=r"never ran out|overlap"):
        check_strategy(f"{HERE}:REPEATING")


def test_a_measure_of_the_wrong_shape_is_named():
    with pytest.raises(UsageError, match="a measure must give a tensor of shape"):
        check_strategy(f"{HERE}:MISSHAPEN")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("nowhere:mine", "PYTHONPATH"), (f"{HERE}:HERE", "not a str"), ("random", "random-images")],
)
def test_a_name_that_is_no_strategy_is_refused_with_the_cause(name, cause):
    with pytest.raises(UsageError, match=cause):
        find_strategy(name)


@pytest.mark.parametrize(
    ("selection", "idle"),
    [
        ("{strategy: random-images, region_size: 64, fusion: g1}", {"region_size", "fusion"}),
        ("{strategy: cereals, alpha: 0.7, seed_images: 3}", {"alpha"}),
        ("{fusion: g3, alpha: 0.7, region_size: 64}", set()),
    ],
)
def test_settings_that_the_strategy_does_not_read_say_so(tmp_path, caplog, selection, idle):
    (tmp_path / "cereals.yaml").write_text(f"selection: {selection}")

    load_settings(tmp_path)

    assert set(re.findall(r"selection\.(\w+) does nothing", caplog.text)) == idle
