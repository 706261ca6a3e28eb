"""A campaign with a money budget and scripted vendors, good and bad, whose owner does nothing."""

import threading
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np
from sqlalchemy import func, select

from cereals import wire
from cereals.gateway import server
from cereals.vendor.client import Client, connect
from cereals_common.data.dataset import Dataset, open_dataset
from cereals_common.data.formats.drawings import rectangle
from cereals_common.data.ingest import ingest
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon
from cereals_common.ledger import charges, models, rounds, standings, vendors
from cereals_common.ledger.schema import work
from cereals_common.models.files import load_model
from cereals_common.project import Project
from cereals_common.records import NO_LABEL
from cereals_common.scoring.predict import predict
from cereals_common.tasks.refusals import Reason, RefusedError
from tests.support.commands import write_settings
from tests.support.direct import direct_coordinator

PRICE = {"currency": "USD", "fee": "0.05", "per_click": "0.01"}
BUDGET = 300


def generate(folder):
    generate_scenes(folder, 400, seed=1, size_hw=(96, 128))
    return folder


# Each way of working turns a task's true polygons into those that are handed in.
def honest(shapes, classes, random):
    return shapes


def erring(shapes, classes, random):
    """The eye is off by up to 2 pixels, and one shape in twenty gets the next class."""
    return [
        Polygon(
            (shape.class_id + (random.random() < 0.05)) % classes,
            tuple(ring + random.uniform(-2, 2, ring.shape) for ring in shape.rings),
        )
        for shape in shapes
    ]


def padding(shapes, classes, random):
    """Saw teeth, 3 pixels apart and 4 high, which show in the labels and so are paid for."""

    def toothed(ring):
        for start, end in zip(ring, np.roll(ring, -1, 0), strict=True):
            length = max(np.hypot(*(end - start)), 1e-9)
            across = (end - start)[::-1] * (2, -2) / length
            yield start
            for step in range(1, int(length / 3)):
                yield start + (end - start) * 3 * step / length + across * (-1) ** step

    return [replace(s, rings=tuple(np.array([*toothed(r)]) for r in s.rings)) for s in shapes]


def wrong(shapes, classes, random):
    """One task in five has the wrong classes."""
    shift = random.integers(1, classes) if random.random() < 0.2 else 0
    return [replace(shape, class_id=int(shape.class_id + shift) % classes) for shape in shapes]


def unsure(shapes, classes, random):
    return [rectangle(NO_LABEL, (-9, -9, 9999, 9999))]


def skipping(shapes, classes, random):
    return []


BAD = (padding, wrong, unsure, skipping)


@dataclass
class Vendor:
    client: Client
    way: object
    dataset: Dataset
    random: np.random.Generator

    def work(self, count):
        """Lease and do up to `count` tasks, and return how many there were."""
        tasks = self.client.lease(count).tasks
        for task in tasks:
            sha256, top, left = (getattr(task.picture, f"source_{n}") for n in ("sha256", "y", "x"))
            image = next(each for each in self.dataset.train if each.sha256 == sha256)
            truth = self.dataset.answer(image, Region.whole(image.size_hw))
            polygons = [shape for shape in truth if isinstance(shape, Polygon)]
            drawn = self.way(polygons, len(self.dataset.classes), self.random)
            backdrop = [rectangle(shape.class_id, (-9, -9, 9999, 9999)) for shape in drawn[:1]]
            shapes = wire.write_shapes(shape.shifted(-top, -left) for shape in backdrop + drawn)
            try:
                self.client.submit(task, shapes) if drawn else self.client.skip(task, "no")
            except RefusedError as error:
                if error.reason != Reason.LEASE_STALE:
                    raise
        return len(tasks)


@dataclass
class Outcome:
    rounds: int = 0
    named_in: dict = field(default_factory=dict)
    """By vendor, how many rounds were published when it was first named."""
    suspended_in: dict = field(default_factory=dict)
    shares: dict = field(default_factory=dict)
    """What each vendor earned, as a share of the budget."""
    checks: float = 0
    """The share of the budget that went on checks."""
    miou: float = 0
    """Of the last model, on images that the project never had, from 0 to 100."""


def play(folder, scenes, ways, budget, seed=0, at_a_time=2):
    """Run a campaign to its end. The vendors take turns, each as eager as the others."""
    write_settings(folder, seed=seed, price=PRICE, budget={"total": f"{budget} USD"})
    names = (scenes / "classes.txt").read_text().split()
    project = Project.create(folder, [(name, None) for name in names])
    dataset, outcome = open_dataset(scenes, project.settings), Outcome()
    ingest(project, str(scenes / "train/images"))
    with ExitStack() as stack:
        coordinator = stack.enter_context(direct_coordinator(project))
        gateway = server.start(project)
        stack.callback(gateway.stop, 0)
        team = []
        for number, way in enumerate(ways):
            with project.ledger.begin() as tx:
                token = vendors.add(tx, way.__name__)
            client = stack.enter_context(connect(gateway.address, token))
            team.append(Vendor(client, way, dataset, np.random.default_rng([seed, number])))
        order = np.random.default_rng(seed)

        def take_turns(_seconds):
            """Work whenever the coordinator would wait, so that nothing depends on timing."""
            _note_concerns(project, outcome)
            if not sum(team[at].work(at_a_time) for at in order.permutation(len(team))):
                idle.append(1)
                assert len(idle) < 100, "the coordinator waits for work that nobody is given"

        idle = []
        coordinator.stop = _Turns(take_turns)
        stack.callback(coordinator.stop.set)
        coordinator.run()
    _note_concerns(project, outcome)
    with project.ledger.read() as tx:
        outcome.rounds, key = rounds.published_count(tx), models.current(tx).key
        for vendor in vendors.listing(tx):
            earned = charges.earned(tx, vendor.id, charges.Period())
            outcome.shares[vendor.name] = float(earned.get("USD", 0)) / budget
        paid = select(func.sum(work.charges.c.amount)).join(work.tasks).filter_by(kind="check")
        outcome.checks = float(tx.scalar(paid) or 0) / budget
    outcome.miou = _true_miou(load_model(project.store.get(key)), dataset)
    return outcome


class _Turns(threading.Event):
    """A stop signal on which its own thread, instead of sleeping, lets the vendors work."""

    def __init__(self, take_turns):
        super().__init__()
        self.take_turns, self.thread = take_turns, threading.current_thread()

    def wait(self, timeout=None):
        if threading.current_thread() is self.thread:
            return self.take_turns(timeout)
        return super().wait()


def _note_concerns(project, outcome):
    with project.ledger.read() as tx:
        for concern in standings.concerns(tx):
            outcome.named_in.setdefault(concern.vendor, rounds.published_count(tx))
            if concern.suspended:
                outcome.suspended_in.setdefault(concern.vendor, rounds.published_count(tx))


def _true_miou(model, dataset):
    count = len(dataset.classes)
    pairs = np.zeros((count, count))
    for image in dataset.val:
        whole = Region.whole(image.size_hw)
        truth = rasterise(dataset.answer(image, whole), whole, NO_LABEL)
        known = truth != NO_LABEL
        np.add.at(pairs, (truth[known], predict(model, dataset.load(image))[known]), 1)
    hits, present = pairs.diagonal(), pairs.sum(1) > 0
    return float(100 * (hits / (pairs.sum(0) + pairs.sum(1) - hits).clip(1))[present].mean())
