"""Serving a web app from a thread, with the guards that every page of ours has."""

import socket
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import uvicorn
from fastapi import FastAPI, Request, Response

from cereals_common.errors import UsageError
from cereals_common.settings.deployment import host_and_port

MAX_BODY_BYTES = 16_384
_DRAIN_SECONDS = 3
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class WebServer:
    address: str
    """HOST:PORT."""
    _server: uvicorn.Server
    _thread: threading.Thread

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(_DRAIN_SECONDS + 1)


def guarded_app() -> FastAPI:
    """An empty app that refuses large bodies, and sends the security headers with every reply."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.middleware("http")(_guard)
    return app


def serve(app: FastAPI, section: str, host: str, port: int) -> WebServer:
    """Start serving an app. `section` names the settings that hold its port."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    listener, server = _listen(section, host, port), uvicorn.Server(config)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = host_and_port(host, listener.getsockname()[1])
    thread = threading.Thread(target=server.run, args=([listener],), name=section, daemon=True)
    thread.start()
    return WebServer(address, server, thread)


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Refuse an oversized body before it is parsed, and add the security headers."""
    size = int(request.headers.get("content-length", 0))
    if size > MAX_BODY_BYTES or "transfer-encoding" in request.headers:
        message = f"A request must state its length, which is at most {MAX_BODY_BYTES:,} bytes."
        response = Response(message, 413, media_type="text/plain")
    else:
        response = await call_next(request)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _listen(section: str, host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise UsageError(
            f"the {section} cannot listen on {host}:{port} ({cause}); "
            f"change {section}.port, where 0 takes a free one"
        ) from None
    # Connections inherit it. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
