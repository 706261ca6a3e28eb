"""The Serve application: `cereals.scorer.app:build` for a RayService, `start` on a local Ray."""

import asyncio
import hmac
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import Response

from cereals.gpus import gpu_has_failed, hide_unreserved_gpus, require_gpu
from cereals.local_ray import LOOPBACK, keep_replica_on_loopback, start_serve
from cereals.scorer_client import STATUSES
from cereals_common.errors import CerealsError, UsageError
from cereals_common.project import Project
from cereals_common.settings import load_settings
from cereals_common.settings.deployment import ScorerSettings

if TYPE_CHECKING:
    from cereals.scorer.calls import Calls

log = logging.getLogger(__name__)
_SHARED_GPU = 0.25
# Scaling down does not spare a busy replica, and by default gives it 20 s. A hung one gets as long.
_DRAIN_SECONDS = 1800


class Scorer:
    """A Serve replica that answers the scorer's HTTP calls, one at a time."""

    def __init__(self, folder: Path) -> None:
        keep_replica_on_loopback()
        hide_unreserved_gpus()
        self._project = Project(folder, load_settings(folder))
        self._authorization = f"Bearer {self._project.internal_token}".encode()
        # Serve sends the next call as soon as a caller hangs up, while the last one still runs.
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(lambda: self._calls)  # to be ready for the first call

    async def __call__(self, request: Request) -> Response:
        shown = request.headers.get("authorization", "").encode()
        if not hmac.compare_digest(shown, self._authorization):
            return Response("the bearer token is missing or wrong; check internal_token", 401)
        answer = self._thread.submit(self._answer, request.url.path, await request.body())
        try:
            return Response(await asyncio.wrap_future(answer))
        except CerealsError as error:
            return Response(str(error), STATUSES.get(type(error), STATUSES[CerealsError]))
        except Exception as error:
            log.exception("a call failed")
            return Response(repr(error), STATUSES[CerealsError])

    @cached_property
    def _calls(self) -> "Calls":
        """Made outside the constructor, whose errors reach no caller."""
        from cereals.scorer.calls import Calls  # only a replica loads torch

        if self._project.settings.scorer.gpus:
            require_gpu()
        return Calls(self._project)

    def _answer(self, path: str, body: bytes) -> bytes:
        calls = self._calls
        try:
            return calls.answer(path, body)
        except Exception:
            if gpu_has_failed():
                log.exception("CUDA cannot recover, so this replica ends for Serve to replace it")
                os._exit(1)
            raise


def build(args: dict[str, Any]) -> serve.Application:
    """The scorer's Serve application for `args["project"]`, or else `CEREALS_PROJECT`."""
    folder = Path(args.get("project") or os.environ["CEREALS_PROJECT"])
    settings = load_settings(folder).scorer
    gpus, least = _gpus_and_min_replicas(settings)
    deployment = serve.deployment(
        Scorer,
        name="scorer",
        max_ongoing_requests=1,
        ray_actor_options={"num_cpus": settings.cpus, "num_gpus": gpus},
        graceful_shutdown_timeout_s=_DRAIN_SECONDS,
        autoscaling_config={
            "min_replicas": least,
            "max_replicas": max(least, settings.max_replicas),
            "target_ongoing_requests": 1,
            "upscale_delay_s": 0,
            "downscale_delay_s": 60,
        },
        logging_config={"enable_access_log": False},
    )
    return deployment.bind(folder)


def start(project: Project) -> str:
    """Deploy on the Ray that this process has joined, and return the scorer's URL."""
    if ray.util.get_node_ip_address() == LOOPBACK:  # any other Ray may be able to add nodes
        _check_room(project.settings.scorer)
    logging.getLogger("ray.serve").addFilter(lambda record: record.levelno > logging.INFO)
    port = start_serve()
    serve.run(build({"project": project.folder}), name="scorer")
    return f"http://{LOOPBACK}:{port}"


def _gpus_and_min_replicas(settings: ScorerSettings) -> tuple[float, int]:
    if settings.gpus is None and ray.cluster_resources().get("GPU"):
        return (_SHARED_GPU, settings.min_replicas) if settings.max_replicas == 1 else (1, 0)
    return settings.gpus or 0, settings.min_replicas


def _check_room(settings: ScorerSettings) -> None:
    """Refuse replicas that do not fit this Ray, for which Serve would wait for ever."""
    (gpus, least), total = _gpus_and_min_replicas(settings), ray.cluster_resources()
    for name, each in (("CPU", settings.cpus), ("GPU", gpus)):
        if (needed := each * max(1, least)) > total.get(name, 0):
            raise UsageError(
                f"the scorer needs {needed:g} {name}s, but Ray has {total.get(name, 0):g}; "
                f"lower scorer.{name.lower()}s or scorer.min_replicas"
            )
