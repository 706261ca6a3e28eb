"""The console's routes behind their guards, served from a thread."""

import socket
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from importlib.resources import files
from urllib.parse import quote

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cereals.console import access, images, overview, pictures, review, rounds
from cereals.console.sessions import Sessions
from cereals.console.visit import Prelabeller, Site, Visit
from cereals.scorer_client import ScorerClient
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.project import Project
from cereals_common.report.pages import STYLE
from cereals_common.settings.deployment import host_and_port

_DRAIN_SECONDS = 3
MAX_FORM_BYTES = 16_384
_SCRIPT = files("cereals.console").joinpath("templates/console.js").read_text("utf-8")
_STATUSES = {NotFoundError: 404, UsageError: 400, UnavailableError: 503, CerealsError: 409}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self'; "
    "script-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _build_app(project: Project, scorer: Prelabeller | None) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.site = Site(project, scorer, Sessions(project.console_token))
    app.middleware("http")(_guard)
    for kind in (CerealsError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _error_page)
    app.get("/style.css")(lambda: Response(STYLE, media_type="text/css"))
    app.get("/console.js")(lambda: Response(_SCRIPT, media_type="text/javascript"))
    app.include_router(access.router)
    for pages in (overview, rounds, images, pictures, review):
        app.include_router(pages.router, dependencies=[Depends(access.require_sign_in)])
    return app


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Refuse an oversized form before it is parsed, and add the security headers."""
    size = int(request.headers.get("content-length", 0))
    if size > MAX_FORM_BYTES or "transfer-encoding" in request.headers:
        message = f"a form must state its length, which is at most {MAX_FORM_BYTES:,} bytes"
        response = _error_page(request, HTTPException(413, message))
    else:
        response = await call_next(request)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _error_page(request: Request, error: Exception) -> Response:
    visit = Visit(request)
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = 400, f"the value for '{first['loc'][1]}' is wrong: {first['msg']}"
    else:
        status = next(code for kind, code in _STATUSES.items() if isinstance(error, kind))
        message = str(error)
    if status == 401:
        return access.sign_in_page(visit, status)
    if request.url.path.endswith((".png", ".jpg")):
        return Response(message, status, media_type="text/plain")
    return visit.page("problem.html", status, message=message)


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
    """Start the console. Predictions come from `scorer`, or else from `scorer.url`."""
    host, port = project.settings.console.host, project.settings.console.port
    if scorer is None and (url := project.settings.scorer.url):
        scorer = ScorerClient(url, project.internal_token).prelabel
    config = uvicorn.Config(
        _build_app(project, scorer),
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
