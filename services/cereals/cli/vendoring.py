"""How a command that acts as a vendor reaches a gateway."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cereals.cli.terminal import say
from cereals_common.errors import UsageError

if TYPE_CHECKING:
    from cereals.vendor.client import Client
    from cereals_common.project import Project

Gateway = Annotated[
    str | None,
    typer.Option(
        envvar="CEREALS_ADDRESS",
        metavar="HOST:PORT",
        help="A project's gateway, to work without the project's folder.",
    ),
]
Token = Annotated[
    str | None,
    typer.Option(
        envvar="CEREALS_TOKEN",
        metavar="TOKEN",
        help="A vendor's token; asked for if --gateway needs it. In a project's folder the "
        "command otherwise has a vendor of its own.",
    ),
]
Authority = Annotated[
    Path | None,
    typer.Option("--ca", metavar="FILE", help="A private authority that signed the gateway (PEM)."),
]
Certificate = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Your certificate and key, if the gateway wants one (PEM)."),
]


@dataclass(frozen=True)
class Access:
    project: Path
    gateway: str | None
    token: str | None
    ca: Path | None
    certificate: Path | None


@contextmanager
def vendor_client(access: Access, own_vendor: str) -> Iterator["Client"]:
    """Connect to the named gateway, or else to one that is started on loopback for the project."""
    import grpc

    from cereals.vendor.client import connect

    address, token, tls = access.gateway, access.token, None
    with ExitStack() as stack:
        if address:
            token = token or ask_secret("The vendor's token", "CEREALS_TOKEN")
            if access.ca or access.certificate:
                ca, own = (f.read_bytes() if f else None for f in (access.ca, access.certificate))
                tls = grpc.ssl_channel_credentials(ca, own, own)
        else:
            from cereals.gateway import server

            project = _with_private_gateway(access.project)
            token = token or stack.enter_context(_own_token(project, own_vendor))
            running = server.start(project)
            stack.callback(running.stop, 2)
            address = running.address
        yield stack.enter_context(connect(address, token, tls))


def ask_secret(what: str, variable: str) -> str:
    if not sys.stdin.isatty():
        raise UsageError(f"{what} is needed; set {variable}")
    return str(typer.prompt(f"{what} (hidden)", hide_input=True, err=True))


def _with_private_gateway(folder: Path) -> "Project":
    from cereals_common.project import Project
    from cereals_common.settings.tasks import GatewaySettings

    opened = Project.open(folder)
    private = {"gateway": GatewaySettings(port=0)}
    return Project(opened.folder, opened.settings.model_copy(update=private))


@contextmanager
def _own_token(project: "Project", name: str) -> Iterator[str]:
    """Give a new token of the command's own vendor, under a lock, so that none is stored."""
    from cereals_common.ledger import vendors

    waiting = f"Waiting for another command that works as {name} to end."
    notice = threading.Timer(2, say, [waiting], {"stderr": True})
    notice.daemon = True
    notice.start()
    with project.ledger.exclusive(name):
        notice.cancel()
        with project.ledger.begin() as tx:
            if any(vendor.name == name and vendor.revoked for vendor in vendors.listing(tx)):
                raise UsageError(f"{name} is revoked; `cereals vendor rotate {name}` readmits it")
            token = vendors.add_or_rotate(tx, name)
        yield token
