"""Runs a command on a Ray cluster of its own, as a KubeRay RayJob."""

import hashlib
import logging
import os
import re
import shlex
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import urllib3
import yaml
from kubernetes import client, config
from kubernetes.client.exceptions import ApiException

from cereals_common.errors import CerealsError, CrashError, UnavailableError, UsageError
from cereals_common.settings.deployment import KubernetesSettings

log = logging.getLogger(__name__)

KubernetesObject = dict[str, Any]

_LONGEST_NAME = 47  # checked by KubeRay, not by the API server
_TEMPLATE_HASH = "cereals-template"
_ENDED = ("Complete", "Failed", "ValidationFailed")
_LASTING_REASONS = ("DeadlineExceeded", "ValidationFailed")
# A RayJob gives the exit code only in its message.
_TEMPFAIL = f"Job entrypoint command failed with exit code {os.EX_TEMPFAIL}"
_TIMEOUT_SECONDS = 30
_ABANDONED_SECONDS = 3600


def run_job(settings: KubernetesSettings, name: str, command: list[str]) -> None:
    """Run `command` as a RayJob, wait for it, delete the job, and raise if it failed.

    The job outlives its caller: a later call with the same name and command adopts it.
    """
    wanted = _manifest(settings, name, command)
    with _connect() as api:
        metadata = wanted["metadata"]
        selector = ",".join(f"{key}={value}" for key, value in metadata["labels"].items())
        job = _RayJob(api, metadata["namespace"], metadata["name"], selector)
        try:
            _delete_abandoned(job)
            failure = _follow(job, wanted, settings)
            job.delete()
        except ApiException as error:
            raise _explain(error, job) from None
        except urllib3.exceptions.HTTPError as error:
            raise UnavailableError(f"the Kubernetes API does not answer: {error}") from None
    if failure:
        raise failure


def _manifest(settings: KubernetesSettings, name: str, command: list[str]) -> KubernetesObject:
    """The chart's RayJob with `command`, under a name that `name` and `command` determine."""
    if settings.job_template is None or not settings.job_template.is_file():
        raise UsageError(
            f"kubernetes.job_template is {settings.job_template}; expected the chart's rayjob.yaml"
        )
    template = settings.job_template.read_text()
    job: KubernetesObject = yaml.safe_load(template)
    suffix = "-" + _digest(shlex.join([name, *command]))
    readable = re.sub("[^a-z0-9]+", "-", f"{job['metadata']['name']}-{name}".lower())
    job["metadata"]["name"] = readable[: _LONGEST_NAME - len(suffix)] + suffix
    job["metadata"].setdefault("annotations", {})[_TEMPLATE_HASH] = _digest(template)
    # KubeRay pastes this into a container's arguments, where Kubernetes expands `$(NAME)`.
    job["spec"]["entrypoint"] = shlex.join(command).replace("$", "$$")
    # Frees the GPUs of a half-scheduled job even if nobody comes back for it.
    job["spec"]["preRunningDeadlineSeconds"] = int(settings.start_timeout_seconds) + 300
    return job


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _connect() -> client.ApiClient:
    configuration = client.Configuration()
    try:
        if path := os.environ.get("KUBECONFIG"):
            config.load_kube_config(path, client_configuration=configuration)  # type: ignore[no-untyped-call]
        else:
            config.load_incluster_config(configuration)  # type: ignore[no-untyped-call]
    except config.ConfigException as error:
        raise UsageError(
            f"no Kubernetes credentials ({error}); run this in the coordinator's pod, "
            "or set KUBECONFIG"
        ) from None
    configuration.retries = urllib3.Retry(
        total=6,
        backoff_factor=1,
        status_forcelist=(429, 500, 502, 503, 504),
    )
    return client.ApiClient(configuration)


