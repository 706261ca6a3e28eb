"""Three whole rounds on a large pool of small images, through Ray, PostgreSQL and MinIO.

The robot answers only once the whole pool is indexed, so that later rounds rank all of it.
"""

import os
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress

import psutil

from benchmarks.round_parts.polygons import CLASSES, Answers, write_pool
from cereals_common.ledger import activity, models, pool, rounds
from cereals_common.project import Project
from tests.support.commands import CEREALS, as_typed, write_settings
from tests.support.direct import robot_working, task_counts
from tests.support.servers import Minio, Postgres


class Meter:
    """Adds up each step's seconds, and the CPU seconds and peak memory of each part in it."""

    def __init__(self):
        self.steps = defaultdict(
            lambda: {"seconds": 0.0, "cpu_seconds": Counter(), "peak_mb": Counter()}
        )
        self._cpu, self._at = {}, time.perf_counter()

    def sample(self, step):
        """Wait a moment, and put what has happened since the last sample down to `step`."""
        time.sleep(1)
        figures, memory = self.steps[step], Counter()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error), process.oneshot():
                part, cpu, held = (
                    part_of(process),
                    sum(process.cpu_times()[:2]),
                    process.memory_info(),
                )
                figures["cpu_seconds"][part] += cpu - self._cpu.get(process, 0)
                memory[part] += (held.rss - held.shared) // 10**6
                self._cpu[process] = cpu
        figures["peak_mb"] |= memory | Counter(all=memory.total())
        figures["seconds"] += (now := time.perf_counter()) - self._at
        self._at = now


def part_of(process):
    if process.name() in ("postgres", "minio"):
        return process.name()
    if process.name().startswith("ray::ServeRepl"):
        return "scorer"
    return "command" if process.ppid() == os.getpid() else "ray"


def step_of(project):
    with project.ledger.read() as tx:
        doing, latest = activity.get(tx).doing.partition(":")[0], rounds.latest(tx)
    if doing.startswith("waiting"):
        return "waiting"
    if latest and latest.step != "published":
        return f"round {latest.number}: {doing or 'starting'}"
    return doing or "starting"


def measure(root, kept, count):
    write_pool(images := kept / f"pool-{count}", count, (64, 64))
    with ExitStack() as stack:
        postgres, minio = stack.enter_context(Postgres()), stack.enter_context(Minio())
        places = {"ledger": {"url": postgres.new_database()}, "store": as_typed(minio.new_bucket())}
        write_settings(root, round={"returned_share": 1}, validation={"group": "none"}, **places)
        project, meter = Project.create(root, [(name, None) for name in CLASSES]), Meter()

        def launch(*arguments):
            command = subprocess.Popen([*CEREALS, *arguments], cwd=root, stdout=sys.stderr)
            stack.callback(command.wait)
            stack.callback(command.send_signal, signal.SIGINT)
            return command

        ingest = launch("ingest", images)
        while ingest.poll() is None:
            meter.sample("ingest")
        run, started, first_tasks, robot = launch("run", "--rounds", "3"), time.time(), None, False
        while run.poll() is None:
            if (step := step_of(project)) not in meter.steps:
                print(time.strftime("%X"), step, file=sys.stderr)
            meter.sample(step)
            if first_tasks is None and task_counts(project)["queued"]:
                first_tasks = time.time() - started
            if step == "waiting" and not robot:
                robot = True
                stack.enter_context(robot_working(project, Answers.of(project)))
        assert ingest.returncode == run.returncode == 0
        with project.ledger.read() as tx:
            return {
                "images": pool.count(tx),
                "run_to_first_tasks_seconds": first_tasks,
                "images_scored": [each.images_scored for each in rounds.history(tx)],
                "tasks": [sum(task_counts(project, number).values()) for number in (1, 2, 3)],
                "miou": [model.miou for model in models.history(tx)],
                "index_mb": sum(entry.size for entry in project.store.list("index/")) / 1e6,
                "steps": dict(meter.steps),
            }
