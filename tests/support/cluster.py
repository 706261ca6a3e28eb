"""A trial installation on the cluster of `KUBECONFIG`, made as docs/operations.md says.

A vendor works on it from outside, through a node's port, for as long as it lives.
"""

import json
import os
import secrets
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import grpc
import psycopg
from kubernetes import client, config

from cereals import wire
from cereals.vendor.client import connect
from cereals_common.data.dataset import open_dataset
from cereals_common.settings import Settings
from cereals_common.settings.deployment import StoreSettings
from cereals_common.storage.s3 import S3Store
from tests.support.chart import CHART
from tests.support.servers import free_port, program, wait_for

KEYS = "internal-token console-token auth_token postgresql-password s3-access-key s3-secret-key"
REGIONS = {
    "selection": {"strategy": "value-per-click", "region_size": 32},
    "budget": {"total": "1000000 clicks", "round": "4000 clicks"},
    "round": {"approval": True, "returned_share": 0.01},
}
PAGE_HOST = "questions.example.com"
_SECONDS_PER_TASK = 4
_PATIENCE_SECONDS = 1500


def run(name, *arguments, stdin=b""):
    ended = subprocess.run([program(name), *map(str, arguments)], input=stdin, capture_output=True)
    assert ended.returncode == 0, (ended.stdout + ended.stderr).decode()
    return ended.stdout


