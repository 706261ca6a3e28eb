"""The installed chart boots the product, and carries a campaign through an operator's bad week.

Helm, the API server, PostgreSQL, MinIO, Ray and Prometheus are real. The pods are local
processes. The tests share one installation, and each goes on from where the last one ended.
"""

import itertools
import json
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import psycopg
import pytest

from cereals import wire
from cereals.vendor.client import connect
from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.settings import Settings
from cereals_common.storage.s3 import S3Store
from tests.support import chart
from tests.support.kuberay import Operator
from tests.support.kubernetes import ControlPlane, Namespace
from tests.support.models import TINY
from tests.support.pods import Node, Pod
from tests.support.prometheus import Prometheus, alert_rules, panel_queries
from tests.support.servers import ROOT, Minio, Postgres, program

PASSWORD = "p@ss/w:rd#{1}"
NEXT_MIGRATION = """
import time
from alembic import op

revision, down_revision = "9999", "{newest}"

def upgrade():
    time.sleep(2)  # for the other pods to arrive
    op.execute("CREATE TABLE migrated AS SELECT now()")
    op.execute("ALTER TABLE annotations ADD COLUMN mood text")
"""


def next_release(folder):
    """The variables of an image whose ledger has one more migration."""
    shutil.copytree(ROOT / "cereals_common", folder / "cereals_common")
    versions = folder / "cereals_common/ledger/migrations/versions"
    newest = max(versions.glob("0*.py")).name[:4]
    (versions / "9999_next.py").write_text(NEXT_MIGRATION.format(newest=newest))
    return {"PYTHONPATH": str(folder)}


