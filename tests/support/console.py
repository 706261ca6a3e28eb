"""A console over a small campaign, whose maps and labels are simple enough to check by hand."""

import io
import re
from dataclasses import replace
from decimal import Decimal
from html import unescape

import httpx
import numpy as np
from PIL import Image

from cereals.console import server
from cereals_common.geometry.regions import Region
from cereals_common.ledger import models, pool, rounds
from cereals_common.ledger.supervision import Supervisor
from cereals_common.quality.progress import Evaluation
from cereals_common.records import Candidate, PlannedTask
from cereals_common.round import Plan
from cereals_common.selection.maps import Maps
from cereals_common.selection.shards import write_shard
from cereals_common.settings.money import Budget
from cereals_common.settings.scoring import Scoring
from cereals_common.strategies import strategy_of
from tests.support.labeling import MONEY, blanket

FIRST, SECOND = Region(40, 80, 80, 120), Region(200, 300, 240, 340)


def open_office(office, **settings):
    return office.open(**MONEY | {"console": {"port": 0}} | settings)


def start(office, scorer=None):
    running = server.start(office.project, scorer)
    office.stack.callback(running.stop)
    return running


def visitor(office, running=None, signed_in=True):
    """An HTTP client that keeps cookies, as a browser does."""
    address = (running or start(office)).address
    client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60, verify=False)
    if signed_in:
        assert client.post("/sign-in", data={"token": office.project.console_token}).is_redirect
    office.stack.callback(client.close)
    return client


def send_form(client, action, **fields):
    csrf_token = re.search(r'name="csrf_token" value="(\w+)"', client.get("/").text)[1]
    return client.post(action, data={"csrf_token": csrf_token, **fields})


def words(reply, status=200):
    """What a person reads on a page."""
    assert reply.status_code == status, reply.text
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def pixels(reply):
    assert reply.status_code == 200, reply.text
    return np.asarray(Image.open(io.BytesIO(reply.content)))


def add_model(office, after_round, clicks, miou, iou=(0.5, 0.25, None), trained_on=0, **known):
    settings = office.project.settings
    recipe = models.TrainingOrder(
        model=settings.model,
        training=settings.training,
        classes=("a", "b", "c"),
        annotation_ids=(after_round,),
        validation_ids=(),
        pool_sample_ids=(),
        seed=0,
    )
    model = office.do(models.add, recipe, after_round, clicks, 1600, Decimal(clicks) / 100)
    key = f"models/{model.id}/scoring"
    fit = models.FitResult(
        "models/final", key, miou, iou, None, Evaluation(clicks=trained_on, **known)
    )
    office.do(models.finish, model.id, fit, 0.05)
    return model


def play_round(office, model=None, regions=(FIRST, SECOND), held=False):
    """Score image 1 if there is a model, and publish a task for each region.

    Both `FIRST` and `SECOND` are informative, and `SECOND` is dear.
    """
    office.do(rounds.start)
    round_ = office.ask(rounds.latest)
    plan = Plan(
        scoring=Scoring(measure="entropy", region_size=40, seed=0) if model else None,
        region_size=40,
        allowance=Budget(Decimal(50), "clicks"),
        regions=2,
        regions_per_task=1,
        vertex_density=0.01,
        fusion=strategy_of(office.project.settings.selection).fusion,
    )
    if model:
        information, clicks = np.full((2, 300, 400), 0.05, np.float32)
        information[FIRST.slices] = information[SECOND.slices] = 1
        clicks[SECOND.slices] = 2
        scored = office.ask(pool.get, 1), Maps(information[::4, ::4], clicks[::4, ::4], 4)
        shard = write_shard(office.project.store, "maps/", [scored], 40)
        office.do(rounds.add_shards, round_.number, [np.array([1])])
        [row] = office.ask(rounds.shards_of, round_.number)
        row = replace(row, maps_key=shard.maps_key, summary_key=shard.summary_key)
        office.do(rounds.commit_shard, round_.number, row, 1, 1)
    planned = [
        PlannedTask(1, (Candidate(1, region, 1, 1500 / rank, 10 * rank),))
        for rank, region in enumerate(regions, 1)
    ]
    office.publish(planned, round_.number, held=held)
    chosen = {"model_id": model and model.id, "plan": plan.model_dump_json()}
    office.do(rounds.advance, round_, "published", **chosen)


def supervise(office):
    """Mark the checks, as the coordinator does."""
    Supervisor(office.ledger, office.project.settings).run()


def label(vendor, count, annotator="ann", class_id=0):
    """Cover each of the next tasks with one class, for 4 clicks in 10 seconds."""
    for task in vendor.lease(count).tasks:
        vendor.submit(task, [blanket(class_id)], annotator, seconds=10)
