"""Immutable objects under slash-separated keys, in a folder or in S3."""

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cereals_common.errors import NotFoundError


@dataclass(frozen=True, slots=True)
class StoredObject:
    key: str
    size: int
    modified: float


class Store(Protocol):
    """Bytes by key, safe in threads. Raises `NotFoundError`, or `UnavailableError` when down."""

    def put(self, key: str, data: bytes) -> None: ...

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes: ...

    def exists(self, key: str) -> bool: ...

    def list(self, prefix: str) -> Iterator[StoredObject]:
        """The objects below a prefix, which is empty or ends in a slash, less hidden ones."""

    def delete(self, key: str) -> None: ...


def put_by_content(store: Store, prefix: str, data: bytes, suffix: str = "") -> str:
    """Store `data` under its own hash, and return the key."""
    key = f"{prefix}{hashlib.sha256(data).hexdigest()}{suffix}"
    store.put(key, data)
    return key


def image_key(sha256: str) -> str:
    """The store key of a published or labelled image, the one thing that cannot be recomputed."""
    return f"images/{sha256[:2]}/{sha256}"


@dataclass(frozen=True)
class FolderStore:
    root: Path

    def put(self, key: str, data: bytes) -> None:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}")
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # the ledger is about to say that it exists
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def get(self, key: str, start: int = 0, length: int | None = None) -> bytes:
        try:
            with (self.root / key).open("rb") as file:
                file.seek(start)
                return file.read(length)
        except FileNotFoundError:
            raise NotFoundError(f"{key} is not in {self.root}") from None

    def exists(self, key: str) -> bool:
        return (self.root / key).is_file()

    def list(self, prefix: str) -> Iterator[StoredObject]:
        """The files below a prefix; a folder that several links lead to is listed once."""
        seen = set()
        for folder, folders, names in os.walk(self.root / prefix, followlinks=True):
            real = os.path.realpath(folder)
            if real in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            below = f"{Path(folder).relative_to(self.root).as_posix()}/".removeprefix("./")
            for name in names:
                if not name.startswith("."):
                    with suppress(OSError):  # as of a link that leads nowhere, or to itself
                        stat = os.stat(f"{folder}/{name}")  # noqa: PTH116, twice as fast
                        yield StoredObject(below + name, stat.st_size, stat.st_mtime)

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)
