"""Immutable objects under slash-separated keys, in a folder or in S3."""

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cereals_common.errors import NotFoundError


@dataclass(frozen=True, slots=True)
class Stored:
    key: str
    size: int
    modified: float


class Store(Protocol):
    """Safe in threads. Raises `NotFoundError` for a missing key, `UnavailableError` when down."""

    def put(self, key: str, data: bytes) -> None: ...

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes: ...

    def exists(self, key: str) -> bool: ...

    def list(self, prefix: str) -> Iterator[Stored]:
        """Every object below a prefix, which is empty or ends in a slash."""

    def delete(self, key: str) -> None: ...


def put_by_content(store: Store, prefix: str, data: bytes, suffix: str = "") -> str:
    """Store `data` under its own hash, and return the key."""
    key = f"{prefix}{hashlib.sha256(data).hexdigest()}{suffix}"
    store.put(key, data)
    return key


def image_key(sha256: str) -> str:
    """Where a published or labelled image is kept: the one prefix that cannot be recomputed."""
    return f"images/{sha256[:2]}/{sha256}"


@dataclass(frozen=True)
class FolderStore:
    root: Path

    def put(self, key: str, data: bytes) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            partial = Path(scratch, ".partial")
            partial.write_bytes(data)
            partial.replace(path)

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        try:
            with (self.root / key).open("rb") as file:
                file.seek(start)
                return file.read(length)
        except FileNotFoundError:
            raise NotFoundError(f"{key} is not in {self.root}") from None

    def exists(self, key: str) -> bool:
        return (self.root / key).is_file()

    def list(self, prefix: str) -> Iterator[Stored]:
        for path in (self.root / prefix).rglob("[!.]*"):
            if path.is_file():
                stat = path.stat()
                yield Stored(path.relative_to(self.root).as_posix(), stat.st_size, stat.st_mtime)

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)
