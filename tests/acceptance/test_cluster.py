"""The chart on a real cluster with the KubeRay operator, through an operator's bad week.

docs/operations.md says how to run it. The tests of one class share an installation, and each
leaves it with a round's tasks waiting for approval.
"""

import json
import os
import re
from pathlib import Path

import pytest

from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.records import NO_LABEL
from tests.support import chart
from tests.support.browser import browser, new_page, page  # noqa: F401
from tests.support.cluster import PAGE_HOST, REGIONS, Release
from tests.support.prometheus import alert_rules, panel_queries
from tests.support.questions import Person

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]
IN_JOBS = REGIONS | {"trainer": {"light_fits": "ray-train"}}
# As the operations guide restarts every pod. The quantity is one that KubeRay would rewrite.
RESTART = {"podAnnotations": {"rotated": "1"}, "scorer": {"resources": {"requests": {"cpu": 0.2}}}}


def given(variable):
    return Path(os.environ.get(variable) or pytest.skip(f"{variable} is not set")).resolve()


@pytest.fixture(scope="class")
def release(shared, tmp_path_factory):
    folder, values = tmp_path_factory.mktemp("release"), given("CEREALS_TEST_VALUES")
    with Release(folder, shared / "data/dubai", chart.CHART, values, IN_JOBS) as release:
        print(f"\n{release.seconds_to_first_task:.0f} s from `helm install` to the first task")
        yield release


def scorer_cluster(release):
    """The name of the scorer's Ray cluster, once it is the only one."""

    def only():
        [service] = release.ray_objects("rayservices")
        active = service.get("status", {}).get("activeServiceStatus", {}).get("rayClusterName")
        heads = {pod.metadata.labels["ray.io/cluster"] for pod in release.pods("scorer", "head")}
        return heads == {active} and active

    return release.wait_for(only)


def log_of(release, component):
    return release.kubectl("logs", f"deploy/cereals-{component}").decode()


def failed_jobs(release):
    """What the coordinator has logged about jobs that it counts as crashes."""
    return re.findall(
        r"RayJob \S+ failed \(AppFailed\): Job entry.*", log_of(release, "coordinator")
    )


