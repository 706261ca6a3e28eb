"""Starting the question page, with a gateway of its own."""

from contextlib import ExitStack

from cereals import web
from cereals.gateway import server as gateway_server
from cereals.labeller.server import OwnerPanel, build_app
from cereals.vendor.client import connect
from cereals_common.project import Project
from cereals_common.settings.tasks import GatewaySettings


def serve(project: Project, started: ExitStack, panel: OwnerPanel | None = None) -> str:
    """Start the page in front of a gateway on loopback, and return the page's address."""
    settings = project.settings
    private = GatewaySettings(port=0, requests_per_second=settings.gateway.requests_per_second)
    own = Project(project.folder, settings.model_copy(update={"gateway": private}))
    gateway = gateway_server.start(own)
    started.callback(gateway.stop, 2)
    client = started.enter_context(connect(gateway.address, token="", patience=0))
    page = web.serve(
        build_app(client, panel), "labeller", settings.labeller.host, settings.labeller.port
    )
    started.callback(page.stop)
    return page.address
