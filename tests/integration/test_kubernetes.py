"""The chart and the launcher on a real API server. The tests speak for KubeRay's operator."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from cereals.launcher import run_job
from cereals_common.errors import CerealsError, CrashError, UnavailableError, UsageError
from cereals_common.settings.deployment import KubernetesSettings
from tests.support import chart
from tests.support.kubernetes import ControlPlane, Namespace
from tests.support.servers import wait_for

COMMAND = ["python", "-m", "cereals.trainer", "1"]


@pytest.fixture(scope="module")
def plane(shared):
    with ControlPlane() as plane:
        bare = ("install", "cereals", chart.CHART, "-f", chart.TRIAL)
        plane.without_kuberay = [
            chart.helm(*bare, version=version, env=plane.env) for version in ("helm3", "helm")
        ]
        plane.install_kuberay_crds(shared)
        yield plane


def test_missing_kuberay_is_named(plane):
    for result in plane.without_kuberay:
        assert result.returncode != 0
        assert "install the KubeRay operator" in result.stderr


@pytest.mark.parametrize("version", ["helm3", "helm"])
def test_install_upgrade_rollback_uninstall(plane, version):
    namespace, release = Namespace(plane), "r" * 53
    notes = namespace.deploy(release=release, version=version)
    assert "cereals vendor add" in notes
    # Helm succeeds even when Pod Security refuses every pod.
    expected = {"gateway", "selector", "console", "coordinator", "postgresql", "minio"}
    wait_for(lambda: {chart.component_of(pod) for pod in namespace.get("pods")} == expected)

    def live_seed():
        [config] = namespace.get("configmaps")
        return yaml.safe_load(config["data"]["cereals.yaml"]).get("seed")

    namespace.deploy({"settings": {"seed": 7}, "scorer": {"gpus": 1}}, release, version)
    assert live_seed() == 7
    namespace.helm("rollback", release, version=version)
    assert live_seed() is None

    # As the operations guide does around a restore.
    namespace.kubectl("scale", "deploy", "-l", "cereals-installation", "--replicas=0")
    force = ["--force-conflicts"] if version == "helm" else []
    namespace.helm("upgrade", release, chart.CHART, "-f", chart.TRIAL, *force, version=version)
    assert [each["spec"]["replicas"] for each in namespace.get("deployments")] == [1, 1, 1, 1]

    namespace.helm("uninstall", release, version=version)
    assert namespace.get("deployments") == []
    [left_for_the_operator] = namespace.get("rayservices")
    assert left_for_the_operator["metadata"]["deletionTimestamp"]
    assert len(namespace.get("persistentvolumeclaims")) == 2


@pytest.mark.parametrize("version", ["helm3", "helm"])
def test_install_with_wait_ends_once_the_pods_are_ready(plane, version):
    namespace = Namespace(plane)
    arguments = ("install", "cereals", chart.CHART, "-f", chart.TRIAL, "--wait", "--timeout=2m")
    with ThreadPoolExecutor() as pool:
        install = pool.submit(namespace.helm, *arguments, version=version)
        wait_for(lambda: install.done() or len(namespace.get("pods")) == 6)
        assert not install.done()
        for pod in namespace.get("pods"):
            ready = [{"type": "Ready", "status": "True"}]
            namespace.set_status("pod", pod["metadata"]["name"], phase="Running", conditions=ready)
        assert "STATUS: deployed" in install.result()


@pytest.mark.parametrize("base", [chart.TRIAL, chart.PRODUCTION], ids=["trial", "production"])
def test_every_object_is_valid_and_every_pod_is_restricted(plane, base):
    namespace = Namespace(plane)
    values = {
        "monitoring": {"enabled": False},
        "gateway": {"tls": {"existingSecret": "tls"}, "route": {"parentRefs": []}},
        "labeller": {"enabled": True, "ingress": {"host": "ask.example.com"}},
        "volumes": [{"name": "p", "mountPath": "/p", "persistentVolumeClaim": {"claimName": "p"}}],
    }
    namespace.helm("install", "cereals", chart.CHART, "-f", base, values=values)
    manifests = namespace.manifests()
    everything = {"apiVersion": "v1", "kind": "List", "items": manifests}
    strictly = ("--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict")
    namespace.kubectl("apply", "-f", "-", *strictly, manifest=everything)

    pods = chart.pod_templates(manifests)
    scorer = chart.find(manifests, "RayService", "scorer")["spec"]["rayClusterConfig"]
    options = scorer["autoscalerOptions"]
    autoscaler = {key: options[key] for key in ("securityContext", "volumeMounts")}
    pods["scorer-head"]["spec"]["containers"].append({"name": "a", "image": "a", **autoscaler})
    for name in pods.keys() - {"postgresql", "minio"}:  # whose real pods another test sees
        namespace.create("Pod", {"name": name}, "--dry-run=server", spec=pods[name]["spec"])

    del pods["submitter"]["spec"]["containers"][0]["securityContext"]
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        namespace.create("Pod", {"name": "lax"}, "--dry-run=server", spec=pods["submitter"]["spec"])


class Launcher:
    """Runs `run_job` in threads, with the chart's template and its service account alone."""

    def __init__(self, namespace, folder, pool):
        self.namespace, self.template, self.pool = namespace, folder / "rayjob.yaml", pool
        [config] = namespace.get("configmaps")
        self.template.write_text(config["data"]["rayjob.yaml"])

    def start(self, command=COMMAND, name="train-1", timeout=120):
        settings = KubernetesSettings(
            job_template=self.template, poll_seconds=0.05, start_timeout_seconds=timeout
        )
        return self.pool.submit(run_job, settings, name, command)

    def job(self):
        [job] = wait_for(lambda: self.namespace.get("rayjobs"))
        return job

    def report(self, state, **status):
        name = self.job()["metadata"]["name"]
        self.namespace.set_status("rayjob", name, jobDeploymentStatus=state, **status)

    def leave_behind(self, state, **status):
        """The job of a coordinator that died while it was in `state`."""
        first = self.start()
        job = self.job()
        self.report("Complete", jobStatus="SUCCEEDED")
        first.result()
        metadata = {key: job["metadata"][key] for key in ("name", "labels", "annotations")}
        self.namespace.kubectl("create", "-f", "-", manifest=job | {"metadata": metadata})
        self.report(state, **status)
        return self.job()["metadata"]["uid"]


