"""What the chart renders, and what it refuses to."""

import re
import subprocess
import sys
from collections import Counter

import pytest
import yaml
from kubernetes.utils import parse_quantity

from cereals_common.settings import load_settings
from cereals_common.storage.release import VERSION
from tests.support.chart import (
    CHART,
    PRODUCTION,
    TRIAL,
    config_file,
    find,
    helm,
    pod_templates,
    render,
)
from tests.support.servers import ROOT

both_helms = pytest.mark.parametrize("version", ["helm3", "helm"])


@pytest.fixture(scope="module")
def production():
    return render(base=PRODUCTION)


def settings_of(manifests, folder):
    (folder / "cereals.yaml").write_text(yaml.safe_dump(config_file(manifests, "cereals.yaml")))
    return load_settings(folder)


def test_schema_is_current():
    subprocess.run(
        [sys.executable, ROOT / "scripts/generate_values_schema.py", "--check"], check=True
    )


def test_versions_match_the_package():
    from importlib.metadata import version

    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == VERSION
    ray = yaml.safe_load((CHART / "values.yaml").read_text())["ray"]["version"]
    assert ray.split(".")[:2] == version("ray").split(".")[:2]


@both_helms
@pytest.mark.parametrize("base", [TRIAL, PRODUCTION], ids=["trial", "production"])
def test_renders_the_same_bytes_twice(version, base):
    assert helm("lint", "--strict", CHART, "-f", base, version=version).returncode == 0
    first, second = (helm("template", CHART, "-f", base, version=version).stdout for _ in range(2))
    assert "kind: RayService" in first
    assert "kind: Secret" not in first
    assert first == second


def test_templates_need_nothing_that_argo_cd_lacks():
    for template in (CHART / "templates").rglob("*.*"):
        assert not re.search(r"\b(lookup|rand[A-Z]\w*|uuidv4|now)\b", template.read_text())


def test_the_only_hook_is_the_test(production):
    annotations = [manifest["metadata"].get("annotations", {}) for manifest in production]
    assert [a["helm.sh/hook"] for a in annotations if "helm.sh/hook" in a] == ["test"]


@both_helms
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gateway": {"replicaz": 3}}, "replicaz"),
        ({"scorer": {"image": {"tagg": "1"}}}, "tagg"),
        ({"trainer": {"resources": {"limit": {}}}}, "limit"),
        ({"settings": {"selection": {"stratgy": "entropy"}}}, "stratgy"),
        ({"settings": {"selection": {"strategy": "entropi"}}}, "value-per-click"),
        ({"settings": {"budget": {"total": 5000}}}, "total"),
        ({"settings": {"store": {"secret_key": "in the open"}}}, "store"),
        ({"settings": {"classes": []}}, "settings.classes is empty"),
        ({"postgresql": {"host": "db"}}, "either postgresql.host"),
        ({"postgresql": {"host": "db:5432", "bundled": {"enabled": False}}}, "only a host name"),
        ({"image": {"repository": ""}}, "image.repository is empty"),
        ({"scorer": {"image": {"repository": "host:5000/cereals:1"}}}, "as image.tag"),
        ({"s3": {"bundled": {"enabled": False}}}, "either s3.endpoint"),
        ({"s3": {"caKey": "ca.pem"}}, "caConfigMap"),
        ({"sourceSecrets": {"frames": {"existingSecret": "s"}}}, "sourceSecrets.frames"),
        ({"gateway": {"service": {"type": "LoadBalancer"}}}, "plain text"),
    ],
)
def test_wrong_value_is_refused_by_name(version, values, message):
    result = helm("template", CHART, "-f", TRIAL, values=values, version=version)
    assert result.returncode != 0
    assert message in result.stderr


