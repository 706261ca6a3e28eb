import logging
import re
import time

import httpx
import pytest

from cereals.console import access, images, overview, pictures, quality, review, rounds, sessions
from cereals_common.errors import UsageError
from tests.support.console import open_office, play_round, send_form, start, visitor, words
from tests.support.labeling import embedded  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def held(embedded):
    play_round(open_office(embedded), held=True)
    return embedded


def test_nothing_is_shown_or_changed_without_the_token(held):
    client = visitor(held, signed_in=False)
    parts = access, overview, rounds, images, pictures, review, quality
    routes = [r for part in parts for r in part.router.routes if r.path != "/sign-in"]
    assert len(routes) > 10
    for route in routes:
        path = re.sub(
            r"{\w+}", "1", route.path.replace("{kind}", "cost").replace("{decision}", "suspend")
        )
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert "Sign in" in words(client.request(*route.methods, path, headers=headers), 401)
    assert "not this console's token" in words(client.post("/sign-in", data={"token": "é"}), 401)
    assert (held.counts(), dict(client.cookies)) == ({"held": 2}, {})


def test_a_script_may_send_the_token_as_a_bearer(held):
    bearer = {"Authorization": f"Bearer {held.project.console_token}"}
    assert visitor(held, signed_in=False).post("/rounds/1/approve", headers=bearer).is_redirect
    assert held.counts() == {"queued": 2}


def test_a_form_needs_the_csrf_token_of_its_own_session(held):
    running = start(held)
    client, other = visitor(held, running), visitor(held, running)
    borrowed = re.search(r'name="csrf_token" value="(\w+)"', other.get("/").text)[1]
    for fields in ({}, {"csrf_token": ""}, {"csrf_token": borrowed}):
        assert "another site" in words(client.post("/rounds/1/approve", data=fields), 403)
    assert client.get("/rounds/1/approve").status_code == 405
    assert held.counts() == {"held": 2}
    assert send_form(client, "/rounds/1/approve").is_redirect
    assert held.counts() == {"queued": 2}


def test_the_token_is_in_no_cookie_page_or_log(held, caplog):
    caplog.set_level(logging.DEBUG)
    client, token = visitor(held, signed_in=False), held.project.console_token
    reply = client.post("/sign-in", data={"token": token}, headers={"Origin": "https://localhost"})
    cookie = reply.headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= {*cookie.split("; ")}
    assert token not in cookie + visitor(held).get("/").text + caplog.text


def test_sessions_hold_on_any_replica_until_they_expire_or_the_token_changes(monkeypatch):
    session = sessions.Sessions("token").new_session()
    assert sessions.Sessions("token").is_live(session)
    assert not sessions.Sessions("another").is_live(session)
    assert not any(map(sessions.Sessions("token").is_live, ["", ".", "é.é", "9" + session]))
    later = time.time() + sessions.SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not sessions.Sessions("token").is_live(session)


def test_signing_out_ends_that_session_on_every_replica_and_no_other(held):
    client, other, replica = visitor(held), visitor(held), visitor(held, signed_in=False)
    replica.cookies.update(dict(client.cookies))
    assert "Overview" in words(replica.get("/"))
    assert send_form(client, "/sign-out").is_redirect
    assert "Sign in" in words(replica.get("/"), 401)
    assert "Overview" in words(other.get("/"))


def test_signing_in_leads_on_only_within_the_console(held):
    client = visitor(held, signed_in=False)
    assert 'name="then" value="/rounds/1?rank=2"' in client.get("/rounds/1?rank=2").text
    for then in ("/rounds/1?rank=2", "//localhost", "/\\localhost", "http://localhost/"):
        reply = client.post("/sign-in", data={"token": held.project.console_token, "then": then})
        assert reply.headers["location"] == (then if "rounds" in then else "/")


def test_large_forms_are_refused_and_every_reply_has_the_policy(held):
    client = visitor(held)
    large = client.post("/sign-in", data={"token": "x" * 20_000})
    assert "16,384 bytes" in words(large, 413)
    assert client.post("/sign-in", content=iter([b"token=x"])).status_code == 413
    for reply in (large, *map(client.get, ("/", "/nowhere", "/images/1/photo.jpg"))):
        policy = reply.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_a_port_in_use_is_named_and_stopping_frees_it(embedded):
    running = start(open_office(embedded))
    client = visitor(embedded, running)
    open_office(embedded, console={"port": int(running.address.split(":")[1])})
    with pytest.raises(UsageError, match=rf"{running.address} .*in use.*console\.port"):
        start(embedded)
    running.stop()
    with pytest.raises(httpx.TransportError):
        client.get("/")
    start(embedded)
    assert "Overview" in words(client.get("/"))
