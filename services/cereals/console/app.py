"""The console's routes put together, behind its guards."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from cereals.console import access, images, overview, pictures, review, rounds
from cereals.console.sessions import Sessions
from cereals.console.visit import Prelabeller, Site, Visit
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.project import Project
from cereals_common.report.pages import STYLE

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


def build(project: Project, scorer: Prelabeller | None) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.site = Site(project, scorer, Sessions(project.console_token))
    app.middleware("http")(_guard)
    for kind in (CerealsError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.get("/style.css")(lambda: Response(STYLE, media_type="text/css"))
    app.get("/console.js")(lambda: Response(_SCRIPT, media_type="text/javascript"))
    app.include_router(access.router)
    for pages in (overview, rounds, images, pictures, review):
        app.include_router(pages.router, dependencies=[Depends(access.admit)])
    return app


async def _guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    """Forms are parsed before anyone is admitted, so their size is checked here."""
    size = int(request.headers.get("content-length", 0))
    if size > MAX_FORM_BYTES or "transfer-encoding" in request.headers:
        message = f"a form must state its length, which is at most {MAX_FORM_BYTES:,} bytes"
        response = _explain(request, HTTPException(413, message))
    else:
        response = await answer(request)
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def _explain(request: Request, error: Exception) -> Response:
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
