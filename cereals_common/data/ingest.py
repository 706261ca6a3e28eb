"""Registering what is new in a source."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cereals_common.data.images import IMAGE_SUFFIXES, probe
from cereals_common.data.roles import find_masks
from cereals_common.errors import (
    BadInputError,
    CerealsError,
    NotFoundError,
    UnavailableError,
    UsageError,
)
from cereals_common.ledger import files, holdout
from cereals_common.ledger.files import File
from cereals_common.project import Project
from cereals_common.records import PoolImage
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.store import Store, StoredObject

MAX_FILE_BYTES = 2**31
_FILES_PER_TRANSACTION = 1000


class _UnreadableError(BadInputError):
    """A file's bytes cannot be fetched just now."""


@dataclass(frozen=True)
class Ingested:
    new: int
    duplicates: int
    unchanged: int
    set_aside: dict[str, str]
    """By path, why a file that was read just now cannot be used."""
    masks: list[str]
    """Files that were left out because they are named like masks."""


def source_url(given: str, relative_to: Path) -> str:
    """Normalise a folder or an S3 prefix to the URL under which its source is registered."""
    if given.startswith("s3://"):
        return given.rstrip("/")
    return str((relative_to / Path(given).expanduser()).resolve())


def ingest(
    project: Project,
    url: str,
    every: int = 1,
    *,
    retry: bool = False,
    report: Callable[[int, int], None] = lambda done, total: None,
) -> Ingested:
    """Add a source's new and changed image files to the pool, and forget those that are gone.

    `retry` also reads again the files that were found to be no images.
    """
    store = project.source(url)
    listed, masks = _list(store, url, project.settings.images)
    with project.ledger.exclusive("ingest"):
        with project.ledger.begin() as tx:
            as_before = any((s.url, s.every) == (url, every) for s in files.listing(tx))
            source = files.add_source(tx, url, every)
            files.retry(tx, source, everything=retry)
        with project.ledger.read() as tx:
            known = files.stamps(tx, source)
        if every > 1:
            taken = known if as_before else ()
            listed = {path: listed[path] for path in _spaced(listed, every, taken)}
        fresh = sorted(path for path, entry in listed.items() if known.get(path) != _stamp(entry))
        stale = [*known.keys() - listed.keys(), *known.keys() & fresh]
        for at in range(0, len(stale), _FILES_PER_TRANSACTION):
            with project.ledger.begin() as tx:
                files.forget(tx, source, stale[at : at + _FILES_PER_TRANSACTION])

        new, set_aside = 0, dict[str, str]()
        read = partial(_read, store, url, project.settings.images)
        threads = (os.cpu_count() or 1) * (4 if url.startswith("s3://") else 1)
        with ThreadPoolExecutor(min(threads, 32)) as pool:
            for at in range(0, len(fresh), _FILES_PER_TRANSACTION):
                batch = []
                paths = fresh[at : at + _FILES_PER_TRANSACTION]
                for file in pool.map(read, paths, [listed[path] for path in paths]):
                    batch.append(file)
                    report(at + len(batch), len(fresh))
                set_aside |= {f.path: f.content for f in batch if isinstance(f.content, str)}
                with project.ledger.begin() as tx:
                    new += files.register(tx, source, batch)
        if new:
            holdout.spread(project.ledger, project.settings.validation)
    duplicates = len(fresh) - new - len(set_aside)
    return Ingested(new, duplicates, len(listed) - len(fresh), set_aside, masks)


def _list(
    store: Store, url: str, settings: ImageSettings
) -> tuple[dict[str, StoredObject], list[str]]:
    """List a source's images by path, and its masks. No image at all is an error."""
    if not url.startswith("s3://") and not Path(url).is_dir():
        raise UsageError(f"{url} is not a folder; give a folder of images or an s3:// prefix")
    entries = {entry.key: entry for entry in store.list("")}
    masks = find_masks(entries, partial(_get, store), settings)
    images = {
        os.fsencode(key).decode(errors="backslashreplace"): entry
        for key, entry in entries.items()
        if key.lower().endswith(tuple(IMAGE_SUFFIXES)) and key not in masks
    }
    if not images:
        raise NotFoundError(
            f"{url} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})"
            + (f", only {len(masks)} files named like masks" if masks else "")
        )
    return images, sorted(masks)


def _spaced(paths: Iterable[str], every: int, taken: Container[str]) -> Iterator[str]:
    """Pick every Nth frame of each folder, keeping those that were `taken` before."""
    folders = defaultdict(list)
    for path in sorted(paths, key=_frame_order):
        folders[path.rpartition("/")[0]].append(path)
    for frames in folders.values():
        next_free = 0
        for at, path in enumerate(frames):
            if path in taken or (
                at >= next_free and not any(near in taken for near in frames[at : at + every])
            ):
                next_free = at + every
                yield path


def _frame_order(path: str) -> str:
    """A natural sort key, which puts frame 9 before frame 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _stamp(entry: StoredObject) -> str:
    return f"{entry.size} {entry.modified}"


def _read(store: Store, url: str, settings: ImageSettings, path: str, entry: StoredObject) -> File:
    try:
        if path != entry.key:
            raise BadInputError("its name is not UTF-8; rename it")
        if entry.size > MAX_FILE_BYTES:
            raise BadInputError(f"{entry.size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
        data = _get(store, path)
        info = probe(data, settings)
    except _UnreadableError as error:
        return File(path, "", str(error))
    except BadInputError as error:
        return File(path, _stamp(entry), str(error))
    sha256 = hashlib.sha256(data).hexdigest()
    image = PoolImage(0, sha256, f"{url}/{path}", info.height, info.width, info.perceptual_hash)
    return File(path, _stamp(entry), image)


def _get(store: Store, path: str) -> bytes:
    """Fetch a file's bytes. Any failure but an outage is blamed on this file alone."""
    try:
        return store.get(path)
    except UnavailableError:
        raise
    except (CerealsError, OSError) as error:
        raise _UnreadableError(files.unreadable(error)) from None
