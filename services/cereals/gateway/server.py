"""Starting the gateway."""

from functools import partial

from cereals import rpc
from cereals.gateway import tls
from cereals.gateway.service import Labeling
from cereals.v1 import labeling_pb2, labeling_pb2_grpc
from cereals_common.data.formats.classes import folded
from cereals_common.errors import UsageError
from cereals_common.ledger import budget, classes
from cereals_common.project import Project
from cereals_common.settings.tasks import MAX_MESSAGE_BYTES

THREADS = 128


def start(project: Project) -> rpc.RunningServer:
    settings = project.settings
    credentials = tls.credentials(settings.gateway)
    with project.ledger.begin() as tx:
        budget.adopt(tx, settings)
    service = Labeling(project.ledger, project.pictures, settings, _background(project))
    return rpc.serve(
        partial(labeling_pb2_grpc.add_LabelingServiceServicer_to_server, service),
        labeling_pb2.DESCRIPTOR.services_by_name["LabelingService"],
        settings.gateway.host,
        settings.gateway.port,
        service.authenticate,
        credentials=credentials,
        threads=THREADS,
        max_message_bytes=MAX_MESSAGE_BYTES,
        public=True,
    )


def _background(project: Project) -> int | None:
    """The id of `labels.background`, looked up once so that a rename disturbs no lease."""
    if (name := project.settings.labels.background) is None:
        return None
    with project.ledger.read() as tx:
        known = classes.names(tx)
    for class_id, each in enumerate(known):
        if folded(each) == folded(name):
            return class_id
    raise UsageError(f"labels.background is {name!r}, but the classes are {', '.join(known)}")
