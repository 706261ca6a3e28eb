"""A project: its settings, ledger, store and sources, opened from its folder."""

import fcntl
import hashlib
import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import SecretStr

from cereals_common.errors import (
    BadInputError,
    CerealsError,
    NotFoundError,
    UnavailableError,
    UsageError,
)
from cereals_common.ledger import classes, files, models
from cereals_common.ledger.database import Ledger
from cereals_common.ledger.upgrade import upgrade
from cereals_common.records import PoolImage
from cereals_common.settings import Settings, load_settings
from cereals_common.settings.deployment import S3Settings
from cereals_common.storage.store import FolderStore, Store, image_key

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from cereals_common.data.pictures import Pictures


@dataclass(frozen=True, eq=False)
class Project:
    """A project's settings, ledger and store, each of which is opened when first used."""

    folder: Path
    settings: Settings

    @classmethod
    def open(cls, folder: Path) -> "Project":
        project = cls(folder.resolve(), load_settings(folder))
        if not (project.settings.ledger.url or (project.state / "ledger.db").exists()):
            raise UsageError(
                f"there is no project in {project.folder}; name one with --project, "
                "or start one with `cereals init DIR --classes FILE`"
            )
        return project

    @classmethod
    def create(cls, folder: Path, coloured: Iterable[tuple[str, str | None]] = ()) -> "Project":
        """Open a project, first making what it lacks. Classes go only to one that has none."""
        project = cls(folder.resolve(), load_settings(folder))
        if not project.settings.ledger.url:
            project.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        if project.settings.store.url:
            from cereals_common.storage.s3 import S3Store

            S3Store(project.settings.store.url, project.settings.store).create_bucket()
        first = [*coloured] or [(name, None) for name in project.settings.classes]
        with project.ledger.exclusive("classes"), project.ledger.begin() as tx:
            if not classes.names(tx):
                if not first:
                    raise UsageError("the project has no classes; run `cereals init` first")
                for name, colour in first:
                    classes.add(tx, name, colour)
        return project

    @property
    def state(self) -> Path:
        return self.folder / "state"

    @property
    def cache_dir(self) -> Path:
        return self.settings.cache_dir or self.state / "cache"

    @cached_property
    def ledger(self) -> Ledger:
        url, password = self.settings.ledger.url, self.settings.ledger.password
        ledger = Ledger(
            url.get_secret_value() if url else self.state / "ledger.db",
            password.get_secret_value() if password else None,
        )
        upgrade(ledger)
        return ledger

    @cached_property
    def store(self) -> Store:
        store = self.settings.store
        return _open(store.url or str(self.state / "store"), store)

    @cached_property
    def pictures(self) -> "Pictures":
        from cereals_common.data.pictures import Pictures

        return Pictures(self.store, self.read, self.settings.images)

    @cached_property
    def internal_token(self) -> str:
        return self._token("internal", self.settings.internal_token)

    @cached_property
    def console_token(self) -> str:
        return self._token("console", self.settings.console.token)

    def source(self, url: str) -> Store:
        """Open a folder or an S3 prefix as a store, with the credentials that are set for it."""
        own = [
            source
            for source in self.settings.sources.values()
            if f"{url}/".startswith(source.url.rstrip("/") + "/")
            and (source.access_key or {"endpoint", "workload_identity"} & source.model_fields_set)
        ]
        return _open(url, max(own, key=lambda s: len(s.url)) if own else self.settings.store)

    def read(self, image: PoolImage) -> bytes:
        """Read an image's ingested bytes from its source, or else from the store's copy."""
        folder = image.uri.rpartition("/")[0].rstrip("/")  # an S3 key may hold two slashes in a row
        try:
            data = self.source(folder or "/").get(image.uri[len(folder) + 1 :])
            if hashlib.sha256(data).hexdigest() == image.sha256:
                return data
            problem: CerealsError = BadInputError("the file was overwritten after it was ingested")
        except (UnavailableError, UsageError) as error:  # the source's trouble, not the image's
            problem = error
        except (CerealsError, OSError) as error:
            problem = BadInputError(files.unreadable(error))
        try:
            return self.store.get(image_key(image.sha256))
        except NotFoundError:
            raise problem from None

    def load(self, image: PoolImage) -> "NDArray[np.uint8]":
        from cereals_common.data.images import decode

        return decode(self.read(image), self.settings.images)

    def keep(self, image: PoolImage) -> None:
        """Copy an image to the store, so that its labels outlive its source; tile it if huge."""
        if not self.store.exists(image_key(image.sha256)):
            self.store.put(image_key(image.sha256), self.read(image))
        self.pictures.prepare(image)

    def model_bytes(self) -> bytes:
        """The current model's file."""
        with self.ledger.read() as tx:
            model = models.current(tx)
        if model is None or model.key is None:
            raise NotFoundError("there is no model yet; `cereals run` or `cereals train` makes one")
        return self.store.get(model.key)

    def _token(self, name: str, given: SecretStr | None) -> str:
        if given:
            return given.get_secret_value()
        path = self.state / f"{name}-token"
        self.state.mkdir(mode=0o700, exist_ok=True)
        with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # services that start together must agree on it
            if not (token := file.read()):
                file.write(token := secrets.token_urlsafe(32))
        return token


def _open(url: str, settings: S3Settings) -> Store:
    if not url.startswith("s3://"):
        return FolderStore(Path(url))
    from cereals_common.storage.s3 import S3Store

    return S3Store(url, settings)
