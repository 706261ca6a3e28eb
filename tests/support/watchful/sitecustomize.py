"""On `PYTHONPATH`, makes every Python process record and refuse any address but loopback.

A refused call leaves no socket behind, so listing sockets alone would miss it.
"""

import os
import socket
import sys

LOOPBACK = {"127.0.0.1", "::1", "localhost", b"127.0.0.1"}


def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.bind"):
        sock, address = arguments
        host = address[0] if sock.family in (socket.AF_INET, socket.AF_INET6) else "localhost"
        if event == "socket.bind" and address[1:2] == (0,):  # asking for a free port's number
            return
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0] or "localhost"
    else:
        return
    if host not in LOOPBACK:
        with open(os.environ["OUTSIDE_CALLS"], "a") as file:  # noqa: PTH123
            file.write(f"{event} {host!r} in {sys.argv[:2]}\n")
        raise OSError(f"{host!r} is not loopback")


sys.addaudithook(watch)
