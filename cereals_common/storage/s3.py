"""The store on MinIO, or on any server that speaks plain S3."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from xml.etree.ElementTree import ParseError

import certifi
import urllib3
from minio import Minio
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider
from minio.error import MinioException, S3Error, ServerError

from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.settings.deployment import S3Settings
from cereals_common.storage.store import StoredObject

_CONNECTIONS = 64
_PASSING = (408, 429, 500, 502, 503, 504)
_TIMEOUT = urllib3.Timeout(connect=5, read=60)
_PIECE_BYTES = 256 << 10
# S3's limit for one request. An upload in parts can fail with a 200, which the SDK would believe.
_PART_BYTES = 5 << 30
_HIDDEN_OR_FOLDER = re.compile(r"(^|/)(\.[^./]|$)")
_KINDS: dict[str | None, type[CerealsError]] = {
    "NoSuchKey": NotFoundError,
    "NoSuchBucket": NotFoundError,
    "ExpiredToken": UnavailableError,
    "RequestTimeout": UnavailableError,
    "OperationAborted": UnavailableError,
    "InvalidAccessKeyId": UsageError,
    "SignatureDoesNotMatch": UsageError,
    "RequestTimeTooSkewed": UsageError,
}
# Without ListBucket, a missing object is denied too.
_PERMISSIONS = (
    "; set access_key and secret_key, or workload_identity, for one who may ListBucket and "
    "GetObject, and in the store also PutObject and DeleteObject"
)


class S3Store:
    """The objects below `s3://bucket/prefix`."""

    def __init__(self, url: str, settings: S3Settings) -> None:
        self.url, self.settings = url.rstrip("/"), settings
        self.bucket, _, self.prefix = f"{self.url.removeprefix('s3://')}/".partition("/")

    @property
    def client(self) -> Minio:
        return _client(self.settings, self.bucket)

    def create_bucket(self) -> None:
        """Make the bucket, unless it exists."""
        try:
            next(self.list("images/"), None)
        except NotFoundError:
            with self._errors(""):
                try:
                    self.client.make_bucket(self.bucket)
                except S3Error as error:
                    if error.code != "BucketAlreadyOwnedByYou":
                        raise

    def put(self, key: str, data: bytes) -> None:
        with self._errors(key):
            self.client.put_object(
                self.bucket, self.prefix + key, io.BytesIO(data), len(data), part_size=_PART_BYTES
            )

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        if length == 0:  # which the SDK would take for the whole object
            return b""
        with self._errors(key):
            return self.client.get_object(self.bucket, self.prefix + key, start, length or 0).data

    def exists(self, key: str) -> bool:
        try:
            with self._errors(key):
                self.client.stat_object(self.bucket, self.prefix + key)
        except NotFoundError:
            return False
        return True

    def list(self, prefix: str) -> Iterator[StoredObject]:
        with self._errors(prefix):
            for entry in self.client.list_objects(self.bucket, self.prefix + prefix, True):
                key = (entry.object_name or "").removeprefix(self.prefix)
                if entry.last_modified and not _HIDDEN_OR_FOLDER.search(key):
                    yield StoredObject(key, entry.size or 0, entry.last_modified.timestamp())

    def delete(self, key: str) -> None:
        with self._errors(key):
            self.client.remove_object(self.bucket, self.prefix + key)

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        place = f"{self.url}/{key} at {self.settings.endpoint}"
        try:
            yield
        except S3Error as error:
            kind = _KINDS.get(error.code, CerealsError)
            remedy = _PERMISSIONS * (error.code == "AccessDenied")
            raise kind(f"{place}: {error.message} ({error.code}){remedy}") from error
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            cause = getattr(error, "reason", error)
            raise UnavailableError(f"{place} does not answer: {cause}") from error
        except ParseError:
            raise UsageError(f"{place}: the reply is not S3's; check the endpoint") from None
        except ValueError as error:
            raise CerealsError(f"{place}: {error}") from error


class _Connections(urllib3.PoolManager):
    def urlopen(self, method: str, url: str, redirect: bool = True, **options: Any) -> Any:  # type: ignore[override]
        options["preload_content"] = True  # so that a reply that breaks off is asked for again
        if isinstance(body := options.get("body"), bytes) and body:
            # Each piece has as long to be sent as a connection has to open.
            whole, starts = memoryview(body), range(0, len(body), _PIECE_BYTES)
            options["body"] = [whole[at : at + _PIECE_BYTES] for at in starts]
        return super().urlopen(method, url, redirect, **options)


class _WorkloadIdentity(IamAwsProvider):
    def retrieve(self) -> Credentials:
        try:
            return super().retrieve()
        except (ValueError, OSError, urllib3.exceptions.HTTPError) as error:
            cause = re.sub(r"\?\S+", "", str(error))  # a URL's query holds the pod's token
            raise UnavailableError(f"workload identity gave no credentials: {cause}") from None


@cache
def _client(settings: S3Settings, bucket: str) -> Minio:
    """A client for the bucket's own region, which a refusal names."""
    client = _connect(settings, settings.region)
    try:
        client.bucket_exists(bucket)
    except S3Error as error:
        if region := error.response.headers.get("x-amz-bucket-region"):
            return _connect(settings, region)
    except ServerError:  # a bare status; the next request is told why
        pass
    return client


def _connect(settings: S3Settings, region: str) -> Minio:
    scheme, _, host = settings.endpoint.rstrip("/").rpartition("://")
    pool = _Connections(
        timeout=_TIMEOUT,
        maxsize=_CONNECTIONS,
        ca_certs=str(settings.ca_file or os.environ.get("SSL_CERT_FILE") or certifi.where()),
        retries=urllib3.Retry(total=4, backoff_factor=0.2, status_forcelist=_PASSING),
    )
    # The SDK's own connections for this would wait forever, and log the token when they retry.
    identity = _WorkloadIdentity(http_client=urllib3.PoolManager(timeout=10, retries=False))
    try:
        return Minio(
            host,
            access_key=settings.access_key.get_secret_value() if settings.access_key else None,
            secret_key=settings.secret_key.get_secret_value() if settings.secret_key else None,
            secure=scheme != "http",
            region=region,
            http_client=pool,
            credentials=identity if settings.workload_identity else None,
        )
    except ValueError as error:
        raise UsageError(f"cannot use the S3 endpoint {settings.endpoint}: {error}") from None