@pytest.fixture(scope="module")
def installed(plane):
    namespace = Namespace(plane)
    namespace.deploy()
    return namespace


@pytest.fixture
def launcher(installed, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(installed.kubeconfig("cereals-coordinator")))
    with ThreadPoolExecutor() as pool:
        yield Launcher(installed, tmp_path, pool)
    assert installed.get("rayjobs") == []


def test_job_runs_its_command_and_is_deleted(launcher):
    running = launcher.start(["cereals", "sweep", "a b; $(HOME)'"], name="Sweep of ü/" + "x" * 80)
    job = launcher.job()
    launcher.report("Complete", jobStatus="SUCCEEDED")
    running.result()
    assert len(job["metadata"]["name"]) == 47
    as_kubernetes_expands = job["spec"]["entrypoint"].replace("$$", "$")
    assert shlex.split(as_kubernetes_expands) == ["cereals", "sweep", "a b; $(HOME)'"]


@pytest.mark.parametrize(
    ("state", "status", "message"),
    [
        ("Failed", {"jobStatus": "FAILED", "message": "out of memory"}, "failed.*out of memory"),
        ("Failed", {"jobStatus": "FAILED", "message": f"cause{'.' * 9000}end"}, "cause.{,2000}end"),
        ("ValidationFailed", {"reason": "ValidationFailed", "message": "bad spec"}, "bad spec"),
        ("Failed", {"reason": "DeadlineExceeded"}, "trainer.deadlineSeconds"),
        ("Complete", {"jobStatus": "STOPPED"}, "stopped"),
    ],
)
def test_failed_job_is_reported(launcher, state, status, message):
    running = launcher.start()
    launcher.report(state, **status)
    with pytest.raises(CrashError, match=message):
        running.result()


@pytest.mark.parametrize(
    "status",
    [
        {"reason": "PreRunningDeadlineExceeded"},
        {"jobStatus": "FAILED", "message": "Job entrypoint command failed with exit code 75, last"},
        {"reason": "AppFailed", "jobStatus": "RUNNING"},
        {"reason": "SubmissionFailed"},
    ],
    ids=["no node", "no ledger", "head lost", "submitter lost"],
)
def test_job_that_lacked_a_dependency_is_worth_repeating(launcher, status):
    running = launcher.start()
    launcher.report("Failed", **status)
    with pytest.raises(UnavailableError):
        running.result()


def test_job_that_no_operator_takes_is_given_up(launcher):
    with pytest.raises(CerealsError, match="is the operator watching"):
        launcher.start(timeout=0.1).result()


@pytest.mark.parametrize(("role", "state"), [("worker", "Initializing"), ("submitter", "Running")])
def test_unschedulable_job_quotes_the_scheduler(launcher, role, state):
    launcher.leave_behind(state, rayClusterName="ray")
    spec = launcher.job()["spec"]
    pods = chart.ray_pods(spec["rayClusterSpec"]) | {"submitter": spec["submitterPodTemplate"]}
    launcher.namespace.create(
        "Pod", pods[role]["metadata"] | {"name": role}, spec=pods[role]["spec"]
    )
    why = {"reason": "Unschedulable", "message": f"no room for the {role}"}
    conditions = [{"type": "PodScheduled", "status": "False", **why}]
    launcher.namespace.set_status("pod", role, conditions=conditions)
    with pytest.raises(UnavailableError, match=f"did not start.*: no room for the {role}"):
        launcher.start(timeout=0.1).result()


def test_running_job_is_adopted_even_after_an_upgrade(launcher, caplog):
    uid = launcher.leave_behind("Running", jobStatus="RUNNING")
    launcher.template.write_text(launcher.template.read_text().replace("cereals:", "newer:"))
    with caplog.at_level("INFO", "cereals"):
        running = launcher.start(timeout=0.1)
        wait_for(lambda: "is running" in caplog.text)
    assert launcher.job()["metadata"]["uid"] == uid
    launcher.report("Complete", jobStatus="SUCCEEDED")
    running.result()


def test_waiting_job_is_remade_from_an_upgraded_template(launcher):
    launcher.leave_behind("Initializing")
    launcher.template.write_text(launcher.template.read_text().replace("cereals:", "newer:"))
    running = launcher.start()
    wait_for(lambda: "newer:" in str(launcher.job()["spec"]))
    launcher.report("Complete", jobStatus="SUCCEEDED")
    running.result()


def test_job_that_ended_unattended_is_deleted_by_the_next(launcher):
    uid = launcher.leave_behind("Running")
    launcher.report("Complete", endTime="2020-01-01T00:00:00Z")
    running = launcher.start(name="train-2")
    wait_for(lambda: launcher.job()["metadata"]["uid"] != uid)
    launcher.report("Complete", jobStatus="SUCCEEDED")
    running.result()


def test_other_pods_cannot_launch(launcher, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(launcher.namespace.kubeconfig("cereals-app")))
    with pytest.raises(CerealsError, match="forbidden"):
        launcher.start().result()


def test_missing_credentials_are_explained(launcher, monkeypatch):
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(UsageError, match="coordinator's pod"):
        launcher.start().result()
