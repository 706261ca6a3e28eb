"""The one place that starts Ray: on loopback, behind a token, and calling nothing outside.

Each remedy here undoes a default of the pinned Ray; a test of the running system checks them all.
"""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from cereals.telemetry import RAY_METRICS_VARIABLE
from cereals_common.errors import CerealsError, CrashError

LOOPBACK = "127.0.0.1"
_ENVIRONMENT = {
    # Otherwise Ray aims a socket at a public DNS server to find its address, and binds them all.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Once other programs fill the machine, it kills Ray's own controllers, and Serve never starts.
    "RAY_memory_monitor_refresh_ms": "0",
    # At Ray's niceness of 15, workers hardly run beside other busy programs.
    "RAY_worker_niceness": "0",
    # Otherwise Serve kills a proxy that takes over 5 s to start, and fails.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


@contextmanager
def local_ray(min_cpus: int = 1) -> Iterator[None]:
    """Connect to the Ray at `RAY_ADDRESS`, or else start one that child processes join too.

    Call it from the main thread, to which Ray ties the lives of its processes.
    """
    on_sigterm = signal.getsignal(signal.SIGTERM)  # which `ray.init` replaces
    if os.environ.get("RAY_ADDRESS"):
        import ray

        with ray.init(logging_level=logging.ERROR, log_to_driver=False):
            signal.signal(signal.SIGTERM, on_sigterm)
            try:
                yield
            except ray.exceptions.OutOfMemoryError as error:  # whose message runs to pages
                raise CrashError(f"Ray ran out of memory: {str(error).splitlines()[0]}") from None
        return
    with contained() as folder:
        import ray

        try:
            ray.init(
                address="local",
                num_cpus=max(min_cpus, cores()),
                resources={"TPU": 0},  # or it would ask a cloud's metadata address
                object_store_memory=128 * 2**20,  # images and maps never pass through it
                dashboard_port=0,  # any free port; without a dashboard, each fit waits 12 s for one
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=str(folder),
            )
        except Exception as error:  # Ray has no narrower class for running out of its 30 s
            raise CerealsError(
                f"Ray did not start; if the machine is very busy, try again. Ray says: {error}"
            ) from None
        signal.signal(signal.SIGTERM, on_sigterm)
        os.environ["RAY_ADDRESS"] = ray.get_runtime_context().gcs_address
        yield


@contextmanager
def contained() -> Iterator[Path]:
    """Confine any Ray started in the block to loopback, and end it after; yields its folder."""
    before = set(psutil.Process().children(recursive=True))
    # Not $TMPDIR, which on macOS is too long for the names of Ray's sockets.
    scratch = tempfile.TemporaryDirectory(prefix="cereals-", dir="/tmp", ignore_cleanup_errors=True)
    with scratch as name, _environment(_ENVIRONMENT), ExitStack() as undo:
        folder = Path(name)
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        os.environ[RAY_METRICS_VARIABLE] = tempfile.mkdtemp(dir=folder)
        import ray
        from ray._private import ray_constants, services

        # The dashboard asks metadata addresses which cloud it is on, unless its home has this file.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        in_own_home = _environment({"HOME": name, "PYTHONUSERBASE": site.getuserbase()})
        for module, attribute, value in (
            (services, "start_api_server", in_own_home(services.start_api_server)),
            (ray_constants, "ENABLE_RAY_CLUSTER", False),  # in case Ray was imported earlier
        ):
            undo.callback(setattr, module, attribute, getattr(module, attribute))
            setattr(module, attribute, value)
        try:
            yield folder
        finally:
            started = set(psutil.Process().children(recursive=True)) - before
            ray.shutdown()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(list(started), timeout=3)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the block, and undo every change made in it."""
    before = os.environ.copy()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def start_serve() -> int:
    """Start Ray Serve's proxy on loopback, unless one is running already, and return its port."""
    from ray import serve
    from ray.serve.context import _get_global_client  # nothing public gives the port

    if running := _get_global_client(raise_if_no_controller_running=False):
        return int(running.http_config.port)
    port = free_port()
    serve.start(http_options={"host": LOOPBACK, "port": port}, proxy_location="HeadOnly")
    return port


def keep_replica_on_loopback() -> None:
    """Move the port that a local Serve replica opens to loopback; call it in the constructor."""
    import ray
    from ray.serve._private import replica

    if ray.util.get_node_ip_address() == LOOPBACK:
        add_port = vars(replica)["add_port_to_grpc_server"]
        vars(replica)["add_port_to_grpc_server"] = lambda rpc, _: add_port(rpc, f"{LOOPBACK}:0")


def cores() -> int:
    """The number of cores that this process's affinity and its container's quota allow."""
    from ray._private.utils import get_num_cpus

    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else psutil.cpu_count()
    return max(1, min(int(get_num_cpus(override_docker_cpu_warning=True)), allowed or 1))


def node_cores() -> int:
    """The number of cores that a Ray worker's node offers, which in a pod is the pod's share."""
    import ray

    here = ray.get_runtime_context().get_node_id()
    [offered] = (node["Resources"]["CPU"] for node in ray.nodes() if node["NodeID"] == here)
    return min(cores(), int(offered))


def free_port() -> int:
    """A loopback port that is unused at this moment."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])