class Release:
    """Entering it installs `chart` in a new namespace, and ingests the dataset's images."""

    def __init__(self, folder, dataset, chart, values_file, settings):
        self.folder, self.root, self.dataset = folder, dataset, open_dataset(dataset, Settings())
        self.chart, self.values_file, self.settings = chart, values_file, settings
        self.namespace = f"cereals-test-{secrets.token_hex(3)}"
        self.secret = {key: secrets.token_hex(16) for key in KEYS.split()}
        self.receipts, self.work, self.forwards, self.hurry = {}, None, {}, False
        self.api = client.CoreV1Api(config.new_client_from_config(os.environ["KUBECONFIG"]))

    def __enter__(self):
        with ExitStack() as self.stack:
            run("kubectl", "create", "namespace", self.namespace)
            self.stack.callback(run, "kubectl", "delete", "namespace", self.namespace)
            self._prepare()
            started = time.monotonic()
            self.deploy("install")
            images = sorted((self.root / "train/images").iterdir())
            self.bucket("pool").create_bucket()
            for image in images:
                self.bucket("pool").put(image.name, image.read_bytes())
            self.cereals("ingest", "s3://pool")
            self.token = json.loads(self.cereals("vendor", "add", "acme", "--json"))["token"]
            self.wait_for_step(1, "published")
            self.seconds_to_first_task = time.monotonic() - started
            self.start_vendor()
            self.stack.callback(self.stop_vendor)
            self.stack = self.stack.pop_all()
        return self

    def __exit__(self, *_):
        self.stack.close()

    def _prepare(self):
        """Make the namespace restricted, and give it its Secrets."""
        enforce = "pod-security.kubernetes.io/enforce=restricted"
        self.kubectl("label", "namespace", self.namespace, enforce)
        lines = "\n".join(map("=".join, self.secret.items())).encode()
        generic = ("create", "secret", "generic", "cereals", "--from-env-file=/dev/stdin")
        self.kubectl(*generic, stdin=lines)
        self.node = self.api.list_node().items[0]
        self.host = next(a.address for a in self.node.status.addresses if a.type == "InternalIP")
        chain, key = self.folder / "tls.crt", self.folder / "tls.key"
        request = ("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test")
        names = ("-addext", f"subjectAltName=IP:{self.host}")
        run("openssl", *request, *names, "-keyout", key, "-out", chain)
        self.kubectl("create", "secret", "tls", "tls", "--cert", chain, "--key", key)

    def kubectl(self, *arguments, stdin=b""):
        return run("kubectl", "-n", self.namespace, *arguments, stdin=stdin)

    def helm(self, *arguments, version="helm", stdin=b""):
        return run(version, "-n", self.namespace, *arguments, "--timeout=20m", stdin=stdin).decode()

    def deploy(self, verb="upgrade", *options, values=None, version="helm"):
        """Install or upgrade with the trial's values, the tester's, the test's and `values`."""
        own = {
            "settings": self.settings | {"classes": self.dataset.classes},
            "gateway": {"tls": {"existingSecret": "tls"}, "service": {"type": "NodePort"}},
        }
        if self.chart == CHART:
            own["labeller"] = {"enabled": True, "ingress": {"host": PAGE_HOST, "tlsSecret": "tls"}}
        (self.folder / "values.json").write_text(json.dumps(own))
        trial = self.chart.parents[1] / "deploy/values-trial.yaml"
        files = (trial, self.folder / "values.json", self.values_file, "-")
        arguments = (verb, "cereals", self.chart, "--wait", *(f"--values={f}" for f in files))
        self.helm(*arguments, *options, version=version, stdin=json.dumps(values or {}).encode())

    def cereals(self, *arguments):
        return self.kubectl("exec", "deploy/cereals-coordinator", "--", "cereals", *arguments)

    def forward(self, service, port):
        """The local port of a `kubectl port-forward`, which is started again if it has ended."""
        if service not in self.forwards or self.forwards[service][0].poll() is not None:
            local = free_port()
            command = ["-n", self.namespace, "port-forward", f"svc/{service}", f"{local}:{port}"]
            with (log := self.folder / f"forward-{local}").open("w") as out:
                process = subprocess.Popen([program("kubectl"), *command], stdout=out, stderr=out)
            self.stack.callback(process.wait)
            self.stack.callback(process.kill)
            wait_for(lambda: "Forwarding" in log.read_text())
            self.forwards[service] = process, local
        return self.forwards[service][1]

    def bucket(self, name):
        settings = StoreSettings(
            endpoint=f"http://127.0.0.1:{self.forward('cereals-minio', 9000)}",
            access_key=self.secret["s3-access-key"],
            secret_key=self.secret["s3-secret-key"],
        )
        return S3Store(f"s3://{name}", settings)

    def sql(self, query):
        def connect_once():
            port, password = self.forward("cereals-postgresql", 5432), "postgresql-password"
            return psycopg.connect(
                f"postgresql://cereals:{self.secret[password]}@127.0.0.1:{port}/cereals"
            )

        with closing(wait_for(connect_once, errors=psycopg.OperationalError)) as connection:
            return connection.execute(query).fetchall()

    def pods(self, component, role=None):
        """A component's pods that are not being deleted; `role` is Ray's "head" or "worker"."""
        labels = f"app.kubernetes.io/component={component}"
        labels += f",ray.io/node-type={role}" if role else ""
        found = self.api.list_namespaced_pod(self.namespace, label_selector=labels).items
        return [pod for pod in found if not pod.metadata.deletion_timestamp]

    def ready(self, component, role=None):
        """The name of a ready pod, once there is one."""

        def names():
            for pod in self.pods(component, role):
                if ("Ready", "True") in ((c.type, c.status) for c in pod.status.conditions or []):
                    yield pod.metadata.name

        return self.wait_for(lambda: next(names(), None))

    def delete(self, component, role=None):
        """Delete a ready pod with no time to finish, as the loss of its node does."""
        name = self.ready(component, role)
        self.api.delete_namespaced_pod(name, self.namespace, grace_period_seconds=1)

    def ray_objects(self, plural):
        api = client.CustomObjectsApi(self.api.api_client)
        return api.list_namespaced_custom_object("ray.io", "v1", self.namespace, plural)["items"]

    def running_job(self):
        """The uid of the RayJob, once Ray runs its command."""

        def running():
            jobs = self.ray_objects("rayjobs")
            return [job for job in jobs if job.get("status", {}).get("jobStatus") == "RUNNING"]

        return self.wait_for(running)[0]["metadata"]["uid"]

    def doing(self):
        return self.sql("SELECT doing FROM activity")[0][0]

    def wait_for(self, condition):
        """The first true value of `condition`. It fails at once if the vendor has."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (value := condition()):
            if self.work and self.work.done():
                self.work.result()
            assert time.monotonic() < deadline, f"{self.doing()}\n{self.kubectl('get', 'pods')}"
            time.sleep(2)
        return value

    def wait_for_step(self, number, *steps):
        query = f"SELECT step FROM rounds WHERE number = {number}"
        self.wait_for(lambda: any(step in steps for (step,) in self.sql(query)))

    @contextmanager
    def next_round(self):
        """Approve the held tasks, which leads to the next round; yields that round's number.

        Afterwards it has been published once, and all acknowledged work is paid once.
        """
        [(last,)] = self.sql("SELECT max(number) FROM rounds")
        self.cereals("approve")
        self.hurry = True  # through earlier rounds' tasks, which come first
        self.wait_for(lambda: self.sql(f"SELECT 1 FROM rounds WHERE number = {last + 1}"))
        self.hurry = False
        before = len(self.receipts)
        yield last + 1
        self.wait_for_step(last + 1, "published")
        assert len(self.receipts) > before
        self.assert_nothing_is_lost_or_repeated()

    def assert_nothing_is_lost_or_repeated(self):
        acknowledged = dict(self.receipts)
        charges = self.sql("SELECT annotation_id, clicks FROM charges")
        assert acknowledged.items() <= dict(self.sql("SELECT id, clicks FROM annotations")).items()
        assert acknowledged.items() <= dict(charges).items()
        # One submission may be on its way.
        assert len(dict(charges)) == len(charges) <= len(self.receipts) + 1
        ranks = self.sql("SELECT round_number, rank FROM tasks WHERE kind = 'train'")
        assert len(set(ranks)) == len(ranks)
        published = self.sql("SELECT number FROM rounds WHERE step = 'published'")
        assert {number for number, _ in ranks} == {number for (number,) in published}

    def start_vendor(self):
        self.stopping, self.threads = threading.Event(), ThreadPoolExecutor(1)
        self.work = self.threads.submit(self._label)

    def stop_vendor(self):
        self.stopping.set()
        self.threads.shutdown()
        self.work.result()

    def _label(self):
        [port] = self.api.read_namespaced_service("cereals-gateway", self.namespace).spec.ports
        tls = grpc.ssl_channel_credentials((self.folder / "tls.crt").read_bytes())
        images = {image.sha256: image for image in self.dataset.train}
        with connect(f"{self.host}:{port.node_port}", self.token, tls, patience=600) as vendor:
            while not self.stopping.is_set():
                tasks = vendor.lease(1).tasks
                # So that a lease is open at every fault.
                self.stopping.wait(0.1 if self.hurry else _SECONDS_PER_TASK)
                for task in tasks:
                    assert vendor.image(task).startswith(b"\x89PNG")
                    top, left = task.picture.source_y, task.picture.source_x
                    [region] = (wire.read_region(box).shifted(top, left) for box in task.regions)
                    shapes = self.dataset.answer(images[task.picture.source_sha256], region)
                    drawn = wire.write_shapes(shape.shifted(-top, -left) for shape in shapes)
                    receipt = vendor.submit(task, drawn)
                    self.receipts[int(receipt.submission.split("/")[1])] = receipt.clicks