@dataclass(frozen=True)
class _RayJob:
    api: client.ApiClient
    namespace: str
    name: str
    selector: str
    """Matches the installation's jobs, and their pods."""

    def __str__(self) -> str:
        return f"RayJob {self.namespace}/{self.name}"

    def _call(
        self, verb: str, tolerated: HTTPStatus | None, *arguments: object, **options: str
    ) -> Any:
        call = getattr(client.CustomObjectsApi(self.api), f"{verb}_namespaced_custom_object")
        where = ("ray.io", "v1", self.namespace, "rayjobs")
        try:
            return call(*where, *arguments, **options, _request_timeout=_TIMEOUT_SECONDS)
        except ApiException as error:
            if error.status != tolerated:
                raise
            return None

    def read(self) -> KubernetesObject | None:
        found: KubernetesObject | None = self._call("get", HTTPStatus.NOT_FOUND, self.name)
        return found

    def create(self, manifest: KubernetesObject) -> None:
        self._call("create", HTTPStatus.CONFLICT, manifest, field_validation="Strict")

    def delete(self) -> None:
        self._call("delete", HTTPStatus.NOT_FOUND, self.name)

    def siblings(self) -> list[KubernetesObject]:
        return [*self._call("list", None, label_selector=self.selector)["items"]]

    def why_waiting(self, status: KubernetesObject) -> str:
        """What Kubernetes says about the pods that have not started."""
        if "rayClusterName" not in status:
            return "KubeRay has not picked it up; is the operator watching this namespace?"
        pods = client.CoreV1Api(self.api).list_namespaced_pod(
            self.namespace, label_selector=self.selector, _request_timeout=_TIMEOUT_SECONDS
        )
        states = [
            state for pod in pods.to_dict()["items"] for state in _waiting_states(pod["status"])
        ]
        cluster = status.get("rayClusterStatus", {}).get("conditions", [])
        states += [condition for condition in cluster if condition["type"] == "ReplicaFailure"]
        reasons = {f"{state.get('reason')}: {state.get('message') or ''}" for state in states}
        return "; ".join(sorted(reasons)) or "its pods are not ready; see the namespace's events"


def _waiting_states(pod: KubernetesObject) -> list[KubernetesObject]:
    """The conditions and container states that say why a pod has not started."""
    conditions = pod["conditions"] or []
    containers = (pod["init_container_statuses"] or []) + (pod["container_statuses"] or [])
    return [c for c in conditions if (c["type"], c["status"]) == ("PodScheduled", "False")] + [
        c["state"]["waiting"] for c in containers if c["state"]["waiting"]
    ]


def _delete_abandoned(job: _RayJob) -> None:
    """Delete the installation's jobs that ended while their caller was away, and stayed away."""
    for other in job.siblings():
        name, ended = other["metadata"]["name"], other.get("status", {}).get("endTime")
        if name != job.name and ended and _seconds_since(ended) > _ABANDONED_SECONDS:
            replace(job, name=name).delete()


def _follow(
    job: _RayJob, wanted: KubernetesObject, settings: KubernetesSettings
) -> CerealsError | None:
    """Create or adopt the job, wait for its end, and return its error if it failed."""
    reported = None
    while True:
        found = job.read()
        if found is None:
            job.create(wanted)
            continue
        metadata, status = found["metadata"], found.get("status", {})
        state = status.get("jobDeploymentStatus") or "New"
        if state != reported:
            log.info("RayJob %s is %s", job.name, state.lower(), extra={"job": job.name})
            reported = state
        if "deletionTimestamp" in metadata:
            pass  # an earlier attempt, whose name is not free yet
        elif state in _ENDED:
            return _failure(job, status)
        elif status.get("jobStatus"):
            pass  # Ray has it; KubeRay says "Running" even while the submitter has no node
        elif _template_hash(found) != _template_hash(wanted):
            job.delete()  # the upgrade may be the very thing that lets it be scheduled
        elif _seconds_since(metadata["creationTimestamp"]) > settings.start_timeout_seconds:
            waited, why = settings.start_timeout_seconds, job.why_waiting(status)
            return UnavailableError(f"{job} did not start in {waited:g} s: {why}")
        time.sleep(settings.poll_seconds)


def _template_hash(job: KubernetesObject) -> object:
    return job["metadata"].get("annotations", {}).get(_TEMPLATE_HASH)


def _seconds_since(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()


def _failure(job: _RayJob, status: KubernetesObject) -> CerealsError | None:
    # KubeRay calls a stopped job complete too.
    if status["jobDeploymentStatus"] == "Complete" and status.get("jobStatus") == "SUCCEEDED":
        return None
    reason = status.get("reason") or status.get("jobStatus", "").lower()
    # Ray's message starts with the exit code, and ends with the job's last lines of output.
    message = status.get("message", "")
    if reason == "DeadlineExceeded":
        message += "; raise the chart's trainer.deadlineSeconds, and it resumes"
    # Any other end means that Ray never had the job or has lost it, with a pod or its node.
    lasting = status.get("jobStatus") in ("FAILED", "STOPPED") or reason in _LASTING_REASONS
    transient = not lasting or message.startswith(_TEMPFAIL)
    if len(message) > 2000:  # of a kill for memory, only the start says so
        message = f"{message[:500]} … {message[-1500:]}"
    return (UnavailableError if transient else CrashError)(f"{job} failed ({reason}): {message}")


def _explain(error: ApiException, job: _RayJob) -> CerealsError:
    if error.status == HTTPStatus.NOT_FOUND:
        return UsageError(
            f"RayJobs cannot be made in namespace {job.namespace}; "
            "check that it exists, and that KubeRay is installed with its CRDs"
        )
    return CerealsError(f"Kubernetes refused {job}: {error.body}")
