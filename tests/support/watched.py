"""A `cereals` command whose processes and sockets are all on record."""

import ipaddress
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.commands import CEREALS
from tests.support.servers import wait_for


class Watched:
    def __init__(self, folder, *arguments, command=CEREALS, env=None):
        self.log, self.outside_calls = folder / "output.txt", folder / "outside-calls.txt"
        self.outside_calls.write_text("")
        watchful = {
            "PYTHONPATH": str(Path(__file__).with_name("watchful")),
            "OUTSIDE_CALLS": str(self.outside_calls),
        }
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                [*command, *map(str, arguments)],
                cwd=folder,
                env=os.environ | watchful | (env or {}),
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.seen, self.addresses = {self.process}, set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.alive():
            with suppress(psutil.Error):
                process.kill()

    def look(self):
        with suppress(psutil.Error):
            self.seen.update(self.process.children(recursive=True))
        by_pid = {process.pid: process for process in self.alive()}
        for socket in psutil.net_connections("inet"):
            if socket.pid in by_pid and (socket.raddr or socket.status == psutil.CONN_LISTEN):
                self.addresses |= {
                    (end.ip, end.port) for end in (socket.laddr, socket.raddr) if end
                }

    def until(self, condition):
        while not condition():
            assert self.process.poll() is None, self.log.read_text()
            self.look()
            time.sleep(0.3)

    def finish(self, status=0):
        """Its output, once it has ended with this status, leaving nothing and reaching nowhere."""
        while self.process.poll() is None:
            self.look()
            time.sleep(0.5)
        assert self.process.returncode == status, self.log.read_text()
        wait_for(lambda: not self.alive(), seconds=5)
        assert self.outside_calls.read_text() == ""
        assert {address for address in self.addresses if not is_loopback(address[0])} == set()
        return self.log.read_text()

    def alive(self):
        return [process for process in self.seen if is_alive(process)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def is_loopback(ip):
    return ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
