"""The work around the encoder for each 64×64 image, with the tests' tiny model, untrained.

A coordinator's own code has Ray Serve index a pool of distinct images, and then make all their
maps, with PostgreSQL and MinIO. Times are the CPU milliseconds of all those processes together;
`around` leaves out what the encoder takes alone.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import torch

sys.path.append(str(Path(__file__).parents[1]))

from benchmarks.round_parts.polygons import CLASSES, write_pool
from cereals.cli.terminal import print_table
from cereals.coordinator.campaign import LedgerCampaign
from cereals.coordinator.steps import RemoteCompute, Steps
from cereals.local_ray import local_ray
from cereals.scorer import app
from cereals.scorer_client import ScorerClient
from cereals_common.data.ingest import ingest
from cereals_common.geometry.regions import Region
from cereals_common.ledger import pool, rounds
from cereals_common.models.build import build_model
from cereals_common.project import Project
from cereals_common.scoring.pipeline import batch_length
from cereals_common.settings.scoring import Scoring, ScoringSettings
from cereals_common.strategies.schedule import Schedule
from tests.support.commands import as_typed, write_settings
from tests.support.models import TINY_MODEL
from tests.support.servers import Minio, Postgres

SIZE_HW = (64, 64)


def cpu_seconds():
    total = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total


@torch.inference_mode()
def encoder_ms(batches=60):
    torch.set_num_threads(1)
    model = build_model(TINY_MODEL, CLASSES)
    length = batch_length(model, SIZE_HW, ScoringSettings())
    pixels = torch.randint(256, (length, *SIZE_HW, 3), dtype=torch.uint8).movedim(-1, 1)
    model.encode(pixels)
    start = time.process_time()
    for _ in range(batches):
        model.encode(pixels)
    return 1000 * (time.process_time() - start) / (batches * length)


def scoring_step(steps):
    """A round's scoring of the whole pool, ready to run."""
    with steps.project.ledger.begin() as tx:
        rounds.start(tx)
        started = rounds.latest(tx)
    campaign = LedgerCampaign(steps.project, started, steps.scorer, steps.report, str, None)

    def score():
        plan = Schedule().size_round(campaign.state())
        plan = plan.model_copy(update={"scoring": Scoring(region_size=plan.region_size)})
        campaign.save_plan(plan, None)
        RemoteCompute(steps, campaign, 0).score(plan)
        assert campaign.round.images_scored == len(campaign.selectable)

    return score


def measure(root, count):
    write_pool(root / "pool", count, SIZE_HW)
    figures = {"images": count, "encoder_ms": encoder_ms()}
    with ExitStack() as stack:
        postgres, minio = stack.enter_context(Postgres()), stack.enter_context(Minio())
        places = {"ledger": {"url": postgres.new_database()}, "store": as_typed(minio.new_bucket())}
        write_settings(root, scorer={"cpus": 1}, selection={"region_size": 32}, **places)
        project = Project.create(root, [(name, None) for name in CLASSES])
        assert ingest(project, str(root / "pool")).new == count
        stack.enter_context(local_ray())
        scorer = ScorerClient(app.start(project), project.internal_token)
        with project.ledger.read() as tx:
            scorer.embed(None, [(pool.get(tx, 1), Region.whole(SIZE_HW))])  # loads torch
        steps = Steps(project, None, scorer, None, lambda *_: None)
        works = {"indexing": lambda: steps.indexer.extend(math.inf), "scoring": scoring_step(steps)}
        for name, work in works.items():
            start = cpu_seconds()
            work()
            figures[f"{name}_ms"] = 1000 * (cpu_seconds() - start) / count
            figures[f"{name}_around_ms"] = figures[f"{name}_ms"] - figures["encoder_ms"]
    return {name: round(value, 2) for name, value in figures.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measured = measure(Path(scratch), options.images)
    if options.json:
        print(json.dumps(measured))
    else:
        print_table(("measure", "value"), measured.items())
