"""A project with a running gateway, and shorthand for publishing tasks and drawing shapes."""

from contextlib import ExitStack
from dataclasses import dataclass, field

import grpc
import numpy as np
import pytest
from PIL import Image
from sqlalchemy import func, select, update

from cereals.gateway import server
from cereals.v1 import labeling_pb2 as pb
from cereals.vendor.client import connect
from cereals_common.data.ingest import ingest
from cereals_common.geometry.regions import Region
from cereals_common.ledger import charges, classes, labels, pool, tasks, vendors
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from cereals_common.records import Candidate, PlannedTask
from cereals_common.settings import Settings
from cereals_common.tasks.refusals import RefusedError

MONEY = {
    "price": {"currency": "USD", "fee": "0.05", "per_click": "0.002"},
    "budget": {"total": "100 money"},
}


def planned(*regions, image=1, clicks=10):
    return PlannedTask(image, tuple(Candidate(image, r, 1.0, 2.0, clicks) for r in regions))


def tiles(count, side=16, across=20):
    """Tasks side by side on image 1."""
    corners = (divmod(index, across) for index in range(count))
    return [planned(Region(0, 0, side, side).shifted(y * side, x * side)) for y, x in corners]


def sheet(*points, weight=1):
    """Questions at (image id, y, x)."""
    asked = [Candidate(i, Region(y, x, y + 1, x + 1), 1.0, 2.0, 1, weight) for i, y, x in points]
    return PlannedTask(asked[0].image_id, tuple(asked), "questions")


def lease_sheets(client, count=1, **fields):
    request = pb.LeaseTasksRequest(max_tasks=count, task_types=[pb.TASK_TYPE_QUESTIONS], **fields)
    return client.call(client.stub.LeaseTasks, request)


def answer(client, task, labels, **fields):
    """Submit a class id, "unsure" or None (left out) for each question."""
    request = pb.SubmitAnnotationRequest(name=task.name, lease_token=task.lease.token, **fields)
    for index, label in enumerate(labels):
        if label is not None:
            given = {"unsure": True} if label == "unsure" else {"class_id": label}
            request.answers.add(question_index=index, **given)
    return client.call(client.stub.SubmitAnnotation, request)


def polygon(class_id, *rings, **fields):
    rings = [pb.Ring(xy=np.ravel(ring)) for ring in rings]
    label = {"unsure": True} if class_id == "unsure" else {"class_id": class_id}
    return pb.Shape(**label, polygon=pb.Polygon(rings=rings), **fields)


def square(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def blanket(class_id=0):
    """A shape that covers any picture, and so costs each region its 4 corners."""
    return polygon(class_id, square(-9, -9, 9999, 9999))


def star(task, vertices):
    """A shape in the middle of a task's first region, every vertex of which is a click."""
    box = task.regions[0]
    turns = np.linspace(0, 2 * np.pi, vertices, endpoint=False)
    reach = np.where(np.arange(vertices) % 2, 3, 6)
    ring = reach * [np.cos(turns), np.sin(turns)] + [[box.x + 8], [box.y + 8]]
    return polygon(1, ring.T)


def refusal(call, *arguments, **options):
    with pytest.raises(RefusedError) as caught:
        call(*arguments, **options)
    return caught.value


def failure(call, request, token):
    """The raw error of a call on a stub."""
    with pytest.raises(grpc.RpcError) as caught:
        list(call(request, metadata=[("authorization", f"Bearer {token}")]))
    return caught.value


@dataclass
class Office:
    """Everything around one ledger. Image 1 is 400×300 of noise, and the classes are a, b, c."""

    project: Project
    stack: ExitStack = field(default_factory=ExitStack)
    address: str = ""

    @property
    def ledger(self):
        return self.project.ledger

    def open(self, **settings):
        """Start a gateway, one more if there is one, with these settings."""
        settings["gateway"] = {"port": 0} | settings.get("gateway", {})
        settings["tasks"] = {"margin": 32} | settings.get("tasks", {})
        ledger, self.project = self.ledger, Project(self.project.folder, Settings(**settings))
        vars(self.project)["ledger"] = ledger
        running = server.start(self.project)
        self.stack.callback(running.stop, 0)
        self.address = running.address
        return self

    def add_image(self, name, pixels, **options):
        folder = self.project.folder / "secret-folder"
        folder.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / name, **options)
        ingest(self.project, str(folder))
        return self.ask(pool.get, self.ask(pool.count))

    def vendor(self, name="acme", **options):
        return self.client(self.do(vendors.add, name), **options)

    def client(self, token, **options):
        return self.stack.enter_context(connect(self.address, token, **{"patience": 0} | options))

    def do(self, function, *arguments, **options):
        with self.ledger.begin() as tx:
            return function(tx, *arguments, **options)

    def ask(self, function, *arguments, **options):
        with self.ledger.read() as tx:
            return function(tx, *arguments, **options)

    def publish(self, some, round_number=1, **options):
        return self.do(tasks.publish, some, self.project.settings, round_number, **options)

    def expire_leases(self):
        held = update(work.tasks).filter_by(state="leased").values(expires_at=1)
        self.do(lambda tx: tx.execute(held))

    def rows(self, table):
        return self.ask(lambda tx: tx.scalar(select(func.count()).select_from(table)))

    def counts(self):
        return {state: count for state, count in self.ask(tasks.counts).items() if count}

    def totals(self):
        return self.ask(charges.totals, self.project.settings)

    def answers(self, validation=False):
        return self.ask(lambda tx: [*labels.answers(tx, labels.current(tx, validation))])

    def patches(self, validation=False):
        return self.ask(lambda tx: [*labels.patches(tx, labels.current(tx, validation))])


def noise(height, width):
    return np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)


def furnish(project):
    office = Office(project)
    if not office.ask(classes.names):
        for name in "abc":
            office.do(classes.add, name)
    office.add_image("first.png", noise(300, 400))
    return office


@pytest.fixture
def office(ledger, tmp_path):
    """On SQLite and on PostgreSQL."""
    project = Project(tmp_path, Settings())
    vars(project)["ledger"] = ledger
    office = furnish(project)
    with office.stack:
        yield office


@pytest.fixture
def embedded(project):
    """On SQLite, in a folder that commands can open."""
    office = furnish(project)
    with office.stack:
        yield office
