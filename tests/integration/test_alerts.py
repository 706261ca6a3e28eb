"""Each alert fires on its outcome, and none on a healthy campaign, by `promtool test rules`."""

import subprocess

import pytest
import yaml

from tests.support.chart import render
from tests.support.prometheus import alert_rules
from tests.support.servers import program

JOB = 'job="default/cereals"'
STEP = 'cereals_round_step_age_seconds{step="train"}'
QUEUED = 'cereals_tasks{state="queued"}'
CALLS = 'cereals_grpc_requests_total{component="gateway", code="%s"}'
CONCERN = 'cereals_vendor_concern{vendor="acme", state="suspended"}'
HEALTHY = {
    'up{component="gateway"}': "1x90",
    "cereals_paused{}": "0x90",
    STEP: "0+60x90",
    'cereals_round_step_age_seconds{step="published"}': "90000x90",
    QUEUED: "0x40 9x50",
    "cereals_budget_used_ratio{}": "0.85x90",
    CALLS % "OK": "0+100x90",
    CALLS % "INVALID_ARGUMENT": "0+5x90",
    CALLS % "UNAUTHENTICATED": "0+900x90",  # strangers on the internet
    'cereals_model_miou{model="best"}': "0.70x90",
    'cereals_model_miou{model="latest"}': "0.68x90",
}


@pytest.fixture(scope="module")
def rules():
    return alert_rules(render({"monitoring": {"enabled": True}}))


@pytest.mark.parametrize(
    ("changes", "firing"),
    [
        ({}, []),
        ({STEP: "9000+60x90"}, ["CerealsRoundStuck"]),
        ({QUEUED: "0x90"}, ["CerealsQueueEmpty"]),
        ({STEP: "9000+60x90", QUEUED: "0x90", "cereals_paused{}": "1x90"}, []),
        ({"cereals_budget_used_ratio{}": "0.95x90"}, ["CerealsBudgetNearlySpent"]),
        ({CALLS % "UNAVAILABLE": "0+20x90"}, ["CerealsVendorErrors"]),
        ({'cereals_model_miou{model="latest"}': "0.6x90"}, ["CerealsMiouFalling"]),
        ({CONCERN: "1x90"}, ["CerealsVendorFailsChecks"]),
        ({'up{component="gateway"}': "1x60 0x30"}, ["CerealsDown"]),
        ({"cereals_paused{}": "0x60"}, ["CerealsDown"]),
    ],
)
def test_only_the_right_alert_fires(rules, changes, firing, tmp_path):
    series = [
        {"series": name.replace("{", "{" + JOB + ",").replace(",}", "}"), "values": values}
        for name, values in (HEALTHY | changes).items()
    ]
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "90m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]}))
    (tmp_path / "test.yml").write_text(
        yaml.safe_dump({"rule_files": ["rules.yml"], "tests": [test]})
    )
    command = [program("promtool"), "test", "rules", tmp_path / "test.yml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_runbook(rules):
    assert all(rule["annotations"]["runbook"] for rule in rules)
