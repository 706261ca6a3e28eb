"""Leasing and submitting through one gateway process, with a million tasks in its ledger.

A quarter of the tasks are done, with their leases, annotations and charges; the rest are queued.
32 clients of one vendor, each on its own connection, lease one task and submit it, without pause;
every call is a durable commit. Clients, gateway and database share the machine. For scale, the
same clients also call the gateway's health check, which is gRPC with no work behind it.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path

import grpc
import numpy as np
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image
from sqlalchemy import insert, select

sys.path.append(str(Path(__file__).parents[1]))

from cereals.cli.terminal import print_table
from cereals.v1.labeling_pb2 import ReadImageRequest
from cereals.vendor.client import connect
from cereals_common.data.ingest import ingest
from cereals_common.ledger import charges, review, tasks, vendors
from cereals_common.ledger.schema.pool import images
from cereals_common.project import Project
from tests.support import large_ledger
from tests.support.commands import write_settings
from tests.support.gateway_process import GatewayProcess
from tests.support.labeling import blanket, lease_sheets, sheet, star
from tests.support.servers import Postgres

CLIENTS, IMAGES, FRAMES = 32, 1000, 8


def prepare(folder, url, count, total=None):
    """A project whose first images are real frames, as JPEG and then as PNG; and a token."""
    sections = {"ledger": {"url": url}, "gateway": {"requests_per_second": 1e6}}
    write_settings(folder, classes=["a", "b"], budget={"total": total}, **sections)
    project = Project.create(folder)
    frames = Path(os.environ["CEREALS_TEST_DATA"], "data/large-frames").resolve()
    (folder / "png").mkdir()
    for frame in sorted(frames.rglob("*.jpg")):
        Image.open(frame).save(folder / "png" / f"{frame.stem}.png", compress_level=3)
    for source in (frames, folder / "png"):
        ingest(project, str(source))
    with project.ledger.begin() as tx:
        real = tx.execute(select(images)).mappings().all()
        others = [{**real[0], "id": n + 1, "sha256": str(n)} for n in range(len(real), IMAGES)]
        tx.execute(insert(images), others)
        token = vendors.add(tx, "acme")
        done = count // 4 // large_ledger.PER_ROUND * large_ledger.PER_ROUND
        large_ledger.fill(tx, count, done, range(1, IMAGES + 1), vendor_id=1)
    return project, token, {row["sha256"]: Path(row["path"]).suffix for row in real}


def hammer(steps, seconds):
    """Repeat each step in a thread of its own; give the rate and the latencies in ms."""
    start = time.perf_counter()

    def repeat(step):
        taken = []
        while (began := time.perf_counter()) < start + seconds:
            step()
            taken.append(1000 * (time.perf_counter() - began))
        return taken

    with ThreadPoolExecutor(len(steps)) as threads:
        latencies = np.concatenate([*threads.map(repeat, steps)])
    return len(latencies) / (time.perf_counter() - start), latencies


def label(client, count=1):
    for task in client.lease(count).tasks:
        client.submit(task, [blanket(), star(task, 16)], "annotator")


def time_crops(client, suffixes, seconds):
    """Crops a second with 4 readers, and the median ms with one; no decoded image is reused."""
    given = [task for _ in range(IMAGES // 100) for task in client.lease(100).tasks]
    figures = {}
    for name, suffix in (("jpeg", ".jpg"), ("png", ".png")):
        own = [task for task in given if suffixes.get(task.picture.source_sha256) == suffix]
        read = partial(lambda turns: client.image(next(turns)), cycle(own))
        figures[f"{name}_crop_ms"] = np.median(hammer([read], seconds / 2)[1])
        figures[f"{name}_crops_per_second"] = hammer(4 * [read], seconds)[0]
    return figures


def time_questions(project, client, seconds):
    """The median ms for each picture of a question on a JPEG frame; no decoded image is reused."""
    with project.ledger.begin() as tx:
        frames = range(1, FRAMES + 1)
        tasks.publish(tx, [sheet(*((frame, 500, 900) for frame in frames))], project.settings, 1)
    [task], turns = lease_sheets(client).tasks, cycle(range(FRAMES))
    figures = {}
    for name in ("plain", "close_up", "context"):
        view = ReadImageRequest.View.Value(f"VIEW_{name.upper()}")
        read = partial(lambda view: client.image(task, next(turns), view), view)
        figures[f"question_{name}_ms"] = np.median(hammer([read], seconds / 2)[1])
    return figures


def time_queries(project):
    """What `cereals status` and a page of review ask of the ledger."""

    def ask():
        with project.ledger.read() as tx:
            tasks.counts(tx)
            charges.totals(tx, project.settings)
            review.listing(tx, 50)

    return np.median(hammer([ask], 0.5)[1])


def measure(project, token, suffixes, seconds):
    with GatewayProcess(project.folder) as gateway, ExitStack() as stack:
        clients = [stack.enter_context(connect(gateway.address, token)) for _ in range(CLIENTS)]
        steps = [partial(label, client) for client in clients]
        hammer(steps, 1)
        before = done_count(project)
        rate, latencies = hammer(steps, seconds)
        assert done_count(project) - before == len(latencies)
        batches, _ = hammer([partial(label, client, 20) for client in clients], seconds / 2)
        health = health_pb2_grpc.HealthStub(
            stack.enter_context(grpc.insecure_channel(gateway.address))
        )
        empty, _ = hammer(CLIENTS * [partial(health.Check, health_pb2.HealthCheckRequest())], 2)
        return {
            "tasks_per_second": rate,
            "p50_ms": np.median(latencies),
            "p99_ms": np.percentile(latencies, 99),
            "batched_tasks_per_second": 20 * batches,
            "empty_calls_per_second": empty,
            **time_questions(project, clients[0], seconds / 5),
            **time_crops(clients[0], suffixes, seconds / 5),
            "counts_and_totals_ms": time_queries(project),
            "peak_mb": peak_mb(gateway.process.pid),
        }


def done_count(project):
    with project.ledger.read() as tx:
        return tasks.counts(tx)["done"]


def peak_mb(pid):
    """The high-water mark where Linux keeps one, and elsewhere what is resident now."""
    if not (status := Path(f"/proc/{pid}/status")).exists():
        return psutil.Process(pid).memory_info().rss / 1e6
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true", help="in place of SQLite")
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--budget", help="a total that leases reserve from, as '1e9 clicks'")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_database() if options.postgresql else None
        figures = measure(
            *prepare(Path(folder), url, options.tasks, options.budget), options.seconds
        )
    figures = {name: round(float(value), 1) for name, value in figures.items()}
    if options.json:
        print(json.dumps(figures))
    else:
        print_table(("measure", "value"), figures.items())


if __name__ == "__main__":
    main()