@both_helms
def test_settings_reach_the_product_unchanged(version, tmp_path):
    text = 'Say "no" to {{ .Values }}: ça\n$(HOME) # twice'
    given = {
        "classes": ["no", "1", "a: b"],
        "tasks": {"instructions": text},
        "model": {"detail_encoder": None, "pretrained": False},
        "images": {"max_pixels": 250_000_000},
        "scorer": {"shard_size": 7},
        "selection": {"strategy": "my_package.rules:margin"},
        "price": {"currency": "USD", "per_click": 0.01},
        "budget": {"total": "300 USD"},
    }
    settings = settings_of(render({"settings": given}, version=version), tmp_path)
    assert settings.classes == ("no", "1", "a: b")
    assert settings.tasks.instructions == text
    assert (settings.budget.total.amount, settings.budget.total.currency) == (300, "USD")
    assert (settings.model.detail_encoder, settings.model.pretrained) == (None, False)
    assert settings.images.max_pixels == 250_000_000
    assert (settings.scorer.shard_size, settings.scorer.min_replicas) == (7, 0)


def test_production_values_are_valid_settings(production, tmp_path):
    settings = settings_of(production, tmp_path)
    assert "sslmode=verify-full" in settings.ledger.url.get_secret_value()
    assert settings.store.workload_identity
    assert (settings.trainer.workers, settings.trainer.gpu) == (2, True)


def test_awkward_release_names_give_valid_and_distinct_names():
    names = Counter()
    for release in ("a" * 52 + "1", "a" * 52 + "2", "a" * 28, "1.x", "1-x", "r1-x"):
        manifests = render({"monitoring": {"enabled": True}}, release=release)
        names.update((m["kind"], m["metadata"]["name"]) for m in manifests)
    assert set(names.values()) == {1}
    assert all(re.fullmatch("[a-z][a-z0-9-]{0,45}[a-z0-9]", name) for _, name in names)


def test_changed_settings_restart_every_pod_that_reads_them():
    before, after = pod_templates(render()), pod_templates(render({"settings": {"seed": 1}}))
    assert {name for name in before if before[name] == after[name]} == {
        "postgresql",
        "minio",
        "test",
    }


@pytest.mark.parametrize("part", ["trainer", "scorer"])
def test_more_memory_for_ray_restarts_the_coordinator_that_may_have_given_up(part):
    more = {part: {"resources": {"limits": {"memory": "64Gi"}}}}
    before, after = pod_templates(render()), pod_templates(render(more))
    changed = {name for name in before if before[name] != after[name]}
    assert changed == {"coordinator", f"{part}-worker"}


def test_upgrade_needs_no_spare_gpu(production):
    holding = {name for name, pod in pod_templates(production).items() if "gpu': '1'" in str(pod)}
    assert holding == {"scorer-worker", "trainer-worker"}
    scorer = find(production, "RayService", "scorer")["spec"]["rayClusterConfig"]
    [group] = scorer["workerGroupSpecs"]
    assert (group["replicas"], group["minReplicas"], group["maxReplicas"]) == (0, 0, 8)
    assert config_file(production, "cereals.yaml")["scorer"]["min_replicas"] == 0


def test_jobs_carry_nothing_that_argo_cd_tracks(production):
    job = yaml.safe_dump(config_file(production, "rayjob.yaml"))
    assert "app.kubernetes.io/instance" not in job
    assert "argocd.argoproj.io" not in job


def test_gateway_gets_no_secret_but_the_ledger_and_the_store(production):
    def secrets(name):
        [container] = pod_templates(production)[name]["spec"]["containers"]
        return {variable["name"] for variable in container["env"] if "valueFrom" in variable}

    assert secrets("gateway") == {"CEREALS_LEDGER__PASSWORD"}
    assert "CEREALS_SOURCES__PARTNER__SECRET_KEY" in secrets("coordinator")


@pytest.mark.parametrize("trainer", [{}, {"light_fits": "ray-train"}])
def test_scorer_has_the_ledgers_password_only_if_it_trains(trainer):
    pods = pod_templates(render({"settings": {"trainer": trainer}}))
    names = {variable["name"] for variable in pods["scorer-worker"]["spec"]["containers"][0]["env"]}
    assert ("CEREALS_LEDGER__PASSWORD" in names) == (not trainer)


