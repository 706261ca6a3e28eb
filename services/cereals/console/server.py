"""The console's routes behind their guards, served from a thread."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from importlib.resources import files
from urllib.parse import quote

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cereals import web
from cereals.console import access, images, overview, pictures, quality, review, rounds, steering
from cereals.console.sessions import Sessions
from cereals.console.visit import Prelabeller, Site, Visit
from cereals.scorer_client import PrelabelCall, ScorerClient
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.geometry.shapes import Shape
from cereals_common.project import Project
from cereals_common.report.pages import STYLE

_SCRIPT = files("cereals.console").joinpath("templates/console.js").read_text("utf-8")
_STATUSES = {NotFoundError: 404, UsageError: 400, UnavailableError: 503, CerealsError: 409}


@dataclass(frozen=True)
class RunningConsole:
    address: str
    """HOST:PORT."""
    link: str = field(repr=False)
    """Signs a browser in. The token is in its fragment, which browsers never send."""
    stop: Callable[[], None]


def start(project: Project, scorer: Prelabeller | None = None) -> RunningConsole:
    """Start the console. Predictions come from `scorer`, or else from `scorer.url`."""
    settings = project.settings
    if scorer is None and (url := settings.scorer.url):
        scorer = ScorerClient(url, project.internal_token).prelabel
    app = _build_app(project, scorer)
    server = web.serve(app, "console", settings.console.host, settings.console.port)
    link = f"http://{server.address}/sign-in#{quote(project.console_token, safe='')}"
    return RunningConsole(server.address, link, server.stop)


def once_started(scorer: Future[ScorerClient]) -> Prelabeller:
    """Predict with a scorer that may still be starting, and until then say so."""

    def prelabel(call: PrelabelCall) -> list[Shape]:
        if not scorer.done():
            raise UnavailableError("the scorer is starting; reload the page in a while")
        return scorer.result().prelabel(call)

    return prelabel


def _build_app(project: Project, scorer: Prelabeller | None) -> FastAPI:
    app = web.guarded_app()
    app.state.site = Site(project, scorer, Sessions(project.console_token))
    for kind in (CerealsError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _error_page)
    app.get("/style.css")(lambda: Response(STYLE, media_type="text/css"))
    app.get("/console.js")(lambda: Response(_SCRIPT, media_type="text/javascript"))
    app.include_router(access.router)
    for pages in (overview, rounds, images, pictures, review, quality, steering):
        app.include_router(pages.router, dependencies=[Depends(access.require_sign_in)])
    return app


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
