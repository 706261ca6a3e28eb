"""Separate services on PostgreSQL, MinIO and a two-node Ray, each of which a test may kill."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from cereals_common.data.dataset import open_dataset
from cereals_common.data.ingest import ingest
from cereals_common.project import Project
from tests.support.commands import CEREALS, as_typed, write_settings
from tests.support.direct import robot_working
from tests.support.models import TINY
from tests.support.servers import Minio, Postgres, free_port, wait_for

SHARD_SIZE = 2
# Whoever makes a matching write waits for the test, so that a fault lands exactly where it aims.
GATES = {
    "train": ("activity", "NEW.doing LIKE 'training:%'"),
    "checkpointed": ("models", "NEW.key IS NOT NULL"),
    "score": ("activity", f"NEW.doing = 'scoring' AND NEW.done >= {3 * SHARD_SIZE}"),
    "select": ("activity", "NEW.doing = 'selecting'"),
    "publish": ("rounds", "NEW.step = 'published'"),
    "published": ("activity", "NEW.doing LIKE '%approve%'"),
}
WAIT = """CREATE OR REPLACE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END'"""


class Installation:
    def __init__(self, folder, scenes, stack):
        self.folder, self.services = folder, {}
        self.postgres, self.minio = stack.enter_context(Postgres()), stack.enter_context(Minio())
        self.url, port = self.postgres.new_database(), free_port()
        write_settings(
            folder,
            ledger={"url": self.url},
            store=as_typed(self.minio.new_bucket()),
            internal_token="a-token-of-sixteen-letters",
            selector={"port": port, "address": f"127.0.0.1:{port}"},
            scorer={"min_replicas": 2, "max_replicas": 2, "cpus": 2, "shard_size": SHARD_SIZE},
            trainer={"light_fits": "ray-train"},
            round={"approval": True, "returned_share": 1},
            budget={"round": "60 clicks"},
            training=TINY["training"] | {"checkpoint_steps": 25},
        )
        names = (scenes / "classes.txt").read_text().split()
        self.project = Project.create(folder, [(name, None) for name in names])
        ingest(self.project, str(scenes / "train"))
        self.environment = os.environ | {"CEREALS_PROJECT": str(folder)}
        stack.callback(self._end)
        script, pipe = Path(__file__).with_name("two_nodes.py"), subprocess.PIPE
        self.ray = self._launch("ray", [sys.executable, "-P", script], stdin=pipe, stdout=pipe)
        self.environment |= json.loads(next(x for x in self.ray.stdout if x.startswith(b"{")))
        self.start("selector")
        self.start("coordinator")
        stack.enter_context(
            robot_working(self.project, open_dataset(scenes, self.project.settings))
        )

    def start(self, service):
        self._launch(service, [*CEREALS, "serve", service])

    def in_ray(self, title):
        """Ray's processes whose command line starts with, or whose name is, `title`."""
        found = []
        for process in self.ray.children(recursive=True):
            with suppress(psutil.Error):
                named = process.name() == title or " ".join(process.cmdline()).startswith(title)
                found += [process] * (named and process.status() != psutil.STATUS_ZOMBIE)
        return found

    @contextmanager
    def gate(self, step):
        """Gives a function that returns once the round has reached `step` and is held there."""
        table, condition = GATES[step]
        with psycopg.connect(self.url, autocommit=True) as sql:
            sql.execute(WAIT)
            for old in {name for name, _ in GATES.values()}:
                sql.execute(f"DROP TRIGGER IF EXISTS gate ON {old}")
            sql.execute("SELECT pg_advisory_lock(1)")
            when = f"FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION wait()"
            sql.execute(f"CREATE TRIGGER gate BEFORE UPDATE ON {table} {when}")
            held = (
                "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted"
            )
            yield lambda: wait_for(lambda: sql.execute(held).fetchone(), seconds=400)

    def _launch(self, name, command, **pipes):
        with (self.folder / f"{name}.log").open("a") as log:
            streams = {"stdout": log, "stderr": log} | pipes
            self.services[name] = psutil.Popen(command, env=self.environment, **streams)
        return self.services[name]

    def _end(self):
        for service in self.services.values():
            with suppress(psutil.Error):
                for process in [*service.children(recursive=True), service]:
                    with suppress(psutil.Error):
                        process.kill()
