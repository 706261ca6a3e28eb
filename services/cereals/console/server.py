"""Serving the console from a thread."""

import socket
import threading
from dataclasses import dataclass, field
from urllib.parse import quote

import uvicorn

from cereals.console.app import build
from cereals.console.visit import Prelabeller
from cereals.scorer_client import ScorerClient
from cereals_common.errors import UsageError
from cereals_common.project import Project
from cereals_common.settings.deployment import host_and_port

_DRAIN_SECONDS = 3


@dataclass(frozen=True)
class RunningConsole:
    address: str
    """HOST:PORT."""
    link: str = field(repr=False)
    """Signs a browser in. The token is in its fragment, which browsers never send."""
    _server: uvicorn.Server
    _thread: threading.Thread

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(_DRAIN_SECONDS + 1)


def start(project: Project, scorer: Prelabeller | None = None) -> RunningConsole:
    """Listen as the settings say. Predictions come from `scorer`, or else from `scorer.url`."""
    host, port = project.settings.console.host, project.settings.console.port
    if scorer is None and (url := project.settings.scorer.url):
        scorer = ScorerClient(url, project.internal_token).prelabel
    config = uvicorn.Config(
        build(project, scorer),
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    listener, server = _listen(host, port), uvicorn.Server(config)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = host_and_port(host, listener.getsockname()[1])
    thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
    thread.start()
    link = f"http://{address}/sign-in#{quote(project.console_token, safe='')}"
    return RunningConsole(address, link, server, thread)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UsageError(
            f"the console cannot listen on {host}:{port} ({cause}); "
            "change console.port, where 0 takes a free one"
        ) from None
    # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
