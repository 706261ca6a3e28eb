"""Real servers on loopback, which tests may stop and start again."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pytest

from cereals.local_ray import free_port
from cereals_common.errors import CerealsError
from cereals_common.settings.deployment import StoreSettings

ROOT = Path(__file__).parents[2]


def find_program(name):
    folders = [ROOT / ".tools/bin", Path(sys.executable).parent, os.environ["PATH"]]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def program(name):
    return find_program(name) or pytest.skip(f"{name} is not installed; `make tools` installs it")


def wait_for(condition, seconds=120, errors=()):
    """The first true value of `condition`, which may raise `errors` until then."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if value := condition():
                return value
        except errors:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline + 1, f"waited {seconds} s in vain"
        time.sleep(0.1)


class Server:
    """As a context manager it starts, and at the end stops and deletes its data."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cereals-server-"))
        self.port = free_port()
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def launch(self, command, **options):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **options
            )

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()


class Postgres(Server):
    stop_signal = signal.SIGQUIT  # like a crash, but its children end too

    def start(self):
        import psycopg

        user, wrap = None, []
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            if all(f.stat().st_mode & 1 for f in Path(program("postgres")).resolve().parents):
                user = "nobody"
            else:  # nobody could not reach it
                wrap = ["unshare", "--user", "--map-user=1", "--map-group=1"]
        if not (self.folder / "data").exists():
            if user:
                shutil.chown(self.folder, user)
            initdb = [program("initdb"), "-NA", "trust", "-U", "cereals", "-E", "UTF8", "data"]
            self.launch([*wrap, *initdb, "--no-locale"], user=user)
            assert self.process.wait() == 0, (self.folder / "log").read_text()
        listen = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        self.launch([*wrap, program("postgres"), "-D", "data", *listen], user=user)
        wait_for(lambda: psycopg.connect(self.url("postgres")), errors=psycopg.Error).close()

    def url(self, database):
        return f"postgresql://cereals@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        import psycopg

        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Minio(Server):
    access_key, secret_key = "cereals", "cereals-test-key"

    def start(self):
        keys = {"MINIO_ROOT_USER": self.access_key, "MINIO_ROOT_PASSWORD": self.secret_key}
        quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(self.folder)}
        command = [program("minio"), "server", "data", "--address", f"127.0.0.1:{self.port}"]
        self.launch(command, env=os.environ | keys | quiet)
        wait_for(self.new_bucket, errors=CerealsError)

    def new_bucket(self):
        """The `StoreSettings` of an empty bucket."""
        from cereals_common.storage.s3 import S3Store

        settings = StoreSettings(
            url=f"s3://test-{uuid.uuid4().hex}/project",
            endpoint=f"http://127.0.0.1:{self.port}",
            access_key=self.access_key,
            secret_key=self.secret_key,
        )
        S3Store(settings.url, settings).create_bucket()
        return settings
