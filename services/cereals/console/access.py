"""Who may come in: signing in and out, and refusing forms that other sites send."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Response
from fastapi.concurrency import run_in_threadpool

from cereals.console.sessions import SECONDS
from cereals.console.visit import Visit, Visiting, redirect
from cereals_common.ledger import sessions as ended

router = APIRouter()


async def require_sign_in(visit: Visiting) -> None:
    """Raise 401 without a session or a bearer token, and 403 for a form with no CSRF token."""
    request, sessions = visit.request, visit.site.sessions
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and sessions.is_token(token):
        return
    if not visit.session or await run_in_threadpool(_is_signed_out, visit, visit.session):
        raise HTTPException(401)
    if request.method != "GET":
        given = str((await request.form()).get("csrf_token"))
        if not sessions.is_csrf_token(given, visit.session):
            raise HTTPException(403, "this form is old, or another site sent it; reload its page")


def _is_signed_out(visit: Visit, session: str) -> bool:
    with visit.project.ledger.read() as tx:
        return ended.has_ended(tx, session)


def sign_in_page(visit: Visit, status: int, then: str = "/", wrong: bool = False) -> Response:
    url = visit.request.url
    if visit.request.method == "GET" and url.path != "/sign-in":
        then = f"{url.path}?{url.query}".removesuffix("?")
    response = visit.page("sign_in.html", status, then=then, wrong=wrong)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


@router.get("/sign-in")
def ask_for_token(visit: Visiting) -> Response:
    return sign_in_page(visit, 200)


@router.post("/sign-in")
def sign_in(
    visit: Visiting, token: Annotated[str, Form()] = "", then: Annotated[str, Form()] = "/"
) -> Response:
    sessions = visit.site.sessions
    if not sessions.is_token(token):
        return sign_in_page(visit, 401, then, wrong=True)
    response = redirect(then if re.match(r"/\w", then) else "/")
    # The origin tells of TLS even when a proxy ends it.
    secure = visit.request.headers.get("origin", "").startswith("https:")
    session = sessions.new_session()
    response.set_cookie(sessions.cookie_name, session, SECONDS, secure=secure, httponly=True)
    return response


@router.post("/sign-out", dependencies=[Depends(require_sign_in)])
def sign_out(visit: Visiting) -> Response:
    if visit.session:
        with visit.project.ledger.begin() as tx:
            ended.end(tx, visit.session, SECONDS)
    response = redirect("/sign-in")
    response.delete_cookie(visit.site.sessions.cookie_name)
    return response
