"""The gateway's certificates, which are read again when they change."""

import logging
import ssl
from collections.abc import Callable

import grpc

from cereals.rpc import is_loopback
from cereals_common.errors import UsageError
from cereals_common.settings.tasks import GatewaySettings

log = logging.getLogger(__name__)


def credentials(settings: GatewaySettings) -> grpc.ServerCredentials | None:
    """The TLS credentials, or None for plaintext, which needs loopback or a TLS proxy."""
    if not settings.certificate:
        if is_loopback(settings.host) or settings.behind_tls_proxy:
            return None
        raise UsageError(
            f"the gateway would send tokens and images in the clear on {settings.host}; set "
            "gateway.certificate and gateway.private_key, or gateway.behind_tls_proxy"
        )
    fetch = _watcher(settings)
    first = fetch()
    assert first

    def refetch() -> grpc.ServerCertificateConfiguration | None:
        try:
            return fetch()
        except UsageError as error:  # as between the renewal of one file and the other
            log.warning("keeping the earlier certificate: %s", error)
            return None

    return grpc.dynamic_ssl_server_credentials(first, refetch, bool(settings.client_ca))  # type: ignore[arg-type]


def _watcher(settings: GatewaySettings) -> Callable[[], grpc.ServerCertificateConfiguration | None]:
    """A function that loads the certificates if their files have changed, and else gives None."""
    paths = [settings.private_key, settings.certificate, settings.client_ca]
    seen: list[bytes] = []

    def fetch() -> grpc.ServerCertificateConfiguration | None:
        try:
            key, chain, authorities = found = [path.read_bytes() if path else b"" for path in paths]
            if found == seen:
                return None
            trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            trial.load_cert_chain(str(settings.certificate), settings.private_key, password="")
            if settings.client_ca:
                trial.load_verify_locations(settings.client_ca)
        except OSError as error:
            names = ", ".join(str(path) for path in paths if path)
            raise UsageError(f"{names} are not a matching set of PEM files: {error}") from None
        seen[:] = found
        return grpc.ssl_server_certificate_configuration([(key, chain)], authorities or None)

    return fetch
