"""Serves the question page, and passes its calls on to the gateway with the caller's token.

It keeps no state and has no rights of its own, so a link opens only its vendor's tasks.
"""

import hmac
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, Header, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from google.protobuf import json_format, message_factory

from cereals import web
from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.client import Client
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError
from cereals_common.report.pages import STYLE, templates
from cereals_common.tasks.refusals import Reason, RefusedError

_METHODS = pb.DESCRIPTOR.services_by_name["LabelingService"].methods_by_name


@dataclass(frozen=True)
class OwnerPanel:
    """What the page shows about the model, to the holder of one token and to no other vendor."""

    token: str = field(repr=False)
    progress: Callable[[], object]
    previews: Callable[[], object]


def _bearer(authorization: Annotated[str, Header()] = "") -> str:
    if not (match := re.fullmatch(r"Bearer ([!-~]+)", authorization)):
        raise RefusedError(Reason.BAD_TOKEN, "send 'Authorization: Bearer TOKEN'")
    return match[1]


Token = Annotated[str, Depends(_bearer)]


def build_app(gateway: Client, panel: OwnerPanel | None = None) -> FastAPI:
    """The page, its files, and `POST /api/METHOD` for each of the API's methods, in JSON."""
    app = web.guarded_app()
    page = templates("cereals.labeller").get_template("questions.html").render()
    app.get("/")(lambda: HTMLResponse(page))
    app.get("/style.css")(lambda: Response(STYLE, media_type="text/css"))
    app.mount("/static", StaticFiles(packages=[("cereals.labeller", "static")]))

    @app.post("/api/{method}")
    def call(method: str, token: Token, fields: Annotated[dict[str, Any], Body()]) -> Response:
        return _call(replace(gateway, token=token), method, fields)

    def owners(token: Token) -> OwnerPanel | None:
        return panel if panel and hmac.compare_digest(token, panel.token) else None

    @app.get("/progress")
    def progress(shown: Annotated[OwnerPanel | None, Depends(owners)]) -> object:
        return shown and shown.progress()

    @app.get("/previews")
    def previews(shown: Annotated[OwnerPanel | None, Depends(owners)]) -> object:
        return shown and shown.previews()

    @app.exception_handler(CerealsError)
    def explain(_: Request, error: CerealsError) -> Response:
        reason = error.reason if isinstance(error, RefusedError) else ""
        status = {UnavailableError: 503, NotFoundError: 404}.get(type(error), 400)
        message = str(error).removeprefix(f"{gateway.address}: ")
        body = {"reason": reason, "message": message}
        return JSONResponse(body, 401 if reason == Reason.BAD_TOKEN else status)

    return app


def _call(client: Client, name: str, fields: dict[str, Any]) -> Response:
    """Make one call of the gateway, and return its reply as JSON, or its picture as a file."""
    if name not in _METHODS:
        raise NotFoundError(f"the API has no method {name!r}")
    request, method = message_factory.GetMessageClass(_METHODS[name].input_type)(), _METHODS[name]
    try:
        json_format.ParseDict(fields, request)
    except json_format.ParseError as error:
        raise RefusedError(Reason.BAD_REQUEST, str(error)) from None
    stub = getattr(client.stub, name)
    if method.server_streaming:

        def read(request: object, **options: Any) -> bytes:
            return b"".join(part.chunk for part in stub(request, **options))

        return Response(client.call(read, request), media_type="application/octet-stream")
    reply = client.call(stub, request)
    return JSONResponse(json_format.MessageToDict(reply, always_print_fields_with_no_presence=True))
