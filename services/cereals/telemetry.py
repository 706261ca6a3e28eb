"""Logs, and the plain HTTP port that answers probes and Prometheus.

`python -m cereals.telemetry HOST PORT FOLDER`, a Ray pod's sidecar, serves the metrics in FOLDER.
"""

import json
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import REGISTRY, CollectorRegistry, Metric, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from cereals.metrics import IN_RAY
from cereals_common.errors import UsageError

RAY_METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON, with whatever was passed as `extra`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        extra = {k: v for k, v in vars(record).items() if k not in _STANDARD_FIELDS and k[0] != "_"}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(extra | entry, default=str)


def configure_logging(json: bool) -> None:
    """Send our own notices, and the warnings of libraries, to stderr."""
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S")
    handler.setFormatter(JsonFormatter() if json else plain)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("cereals", "cereals_common"):
        logging.getLogger(package).setLevel(logging.INFO)


class _RayMetrics(Collector):
    def collect(self) -> Iterator[Metric]:
        if folder := os.environ.get(RAY_METRICS_VARIABLE):
            # Ray's own use of prometheus-client lands in the same folder.
            written = MultiProcessCollector(None, folder).collect()  # type: ignore[no-untyped-call]
            yield from (metric for metric in written if metric.name.startswith(IN_RAY))


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since probes and scrapes would drown the log."""


def serve_metrics(host: str, port: int, *collectors: Collector) -> WSGIServer:
    """Answer /metrics and /healthz from a daemon thread; call it once the service is ready.

    /healthz asks no dependency: restarting every pod would not mend a database.
    """
    registry = CollectorRegistry()
    for collector in (REGISTRY, _RayMetrics(), *collectors):
        registry.register(collector)
    metrics = make_wsgi_app(registry)

    def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if environ["PATH_INFO"] == "/metrics":
            return metrics(environ, respond)  # type: ignore[no-any-return]
        status = "200 OK" if environ["PATH_INFO"] == "/healthz" else "404 Not Found"
        respond(status, [("Content-Type", "text/plain")])
        return [status.encode()]

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = make_server(host, port, app, Server, _QuietHandler)
    except OSError as error:
        raise UsageError(
            f"cannot serve metrics on {host}:{port} ({error.strerror}); change metrics.port"
        ) from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return server


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # process 1 has no default handler
    # Set any earlier, it would make this process write there too, and the folder is read-only.
    os.environ[RAY_METRICS_VARIABLE] = sys.argv[3]
    serve_metrics(sys.argv[1], int(sys.argv[2]))
    signal.pause()
