"""Who may come in: signing in and out, and refusing forms that other sites send."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Form, HTTPException, Response

from cereals.console.sessions import SECONDS
from cereals.console.visit import Visit, Visiting, go_to

router = APIRouter()


async def admit(visit: Visiting) -> None:
    """Let in a session, or a script that sends the token as a bearer."""
    request, sessions = visit.request, visit.site.sessions
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and sessions.is_token(token):
        return
    if not visit.session:
        raise HTTPException(401)
    if request.method != "GET":
        proof = str((await request.form()).get("proof"))
        if not sessions.is_proof(proof, visit.session):
            raise HTTPException(403, "this form is old, or another site sent it; reload its page")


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
    response = go_to(then if re.match(r"/\w", then) else "/")
    # The origin tells of TLS even when a proxy ends it.
    secure = visit.request.headers.get("origin", "").startswith("https:")
    response.set_cookie(sessions.cookie, sessions.begin(), SECONDS, secure=secure, httponly=True)
    return response


@router.post("/sign-out", dependencies=[Depends(admit)])
def sign_out(visit: Visiting) -> Response:
    response = go_to("/sign-in")
    response.delete_cookie(visit.site.sessions.cookie)
    return response