class Installation:
    def __init__(self, stack, shared, folder):
        self.folder, self.receipts = folder, {}
        generate_scenes(folder / "scenes", 24, seed=0)
        self.dataset = open_dataset(folder / "scenes", Settings())
        plane = stack.enter_context(ControlPlane())
        plane.install_kuberay_crds(shared)
        self.namespace = Namespace(plane)
        images = {"cereals:1": {}, "cereals:2": next_release(folder / "next")}
        claims = {"frames": folder / "scenes/train/images"}
        self.postgres, self.minio = stack.enter_context(Postgres()), stack.enter_context(Minio())
        self.node = stack.enter_context(Node(self.namespace, folder, images, claims))
        self.gateway = self.node.expose("cereals-gateway", 50051).server_address
        self.values = self._provide()
        self.monitoring = chart.render({"monitoring": {"enabled": True}})
        self.prometheus = stack.enter_context(Prometheus(self.monitoring))
        self.deploy("1")
        self.operator = stack.enter_context(Operator(self.node))
        self.node.roll_out()
        token = json.loads(self.node.cereals("vendor", "add", "acme", "--json"))["token"]
        tls = grpc.ssl_channel_credentials((folder / "tls.crt").read_bytes())
        self.vendor = stack.enter_context(connect(f"{self.gateway[0]}:50051", token, tls))

    def _provide(self):
        """Do what the operations guide asks for before an install, and return the values."""
        subprocess.run(
            f"{program('openssl')} req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt "
            f"-subj /CN=test -addext subjectAltName=IP:127.0.0.1,IP:{self.gateway[0]}".split(),
            cwd=self.folder,
            check=True,
            capture_output=True,
        )
        tls = {name: (self.folder / name).read_text() for name in ("tls.crt", "tls.key")}
        self._secure_postgres(tls)
        self.bucket = self.minio.new_bucket()
        secrets = {
            "cereals": dict.fromkeys(["internal-token", "console-token", "auth_token"], "t" * 32),
            "database": {"word": PASSWORD},
            "bucket": {"id": self.minio.access_key, "key": self.minio.secret_key},
            "tls": tls,
        }
        for name, data in secrets.items():
            self.namespace.create("Secret", {"name": name}, stringData=data)
        self.namespace.create("ConfigMap", {"name": "ca"}, data={"ca.pem": tls["tls.crt"]})
        claim = {"persistentVolumeClaim": {"claimName": "frames"}}
        return {
            "settings": TINY
            | {
                "classes": self.dataset.classes,
                "sources": {"frames": {"url": "/frames"}},
                "selection": {"region_size": 16},
                "budget": {"total": "1000000 clicks", "round": "4000 clicks"},
                "round": {"approval": True, "returned_share": 0.1},
                "kubernetes": {"poll_seconds": 0.5},
            },
            "volumes": [{"name": "frames", "mountPath": "/frames", **claim}],
            "caConfigMap": "ca",
            "postgresql": {
                "bundled": {"enabled": False},
                "host": "127.0.0.1",
                "port": self.postgres.port,
                "user": "app",
                "existingSecret": "database",
                "passwordKey": "word",
                "caKey": "ca.pem",
            },
            "s3": {
                "bundled": {"enabled": False},
                "endpoint": self.bucket.endpoint,
                "url": self.bucket.url,
                "existingSecret": "bucket",
                "accessKeyKey": "id",
                "secretKeyKey": "key",
            },
            "gateway": {"tls": {"existingSecret": "tls"}},
            "scorer": {"cpus": 1},
            "trainer": {"cpus": 1},
        }

    def _secure_postgres(self, tls):
        """The product's account gets in only with TLS and its password."""
        data = self.postgres.folder / "data"
        for name, text in tls.items():
            path = data / name.replace("tls", "server")
            path.write_text(text)
            path.chmod(0o600)
            shutil.chown(path, data.owner())
        rules = "hostssl all app all scram-sha-256\nhost all cereals all trust\n"
        (data / "pg_hba.conf").write_text(rules)
        self.sql(f"CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'", "postgres")
        self.sql("CREATE DATABASE cereals OWNER app", "postgres")
        self.sql("ALTER SYSTEM SET ssl = on")
        self.sql("SELECT pg_reload_conf()")

    def deploy(self, tag):
        self.namespace.deploy(self.values | {"image": {"tag": tag}})

    def sql(self, statement, database="cereals"):
        with psycopg.connect(self.postgres.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    def wait_for(self, condition):
        return self.operator.wait_for(
            lambda: self.prometheus.discover(self.node.pods[:]) or condition()
        )

    def wait_for_round(self, number, step):
        self.wait_for(lambda: (number, step) in self.sql("SELECT number, step FROM rounds"))

    def label(self, task):
        [image] = (i for i in self.dataset.train if i.sha256 == task.picture.source_sha256)
        top, left = task.picture.source_y, task.picture.source_x
        [region] = map(wire.read_region, task.regions)
        shapes = self.dataset.answer(image, region.shifted(top, left))
        assert self.vendor.image(task).startswith(b"\x89PNG")
        drawn = wire.write_shapes(shape.shifted(-top, -left) for shape in shapes)
        receipt = self.vendor.submit(task, drawn)
        self.receipts[int(receipt.submission.split("/")[1])] = receipt.clicks

    @contextmanager
    def vendor_at_work(self):
        """It labels all the while, and holds one lease from before until after."""
        done, before = threading.Event(), len(self.receipts)

        def work():
            while not done.wait(1):
                [task] = self.vendor.lease(1).tasks
                self.label(task)

        [held] = self.vendor.lease(1).tasks
        with ThreadPoolExecutor() as pool:
            working = pool.submit(work)
            try:
                yield
            finally:
                done.set()
            working.result()
        assert len(self.receipts) > before
        self.label(held)

    def assert_nothing_is_lost(self):
        assert dict(self.sql("SELECT id, clicks FROM annotations")) == self.receipts
        assert sorted(self.sql("SELECT annotation_id, clicks FROM charges")) == sorted(
            self.receipts.items()
        )


@pytest.fixture(scope="module")
def cluster(shared, tmp_path_factory):
    with ExitStack() as stack:
        yield Installation(stack, shared, tmp_path_factory.mktemp("cluster"))


def test_first_round_is_published_with_no_command_but_the_install(cluster):
    cluster.wait_for_round(1, "published")
    status = cluster.node.status()
    assert (status["images"], status["rounds"]) == (24, 1)
    assert status["tasks"]["held"] > 100
    cluster.node.cereals("approve")


def test_helm_test_passes(cluster):
    pod = Pod(cluster.node, chart.find(cluster.namespace.manifests(), "Pod", "test"))
    assert pod.start(pod.containers[0]).wait() == 0, pod.log.read_text()


def test_upgrade_in_mid_round_migrates_once_and_adopts_the_job(cluster):
    cluster.operator.may_submit.clear()
    for task in cluster.vendor.lease(cluster.node.status()["tasks"]["queued"] // 8).tasks:
        cluster.label(task)
    cluster.wait_for(lambda: cluster.operator.jobs)
    with cluster.vendor_at_work():
        cluster.deploy("2")
        cluster.node.roll_out()
    assert len(cluster.sql("SELECT * FROM migrated")) == 1
    cluster.node.stop("selector")  # which keeps the round at its last step, for the next test
    cluster.operator.may_submit.set()
    cluster.wait_for_round(2, "select")
    assert len(cluster.operator.jobs) == 1
    assert cluster.namespace.get("rayjobs") == []
    cluster.assert_nothing_is_lost()


def test_rollback_runs_on_the_newer_schema(cluster):
    with cluster.vendor_at_work():
        cluster.namespace.helm("rollback", "cereals")
        cluster.node.roll_out("gateway", "console", "coordinator")
    assert cluster.node.deployments["gateway"].containers[0]["image"] == "cereals:1"
    assert cluster.sql("SELECT version_num FROM alembic_version") == [("9999",)]
    cluster.assert_nothing_is_lost()


def test_restored_backup_finishes_its_round_with_the_maps_gone(cluster):
    dump, url = cluster.folder / "backup", cluster.postgres.url("cereals")
    subprocess.run([program("pg_dump"), "--format=custom", "--file", dump, url], check=True)
    cluster.node.stop("gateway", "console", "coordinator")
    cluster.sql("DROP DATABASE cereals WITH (FORCE)", "postgres")
    store = S3Store(cluster.bucket.url, cluster.bucket)
    lost = [entry.key for entry in store.list("") if not entry.key.startswith("images/")]
    assert {"maps", "models"} <= {key.split("/")[0] for key in lost}
    for key in lost:
        store.delete(key)

    cluster.sql("CREATE DATABASE cereals OWNER app", "postgres")
    subprocess.run([program("pg_restore"), "--dbname", url, dump], check=True)
    cluster.node.roll_out()
    cluster.wait_for_round(2, "published")
    status = cluster.node.status()
    assert status["tasks"]["held"] > 0
    assert status["miou"] is not None
    cluster.assert_nothing_is_lost()


def test_prometheus_has_every_series_that_an_alert_or_a_panel_names(cluster):
    panels = panel_queries(cluster.monitoring)
    queries = panels + [rule["expr"] for rule in alert_rules(cluster.monitoring)]
    selectors = {found for query in queries for found in re.findall(r"\w+\{.*?\}", query)}
    # A healthy vendor has made no failed call.
    selectors = {re.sub(r', code!~".*"', "", selector) for selector in selectors}
    cluster.wait_for(lambda: cluster.prometheus.query("cereals_rounds == 2"))
    missing = [s for s in selectors if not cluster.prometheus.query(f"last_over_time({s}[1h])")]
    assert missing == []
    assert [panel for panel in panels if not cluster.prometheus.query(f"({panel})[1h:5s]")] == []
    for counter in ("scorer_images_total", "selector_maps_opened_total", "trainer_progress_ratio"):
        assert cluster.wait_for(
            lambda name=counter: cluster.prometheus.query(f"max_over_time(cereals_{name}[1h]) > 0")
        )


def test_services_log_json_and_write_only_to_their_scratch_volumes(cluster):
    pods = [pod for pod in cluster.node.pods if "readinessProbe" in pod.containers[0]]
    lines = [*itertools.chain(*(pod.log.read_text().splitlines() for pod in pods))]
    assert lines
    for line in lines:
        assert {"time", "level", "message"} <= json.loads(line).keys()
        assert PASSWORD not in line
    for pod in cluster.node.pods:
        if config := pod.paths.get("/etc/cereals"):
            assert len([*config.iterdir()]) == 3
