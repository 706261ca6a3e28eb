"""A round survives the loss of any one part at any step. Each test plays one more round."""

import itertools
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from prometheus_client.multiprocess import MultiProcessCollector
from sqlalchemy import select

from cereals_common.errors import CerealsError
from cereals_common.ledger import activity, models, rounds, tasks
from cereals_common.ledger.schema import work
from tests.support.installation import GATES, Installation
from tests.support.servers import wait_for

REPLICA, WORKER = "ray::ServeReplica", "ray::RayTrainWorker"
IN_CI = {
    "coordinator": "score",
    "replica": "score",
    "worker": "checkpointed",
    "node": "train",
    "selector": "select",
    "minio": "select",
    "postgres": "publish",
}
STEPS = {"worker": ("train", "checkpointed")}  # there is none at other steps
CASES = [
    pytest.param(part, step, marks=[] if IN_CI[part] == step else [pytest.mark.long])
    for part, step in itertools.product(IN_CI, GATES)
    if part == "coordinator" or step in STEPS.get(part, ("train", "score", "select", "publish"))
]


@pytest.fixture(scope="module")
def system(tmp_path_factory, scenes):
    with ExitStack() as stack:
        system = Installation(tmp_path_factory.mktemp("faults"), scenes, stack)
        wait_until_held(system, 1)
        yield system


def read(system, query, *arguments):
    with system.project.ledger.read() as tx:
        return query(tx, *arguments)


def wait_until_held(system, number):
    def held():
        return f"approve` of round {number}'" in read(system, activity.get).doing

    wait_for(held, seconds=400, errors=CerealsError)


def kill(system, part):
    """Returns what brings it back, where nothing does so by itself."""
    if part in ("coordinator", "selector"):
        system.services[part].kill()
        system.services[part].wait()
        return lambda: system.start(part)
    if part in ("minio", "postgres"):
        getattr(system, part).stop()
        return getattr(system, part).start
    titles = {"replica": [REPLICA], "worker": [WORKER], "node": [WORKER, REPLICA]}[part]
    victim = wait_for(lambda: [process for title in titles for process in system.in_ray(title)])[0]
    if part == "node":
        raylet = next(parent for parent in victim.parents() if parent.name() == "raylet")
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
        return lambda: (system.ray.stdin.write(b"\n"), system.ray.stdin.flush())
    victim.kill()
    return lambda: None


def finished_shards(system, number):
    keys = {shard.maps_key for shard in read(system, rounds.shards_of, number)}
    return {entry for entry in system.project.store.list(f"maps/{number}/") if entry.key in keys}


def approve(system):
    with system.project.ledger.begin() as tx:
        tasks.approve(tx)
        return rounds.published_count(tx) + 1


@pytest.mark.parametrize(("part", "step"), CASES)
def test_the_round_resumes_skips_finished_shards_and_publishes_once(system, part, step):
    log = system.folder / "coordinator.log"
    with system.gate(step) as reached:
        number = approve(system)
        if step == "published":
            wait_for(lambda: read(system, rounds.published_count) == number, seconds=400)
        reached()
        finished, complaints = finished_shards(system, number), log.read_text().count("warning")
        revive = kill(system, part)
    if part in ("selector", "minio", "postgres") and step not in ("publish", "published"):
        wait_for(lambda: log.read_text().count("warning") > complaints, seconds=400)
    revive()
    wait_until_held(system, number)

    assert len(finished) >= 3 or step in ("train", "checkpointed")
    assert finished <= finished_shards(system, number), "a finished shard was written again"
    round_, shards = read(system, rounds.latest), read(system, rounds.shards_of, number)
    assert (round_.number, round_.step) == (number, "published")
    assert round_.images_scored == sum(len(shard.image_ids) for shard in shards) > 0
    assert len(read(system, models.history)) == number - 1
    query = select(work.tasks.c.rank).filter_by(round_number=number).order_by(work.tasks.c.rank)
    ranks = read(system, lambda tx: [*tx.scalars(query)])
    assert ranks and ranks == [*range(1, len(ranks) + 1)]


def test_scoring_spreads_over_both_nodes(system):
    wait_for(lambda: len(system.in_ray(REPLICA)) == 2)
    written = Path(system.environment["METRICS"])

    def nodes_that_scored():
        return {
            replica.ppid()
            for replica in system.in_ray(REPLICA)
            for file in written.glob(f"counter_{replica.pid}.db")
            if dict(scored_counts(file)).get("cereals_scorer_images_total")
        }

    for _ in range(3):  # a replica that was just replaced may need a moment
        if len(nodes_that_scored()) < 2:
            wait_until_held(system, approve(system))
    assert len(nodes_that_scored()) == 2


def scored_counts(file):
    for metric in MultiProcessCollector.merge([str(file)]):
        yield from ((sample.name, sample.value) for sample in metric.samples)
