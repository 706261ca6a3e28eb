"""The store on MinIO, or on any server that speaks plain S3."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from xml.etree.ElementTree import ParseError

import certifi
import urllib3
from minio import Minio
from minio.credentials.providers import IamAwsProvider
from minio.error import MinioException, S3Error, ServerError

from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.settings.deployment import S3Settings
from cereals_common.storage.store import StoredObject

_CONNECTIONS = 64
_PASSING = (408, 429, 500, 502, 503, 504)
_TIMEOUT = urllib3.Timeout(connect=5, read=60)
_UPLOAD_TIMEOUT = urllib3.Timeout(connect=120, read=60)
"""urllib3 gives a request's body, here up to 5 MiB, only as long as a connection has to open."""
_SMALL_BYTES = 256 << 10
_READS = 4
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
        return _client(self.settings, self.bucket, _TIMEOUT)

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
            timeout = _TIMEOUT if len(data) < _SMALL_BYTES else _UPLOAD_TIMEOUT
            client, body = _client(self.settings, self.bucket, timeout), io.BytesIO(data)
            # An upload in parts can fail with a 200, which the SDK believes.
            if not client.put_object(self.bucket, self.prefix + key, body, len(data)).etag:
                raise UnavailableError(f"the upload of {self.url}/{key} was not completed")

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        if length == 0:  # which the SDK would take for the whole object
            return b""
        with self._errors(key):
            get = partial(self.client.get_object, self.bucket, self.prefix + key)
            for _ in range(_READS - 1):  # urllib3 retries a request, but not a body that breaks off
                with suppress(urllib3.exceptions.ProtocolError, urllib3.exceptions.TimeoutError):
                    return get(start, length or 0).data
            return get(start, length or 0).data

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
        """Turn the SDK's errors into ours."""
        try:
            if self.settings.workload_identity:
                _workload_identity().retrieve()  # kept until they expire
        except (ValueError, OSError, urllib3.exceptions.HTTPError) as error:
            raise UnavailableError(
                f"workload identity gave no credentials: {_why(error)}"
            ) from None
        place = f"{self.url}/{key} at {self.settings.endpoint}"
        try:
            yield
        except S3Error as error:
            kind = _KINDS.get(error.code, CerealsError)
            remedy = _PERMISSIONS if error.code == "AccessDenied" else ""
            raise kind(f"{place}: {error.message} ({error.code}){remedy}") from error
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            raise UnavailableError(f"{place} does not answer: {_why(error)}") from None
        except ParseError:
            raise UsageError(f"{place}: the reply is not S3's; check the endpoint") from None
        except ValueError as error:
            raise CerealsError(f"{place}: {_why(error)}") from None


def _why(error: Exception) -> str:
    """An error's cause as text, without the queries of URLs, which may hold the pod's token."""
    return re.sub(r"\?\S+", "", str(getattr(error, "reason", error)))


@cache
def _workload_identity() -> IamAwsProvider:
    """The provider that asks the platform for credentials; only that setting may call this."""
    # The SDK's own connections for this would wait forever, and log the token when they retry.
    return IamAwsProvider(http_client=urllib3.PoolManager(timeout=10, retries=False))


@cache
def _client(settings: S3Settings, bucket: str, timeout: urllib3.Timeout) -> Minio:
    """A client for the bucket's own region, which a refusal names."""
    region = settings.region
    try:
        _connect(settings, region, _TIMEOUT).bucket_exists(bucket)
    except S3Error as error:
        region = error.response.headers.get("x-amz-bucket-region") or region
    except ServerError:  # a bare status; the next request is told why
        pass
    return _connect(settings, region, timeout)


def _connect(settings: S3Settings, region: str, timeout: urllib3.Timeout) -> Minio:
    scheme, _, host = settings.endpoint.rstrip("/").rpartition("://")
    pool = urllib3.PoolManager(
        timeout=timeout,
        maxsize=_CONNECTIONS,
        ca_certs=str(settings.ca_file or os.environ.get("SSL_CERT_FILE") or certifi.where()),
        retries=urllib3.Retry(total=4, backoff_factor=0.2, status_forcelist=_PASSING),
    )
    try:
        return Minio(
            host,
            access_key=settings.access_key.get_secret_value() if settings.access_key else None,
            secret_key=settings.secret_key.get_secret_value() if settings.secret_key else None,
            secure=scheme != "http",
            region=region,
            http_client=pool,
            credentials=_workload_identity() if settings.workload_identity else None,
        )
    except ValueError as error:
        raise UsageError(f"cannot use the S3 endpoint {settings.endpoint}: {error}") from None
