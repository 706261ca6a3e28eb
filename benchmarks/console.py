"""How long the console's pages take over HTTP with a million tasks, on SQLite and PostgreSQL.

The ledger is filled by SQL: rounds of 10,000 tasks, four tasks to an image, and nine tasks in ten
done by 20 annotators, 2% of them as checks and 1% rejected. No work is late, and one annotator has
only the oldest submission, so those two lists find nothing near the newest rows. Pictures are
fetched apart from their page, and are not timed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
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
from cereals_common.quality.progress import Evaluation
from tests.support import large_ledger
from tests.support.servers import Postgres

TARGET_MS = 300
POOL = (
    "INSERT INTO sources VALUES (1, '/pool', 1)",
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :images) "
    "INSERT INTO images (id, sha256, uri, source_id, path, height, width, look, role) "
    "SELECT i, '' || i, '/pool/' || i, 1, i || '.jpg', 1024, 2048, 0, 'pool' FROM n",
    "INSERT INTO files SELECT 1, path, '', id, NULL FROM images",
)
VARIETY = (
    "UPDATE annotations SET is_check = TRUE, agreement = 0.9 WHERE id % 49 = 0",
    "UPDATE tasks SET answer_id = id WHERE id % 49 = 0",
    "UPDATE annotations SET verdict = 'rejected' WHERE id % 101 = 0",
    "UPDATE annotations SET annotator = 'once' WHERE id = 1",
)


def fill(project, count):
    image_ids = range(1, count // 4 + 1)
    with project.ledger.begin() as tx:
        if not project.ledger.is_sqlite:  # checking foreign keys would slow the filling
            tx.execute(text("SET LOCAL session_replication_role = replica"))
        vendors.add(tx, "a")
        for statement in POOL:
            tx.execute(text(statement), {"images": len(image_ids)})
        large_ledger.fill(tx, count, count // 10 * 9, image_ids, vendor_id=1)
        for statement in VARIETY:
            tx.execute(text(statement))
        add_rounds(tx, project.settings, count // large_ledger.PER_ROUND, image_ids)
    if not project.ledger.is_sqlite:  # as autovacuum would have done
        with project.ledger.read() as tx:
            tx.execution_options(isolation_level="AUTOCOMMIT").execute(text("VACUUM ANALYZE"))


def add_rounds(tx, settings, count, image_ids):
    for number in range(1, count + 1):
        recipe = models.TrainingOrder(
            model=settings.model,
            training=settings.training,
            classes=settings.classes,
            annotation_ids=range(number),
            validation_ids=(),
            pool_sample_ids=(),
            seed=0,
        )
        model = models.add(tx, recipe, number, number, number, Decimal(number))
        fit = models.FitResult("", "", number / count, [0.5] * 19, None, Evaluation())
        models.finish(tx, model.id, fit, 1)
        rounds.start(tx)
        rounds.advance(tx, rounds.latest(tx), "published", model_id=model.id)
        if number > count - settings.retention.rounds:
            rounds.add_shards(tx, number, np.array_split(image_ids, len(image_ids) // 2000))


def time_pages(project, count, repeats):
    """Milliseconds for each visit to each page, the first included."""
    paths = [
        "/",
        "/rounds/5",
        "/rounds/5?rank=9950",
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
    with httpx.Client(
        base_url=f"http://{running.address}", headers=bearer, trust_env=False
    ) as client:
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
    parser.add_argument("--tasks", type=int, default=1_000_000, help="a multiple of 100,000")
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