class TestCampaign:
    def test_helm_test_passes(self, release):
        assert "Succeeded" in release.helm("test", "cereals", "--logs")

    def test_round_trains_in_a_job_and_the_scorer_returns_to_zero(self, release):
        series = set()

        def scrape(component, role=None):
            for pod in release.pods(component, role):
                path = f"/api/v1/namespaces/{release.namespace}/pods/{pod.metadata.name}:9464"
                text = release.kubectl("get", "--raw", f"{path}/proxy/metrics").decode()
                series.update(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
                series.update(re.findall(r"^\w+", text, re.MULTILINE))
            return series

        with release.next_round():
            pass  # validation tasks lie anywhere in the first round's queue, and are now back
        with release.next_round():
            release.running_job()
            release.wait_for(
                lambda: "cereals_trainer_progress_ratio" in scrape("trainer", "worker")
            )
        assert json.loads(release.cereals("status", "--json"))["miou"] > 0
        assert release.ray_objects("rayjobs") == []
        scrape("scorer", "worker")
        for component in ("gateway", "selector", "console", "coordinator"):
            scrape(component)
            for line in log_of(release, component).splitlines():
                assert {"time", "level", "message"} <= json.loads(line).keys()
                assert not any(secret in line for secret in release.secret.values())
        monitoring = chart.render({"monitoring": {"enabled": True}})
        queries = panel_queries(monitoring) + [rule["expr"] for rule in alert_rules(monitoring)]
        assert set(re.findall(r"(cereals_\w+)\{", " ".join(queries))) - series == set()
        release.wait_for(lambda: not release.pods("scorer", "worker") + release.pods("trainer"))

    def test_lost_workers_coordinator_and_gateway_are_replaced(self, release):
        with release.next_round() as number:
            job = release.running_job()
            release.delete("coordinator")
            release.delete("gateway")
            release.delete("trainer", "worker")
            release.ready("coordinator")
            assert release.running_job() == job
            release.wait_for_step(number, "score")
            release.delete("scorer", "worker")
        assert failed_jobs(release) == []

    def test_lost_heads_are_replaced(self, release):
        with release.next_round() as number:
            release.running_job()
            release.delete("trainer", "head")
            release.wait_for_step(number, "score")
            release.ready("scorer", "worker")
            release.delete("scorer", "head")
        assert failed_jobs(release) == []

    def test_restored_backup_finishes_its_round_with_maps_and_models_gone(self, release):
        def in_postgresql(*command, stdin=b""):
            line = (*command, "--username=cereals")
            return release.kubectl("exec", "-i", "cereals-postgresql-0", "--", *line, stdin=stdin)

        release.kubectl("scale", "deploy/cereals-selector", "--replicas=0")  # to hold the round
        with release.next_round() as number:
            release.wait_for_step(number, "select")
            release.stop_vendor()
            dump = in_postgresql("pg_dump", "--format=custom", "cereals")
            everything = ("-l", "cereals-installation=cereals")
            release.kubectl("scale", "deploy", *everything, "--replicas=0")
            release.kubectl("delete", "rayjobs", *everything)
            release.kubectl(
                "wait",
                "--for=delete",
                "pod",
                "-l",
                "app.kubernetes.io/name=cereals,pod-template-hash",
                "--timeout=5m",
            )
            in_postgresql("dropdb", "--force", "cereals")
            store = release.bucket("cereals")
            lost = [entry.key for entry in store.list("") if not entry.key.startswith("images/")]
            assert {"maps", "models"} <= {key.split("/")[0] for key in lost}
            for key in lost:
                store.delete(key)

            in_postgresql("createdb", "cereals")
            in_postgresql("pg_restore", "--no-owner", "--dbname=cereals", stdin=dump)
            release.deploy("upgrade", "--force-conflicts")
            release.start_vendor()
        release.cereals("doctor")

    @pytest.mark.parametrize("version", ["helm", "helm3"])
    def test_upgrade_and_rollback_in_mid_round(self, release, version):
        first = scorer_cluster(release)
        with release.next_round() as number:
            release.running_job()
            [(models,)] = release.sql("SELECT count(*) FROM models")
            # With no selector, the round cannot end before the rollback.
            release.deploy(values=RESTART | {"selector": {"replicas": 0}}, version=version)
            release.wait_for(lambda: scorer_cluster(release) != first)
            second = scorer_cluster(release)
            release.wait_for_step(number, "select")
            release.helm("rollback", "cereals", "--wait", version=version)
        assert release.sql("SELECT count(*) FROM models") == [(models,)]
        release.wait_for(lambda: scorer_cluster(release) != second)

    def test_sweep_runs_as_a_job(self, release):
        pod = release.ready("coordinator")
        release.kubectl("cp", release.root / "train/masks", f"{pod}:/tmp/masks")
        release.cereals("import", "/tmp/masks")
        options = "--region-size 32 --fusion value-per-click --seeds 2 --max-clicks 0.03 --json"
        outcome = json.loads(release.cereals("sweep", *options.split()))
        assert outcome["trials"][0]["scores"][-1] > 0
        assert release.ray_objects("rayjobs") == []


class TestMistakes:
    def test_dead_autoscaler_starts_again(self, release):
        release.wait_for(lambda: not release.pods("scorer", "worker"))
        kill = "import psutil; [child.kill() for child in psutil.Process(1).children()]"
        head = release.ready("scorer", "head")
        release.kubectl("exec", head, "-c", "autoscaler", "--", "python", "-c", kill)
        release.cereals("doctor")

    def test_refused_head_comes_back_as_the_guide_says(self, release):
        release.deploy(
            "upgrade", "--wait=false", values={"ray": {"head": {"priorityClassName": "no"}}}
        )
        release.kubectl("delete", "rayclusters", "--all")
        release.wait_for(lambda: b"PriorityClass" in release.kubectl("describe", "rayclusters"))
        release.deploy("upgrade", "--wait=false")
        release.kubectl("delete", "rayclusters", "--all")
        release.ready("scorer", "head")

    def test_new_toleration_reaches_the_scorer(self, release):
        first, toleration = scorer_cluster(release), {"key": "pool", "operator": "Exists"}
        release.deploy(values={"scorer": {"tolerations": [toleration]}})
        release.wait_for(lambda: scorer_cluster(release) != first)
        [cluster] = release.ray_objects("rayclusters")
        assert toleration in chart.ray_pods(cluster["spec"])["worker"]["spec"]["tolerations"]

    def test_workers_that_cannot_use_their_gpus_fail_with_the_cause(self, release):
        """The node is told that it has GPUs, of a kind for which nothing mounts a device."""
        node, kind = release.node.metadata.name, "cereals.test/gpu"
        release.api.patch_node_status(node, {"status": {"capacity": {kind: "2"}}})
        undo = {"status": {"capacity": {kind: None}}}
        release.stack.callback(release.api.patch_node_status, node, undo)
        first, gpu = scorer_cluster(release), {"gpus": 1}
        release.deploy(values={"ray": {"gpuResource": kind}, "scorer": gpu, "trainer": gpu})
        release.wait_for(lambda: scorer_cluster(release) != first)
        release.cereals("approve")
        with pytest.raises(AssertionError, match=r"was given a GPU, but torch \S+ cannot use it"):
            release.helm("test", "cereals", "--logs")
        release.wait_for(lambda: "was given a GPU" in log_of(release, "coordinator"))


def test_answers_through_a_vendors_link_train_a_model_without_a_job(shared, tmp_path, page):  # noqa: F811
    values = given("CEREALS_TEST_VALUES")
    settings = {"selection": {"strategy": "questions"}}
    with Release(tmp_path, shared / "data/dubai", chart.CHART, values, settings) as release:
        print(f"\n{release.seconds_to_first_task:.0f} s from `helm install` to the first question")
        link = json.loads(release.cereals("vendor", "add", "crowd", "--json"))["link"]
        origin, token = link.split("/#")
        assert origin == f"https://{PAGE_HOST}"
        port = release.forward("cereals-labeller", 8090)  # in place of an ingress controller
        Person(page, f"http://127.0.0.1:{port}/#{token}")
        images = {image.sha256: image for image in release.dataset.train}

        def answered_a_round():
            page.keyboard.press("x")  # on a slow machine, the page may have paused
            while shown := page.locator("#stage").get_attribute("data-point"):
                sha256, y, x = shown.split()
                pixel = Region(int(y), int(x), int(y) + 1, int(x) + 1)
                truth = rasterise(release.dataset.answer(images[sha256], pixel), pixel).item()
                page.keyboard.press(" " if truth == NO_LABEL else str(truth + 1))
            return release.sql("SELECT 1 FROM rounds WHERE number = 2")

        release.wait_for(answered_a_round)
        release.wait_for_step(2, "published")
        assert release.sql("SELECT 1 FROM models WHERE key IS NOT NULL")
        assert "RayJob" not in log_of(release, "coordinator")


def test_upgrade_from_the_last_release_in_mid_round_and_back(shared, tmp_path):
    old, values = given("CEREALS_TEST_OLD_CHECKOUT"), given("CEREALS_TEST_OLD_VALUES")
    with Release(tmp_path, shared / "data/dubai", old / "helm/cereals", values, REGIONS) as release:
        schema = release.sql("SELECT version_num FROM alembic_version")
        with release.next_round():
            release.wait_for(lambda: release.ray_objects("rayjobs"))
            release.chart, release.values_file = chart.CHART, given("CEREALS_TEST_VALUES")
            release.deploy()
        assert "Succeeded" in release.helm("test", "cereals", "--logs")
        print(f"\nschema {schema} to {release.sql('SELECT version_num FROM alembic_version')}")
        with release.next_round() as number:
            release.wait_for_step(number, "score")  # since 0.1.0's jobs may never start
            release.helm("rollback", "cereals", "--wait")
