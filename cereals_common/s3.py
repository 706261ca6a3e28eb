"""The store on MinIO, or on any server that speaks plain S3."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import certifi
import urllib3
from minio import Minio
from minio.credentials.providers import IamAwsProvider
from minio.error import MinioException, S3Error

from cereals_common.deployment import S3Settings
from cereals_common.errors import CerealsError, NotFoundError, UnavailableError, UsageError
from cereals_common.store import Stored

_CONNECTIONS = 64
_PASSING = (408, 429, 500, 502, 503, 504)


class S3Store:
    """The objects below `s3://bucket/prefix`."""

    def __init__(self, url: str, settings: S3Settings) -> None:
        self.url, self.endpoint = url.rstrip("/"), settings.endpoint
        self.bucket, _, self.prefix = f"{self.url.removeprefix('s3://')}/".partition("/")
        self.client = _client(settings)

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
                self.bucket, self.prefix + key, io.BytesIO(data), len(data), part_size=64 << 20
            )

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        if length == 0:  # which the SDK would take for the whole object
            return b""
        with self._errors(key):
            response = self.client.get_object(self.bucket, self.prefix + key, start, length or 0)
            try:
                return response.read()
            finally:
                response.release_conn()

    def exists(self, key: str) -> bool:
        try:
            with self._errors(key):
                self.client.stat_object(self.bucket, self.prefix + key)
        except NotFoundError:
            return False
        return True

    def list(self, prefix: str) -> Iterator[Stored]:
        with self._errors(prefix):
            for entry in self.client.list_objects(self.bucket, self.prefix + prefix, True):
                if entry.object_name and entry.last_modified:
                    key = entry.object_name.removeprefix(self.prefix)
                    yield Stored(key, entry.size or 0, entry.last_modified.timestamp())

    def delete(self, key: str) -> None:
        with self._errors(key):
            self.client.remove_object(self.bucket, self.prefix + key)

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        place = f"{self.url}/{key} at {self.endpoint}"
        try:
            yield
        except S3Error as error:
            kind = NotFoundError if error.code in ("NoSuchKey", "NoSuchBucket") else CerealsError
            raise kind(f"{place}: {error.message} ({error.code})") from error
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            cause = getattr(error, "reason", error)
            raise UnavailableError(f"{place} does not answer: {cause}") from error
        except ValueError as error:
            raise UsageError(f"{place}: {error}") from error


@cache
def _client(settings: S3Settings) -> Minio:
    scheme, _, host = settings.endpoint.rstrip("/").rpartition("://")
    pool = urllib3.PoolManager(
        timeout=urllib3.Timeout(connect=5, read=60),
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
            region=settings.region,
            http_client=pool,
            credentials=IamAwsProvider() if settings.workload_identity else None,
        )
    except ValueError as error:
        raise UsageError(f"cannot use the S3 endpoint {settings.endpoint}: {error}") from None