def test_own_image_is_not_overruled_by_the_shared_digest():
    pods = pod_templates(
        render({"image": {"digest": "sha256:1"}, "scorer": {"image": {"tag": "b"}}})
    )
    assert pods["gateway"]["spec"]["containers"][0]["image"] == f"cereals:{VERSION}@sha256:1"
    assert {each["image"] for each in pods["scorer-worker"]["spec"]["containers"]} == {"cereals:b"}


def test_only_pods_with_a_gpu_pull_cuda(production):
    pulling = {name for name, pod in pod_templates(production).items() if "-cuda" in str(pod)}
    assert pulling == {"scorer-worker", "trainer-worker"}


def test_workers_ask_for_the_disk_that_their_cache_may_fill():
    pods = pod_templates(render({"settings": {"training": {"cache_gb": 30.5}}}, base=PRODUCTION))
    trainer, scorer = (
        pods[name]["spec"]["containers"][0]["resources"]["requests"]
        for name in ("trainer-worker", "scorer-worker")
    )
    assert trainer["ephemeral-storage"] == scorer["ephemeral-storage"] == "33G"


def test_a_fraction_of_a_core_reaches_kuberay_as_text():
    pods = pod_templates(render({"scorer": {"resources": {"requests": {"cpu": 0.5}}}}))
    assert pods["scorer-worker"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "0.5"


def test_trial_fits_two_cores_and_16_gib_during_an_upgrade_with_a_retrain():
    manifests = render({"labeller": {"enabled": True}})
    pods = pod_templates(manifests)
    scorer = find(manifests, "RayService", "scorer")["spec"]["rayClusterConfig"]
    pods["scorer-head"]["spec"]["containers"].append(scorer["autoscalerOptions"])
    twice = [pods[name] for name in ("scorer-head", "gateway", "labeller", "selector", "console")]
    asked = [
        container["resources"]["requests"]
        for pod in [*pods.values(), *twice]
        for container in pod["spec"]["containers"]
    ]
    assert sum(parse_quantity(each["cpu"]) for each in asked) <= 1.6
    assert sum(parse_quantity(each["memory"]) for each in asked) <= 15 * 2**30


def test_question_page_is_exposed_without_the_console_or_its_secrets(tmp_path):
    exposed = {"ingress": {"host": "ask.example.com"}, "route": {"parentRefs": [{"name": "edge"}]}}
    manifests = render({"labeller": {"enabled": True, **exposed}}, base=PRODUCTION)
    assert settings_of(manifests, tmp_path).labeller.url == "https://ask.example.com"
    for kind in ("Ingress", "HTTPRoute"):
        assert re.findall(r"cereals-\w+", str(find(manifests, kind, "labeller")["spec"])) == [
            "cereals-labeller"
        ]
    [container] = pod_templates(manifests)["labeller"]["spec"]["containers"]
    assert [v["name"] for v in container["env"] if "valueFrom" in v] == ["CEREALS_LEDGER__PASSWORD"]


def test_ipv6_leaves_no_ipv4_listener():
    manifests = render({"listenAddress": "::", "labeller": {"enabled": True}})
    assert "0.0.0.0" not in str([each for each in manifests if each["kind"] != "NetworkPolicy"])


def test_no_network_rule_is_open_to_everyone():
    manifests = render({"networkPolicy": {"gatewayFrom": [], "metricsFrom": [], "kuberayFrom": []}})
    rules = [
        rule
        for manifest in manifests
        if manifest["kind"] == "NetworkPolicy"
        for rule in manifest["spec"].get("ingress", [])
    ]
    assert len(rules) == 8
    for rule in rules:
        owners = {
            peer["podSelector"]["matchLabels"]["cereals-installation"] for peer in rule["from"]
        }
        assert owners == {"cereals"}


def test_route_leads_to_the_gateway():
    manifests = render({"gateway": {"route": {"parentRefs": [{"name": "edge"}]}}})
    service = find(manifests, "Service", "gateway")
    [rule] = find(manifests, "GRPCRoute", "gateway")["spec"]["rules"]
    [port] = service["spec"]["ports"]
    assert rule["backendRefs"] == [{"name": service["metadata"]["name"], "port": port["port"]}]
