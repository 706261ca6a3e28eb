"""`cereals bridge`: labelling in a tool that has a server of its own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli import vendoring
from cereals.cli.terminal import ProjectDir, say
from cereals.cli.vendoring import Access, Authority, Certificate, Gateway, Token
from cereals_common.errors import UnavailableError, UsageError

if TYPE_CHECKING:
    from cereals.vendor.label_studio.api import Studio

app = typer.Typer()
bridge = typer.Typer(help="Label in another tool's server.", no_args_is_help=True)
app.add_typer(bridge, name="bridge")

VENDOR = "local-label-studio"
_KEY_VARIABLE = "LABEL_STUDIO_API_KEY"
_TITLE_LENGTH = 50


@bridge.command("label-studio")
def label_studio(
    url: Annotated[
        str, typer.Option(envvar="LABEL_STUDIO_URL", help="Label Studio's address.")
    ] = "http://localhost:8080",
    api_key: Annotated[
        str | None,
        typer.Option(
            envvar=_KEY_VARIABLE,
            metavar="TOKEN",
            help="A personal or legacy token of Label Studio; asked for if not given.",
        ),
    ] = None,
    title: Annotated[
        str | None,
        typer.Option(help="Of the project in Label Studio; by default, the folder's or gateway's."),
    ] = None,
    buffer: Annotated[
        int, typer.Option(min=1, max=500, metavar="N", help="How many tasks to keep waiting there.")
    ] = 20,
    project: ProjectDir = Path(),
    gateway: Gateway = None,
    token: Token = None,
    ca: Authority = None,
    certificate: Certificate = None,
) -> None:
    """Keep tasks waiting in Label Studio, and submit what is drawn there, until stopped."""
    from cereals.vendor.label_studio.api import check_url
    from cereals.vendor.label_studio.bridge import Bridge

    url = check_url(url)
    title = (title or f"CEREALS {gateway or project.resolve().name}"[:_TITLE_LENGTH]).strip()
    if not 3 <= len(title) <= _TITLE_LENGTH:
        raise UsageError(f"Label Studio takes a --title of 3 to {_TITLE_LENGTH} characters")
    access = Access(project, gateway, token, ca, certificate)
    with vendoring.vendor_client(access, VENDOR) as client:
        client.project()  # a wrong token or address shows before anything is asked
        with _signed_in(url, api_key, None if gateway else project / "state") as studio:
            Bridge(client, studio, title, buffer, say).run(threading.Event())


@contextmanager
def _signed_in(url: str, given: str | None, state: Path | None) -> Iterator["Studio"]:
    """Open Label Studio with the given, saved or typed token; a typed one is saved in `state`."""
    import hashlib

    from cereals.vendor.label_studio.api import BadTokenError, open_studio

    kept = state and state / f"label-studio-{hashlib.sha256(url.encode()).hexdigest()[:12]}-token"
    if not given and kept and kept.exists():
        given = kept.read_text()
        try:
            with open_studio(url, given) as studio, suppress(UnavailableError):
                studio.check()
        except BadTokenError as error:
            say(str(error), stderr=True)
            given = None
    if not given:
        where = f"Sign in at {url}/user/account, and create a token under Personal Access Token."
        say(where, stderr=True)
        given = vendoring.ask_secret("Label Studio's token", _KEY_VARIABLE)
        if kept:
            kept.parent.mkdir(mode=0o700, exist_ok=True)
            kept.touch(mode=0o600)
            kept.write_text(given)
            say(f"It is kept for next time in {kept}", stderr=True)
    with open_studio(url, given) as studio:
        yield studio
