"""`cereals serve gateway` as a process of its own."""

import os
import socket
import subprocess

from tests.support.commands import CEREALS
from tests.support.servers import free_port, wait_for


class GatewayProcess:
    """It keeps its port across restarts."""

    def __init__(self, folder, command=CEREALS, **variables):
        self.folder, self.command, port = folder, command, free_port()
        self.address = f"127.0.0.1:{port}"
        self.variables = variables | {
            "CEREALS_GATEWAY__PORT": str(port),
            "CEREALS_METRICS__PORT": "0",
        }

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        log = self.folder / "gateway.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [*self.command, "serve", "gateway", "--project", self.folder],
                env=os.environ | self.variables,
                stdout=output,
                stderr=output,
            )

        def listening():
            assert self.process.poll() is None, log.read_text()
            host, port = self.address.split(":")
            return socket.create_connection((host, int(port)))

        wait_for(listening, errors=OSError).close()

    def kill(self):
        self.process.kill()
        self.process.wait()
