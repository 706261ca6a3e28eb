"""How long the console's pages take over HTTP with a million tasks, on SQLite and PostgreSQL.

The ledger is filled by SQL: 20 rounds, four tasks to an image, nine tasks in ten done by 100
annotators of 4 vendors, 2% of them checks and 1% rejected. No work is late, and one annotator has
only the oldest submission, so those two lists find nothing near the newest rows. Pictures are
fetched apart from their page, and are not timed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
import zlib
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import httpx
import numpy as np
from sqlalchemy import text

sys.path.append(str(Path(__file__).parents[1]))

from cereals.console import server
from cereals_common.ledger import models, rounds, vendors
from cereals_common.project import Project
from tests.support.servers import Postgres

ROUNDS, TARGET_MS = 20, 300
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {last}) "
FILL = (
    "INSERT INTO sources VALUES (1, '/pool', 1)",
    COUNTING + "INSERT INTO images (id, sha256, uri, source_id, path, height, width, look, role) "
    "SELECT i, '' || (1000000000 + i), '/pool/' || i, 1, i || '.jpg', 1024, 2048, 0, 'pool' "
    "FROM n WHERE i <= {last} / 4",
    "INSERT INTO files SELECT 1, path, '', id, NULL FROM images",
    COUNTING + "INSERT INTO tasks (id, name, image_id, round_number, rank, kind, state, "
    "candidates, pixels, currency, fee, per_click, max_price, max_clicks, skips) "
    "SELECT i, '' || (1000000000 + i), (i + 3) / 4, (i - 1) / {each} + 1, (i - 1) % {each} + 1, "
    "CASE WHEN i % 50 = 0 THEN 'check' ELSE 'train' END, "
    "CASE WHEN i <= {done} THEN 'done' ELSE 'queued' END, "
    "'[[1, [64, 64, 128, 128], 1.0, 900.0, 21.0]]', 4096, '', 0, 1000000, 99000000, 99, 0 FROM n",
    "INSERT INTO annotations (id, image_id, created_at, verdict, reason, trusted, is_check, "
    "agreement, clicks, pixels, task_id, vendor_id, annotator, seconds, shapes) "
    "SELECT id, image_id, 1.8e9, CASE WHEN id % 101 = 0 THEN 'rejected' ELSE 'accepted' END, '', "
    "id % 997 = 0, kind = 'check', CASE WHEN kind = 'check' THEN 0.9 END, 20, 4096, id, "
    "id / 50 % 4 + 1, CASE WHEN id = 1 THEN 'once' ELSE 'person ' || id / 200 % 25 END, 40, "
    ":shapes FROM tasks WHERE id <= {done}",
    "INSERT INTO patches SELECT id, 0, 64, 64, 128, 128, 20, :labels, NULL FROM annotations",
    "INSERT INTO tallies (round_number, currency, vendor_id, by_vendor, held, queued, leased, "
    "done, skipped, withdrawn, spent, clicks, paid_clicks, pixels, reserved, reserved_clicks, "
    "reserved_pixels) SELECT number, '', id, TRUE, 0, 0, 0, {each} / 4, 0, 0, 0, 0, 0, 0, 0, 0, 0 "
    "FROM rounds, vendors",
)


def fill(project, count):
    settings = project.settings
    sizes = {"last": count, "each": count // ROUNDS, "done": count * 9 // 10}
    blobs = {"shapes": bytes(200), "labels": zlib.compress(bytes(4096))}
    with project.ledger.begin() as tx:
        for name in "abcd":
            vendors.add(tx, name)
        for number in range(1, ROUNDS + 1):
            recipe = models.Recipe(
                model=settings.model,
                training=settings.training,
                classes=settings.classes,
                annotation_ids=range(number),
                validation_ids=(),
                pool_sample_ids=(),
                seed=0,
            )
            model = models.add(tx, recipe, number, number * count, number, Decimal(number))
            models.finish(tx, model.id, models.Fit("", "", number / 30, [0.5] * 19, None), 1)
            rounds.start(tx)
            rounds.advance(tx, rounds.latest(tx), "published", model_id=model.id)
            if number > ROUNDS - settings.retention.rounds:
                shards = np.array_split(np.arange(1, count // 4 + 1), count // 8000 + 1)
                rounds.add_shards(tx, number, shards)
        for statement in FILL:
            tx.execute(text(statement.format(**sizes)), blobs)
        if not project.ledger.is_sqlite:  # as autovacuum would have
            tx.execute(text("ANALYZE"))


def time_pages(project, count, repeats):
    """Milliseconds for each visit to each page, the first included."""
    paths = [
        "/",
        "/rounds/10",
        f"/rounds/10?rank={count // ROUNDS - 50}",
        f"/images?first={count // 8}",
        f"/images/{count // 8}",
        "/review",
        "/review?show=rejected",
        "/review?show=late",
        "/review?show=all&before=100",
        "/review?vendor=a",
        "/review?vendor=a&annotator=once",
        f"/review/{count // 2}",
        "/quality",
    ]
    running, found = server.start(project), {path: [] for path in paths}
    bearer = {"Authorization": f"Bearer {project.console_token}"}
    with httpx.Client(base_url=f"http://{running.address}", headers=bearer, timeout=60) as client:
        client.get("/sign-in")
        for path in paths * repeats:
            started = time.perf_counter()
            client.get(path).raise_for_status()
            found[path].append(1000 * (time.perf_counter() - started))
    running.stop()
    return found


def new_project(folder, url=None):
    settings = {"console": {"port": 0}, "ledger": {"url": url}, "classes": [*"abcdefghijklmnopqrs"]}
    (folder / "cereals.yaml").write_text(json.dumps(settings))
    return Project.create(folder)


def measure(kind, count, repeats):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = stack.enter_context(Postgres()).new_database() if kind == "postgresql" else None
        project = new_project(folder, url)
        stack.callback(project.ledger.close)
        fill(project, count)
        return {
            path: {"median_ms": statistics.median(times), "slowest_ms": max(times)}
            for path, times in time_pages(project, count, repeats).items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--ledger", choices=["sqlite", "postgresql"], action="append")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    kinds = options.ledger or ["sqlite", "postgresql"]
    pages = {kind: measure(kind, options.tasks, options.repeats) for kind in kinds}
    slowest = max(page["slowest_ms"] for each in pages.values() for page in each.values())
    if options.json:
        print(json.dumps({"tasks": options.tasks, "slowest_ms": slowest, "pages": pages}))
        return
    print(f"{'median and slowest, ms':<34}" + "".join(f"{kind:>16}" for kind in kinds))
    for path in pages[kinds[0]]:
        cells = ("{median_ms:10.0f}{slowest_ms:6.0f}".format(**pages[k][path]) for k in kinds)
        print(f"{path:<34}" + "".join(cells))
    print(f"Slowest with {options.tasks:,} tasks: {slowest:.0f} ms; the target is {TARGET_MS}.")


if __name__ == "__main__":
    main()
