"""Registering what is new in a source."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from cereals_common.data import sources, words
from cereals_common.data.images import IMAGE_SUFFIXES, probe
from cereals_common.data.layout import Layout, Role, count_kinds, describe, find_layout
from cereals_common.data.sources import source_url as source_url
from cereals_common.errors import (
    BadInputError,
    CerealsError,
    NotFoundError,
    UnavailableError,
    UsageError,
)
from cereals_common.ledger import files, holdout
from cereals_common.ledger.files import File, Source
from cereals_common.project import Project
from cereals_common.records import PoolImage
from cereals_common.storage.store import Store, StoredObject, image_key

MAX_FILE_BYTES = 2**31
_FILES_PER_TRANSACTION = 1000
_FRAME = " frame"
"""Ends the stamp of a video's frame, whose path is that of its clip and then its own name."""


class _UnreadableError(BadInputError):
    """A file's bytes cannot be fetched just now."""


@dataclass
class Ingested:
    """What an ingest did. A rescan sorts only the files that are new to it."""

    new: int = 0
    duplicates: int = 0
    unchanged: int = 0
    set_aside: dict[str, str] = field(default_factory=dict)
    """By path, why a file that was read just now cannot be used."""
    masks: list[str] = field(default_factory=list)
    """Files that were left out as masks, or as overlays of them."""
    layout: dict[str, dict[str, int]] = field(default_factory=dict)
    """For images, videos, labels and extras, the number of files of each pattern."""
    passed_over: dict[str, int] = field(default_factory=dict)
    """By extension, the files that are neither images nor masks."""
    between: int = 0
    """The images between those that `every` takes."""
    moved: dict[str, int] = field(default_factory=dict)
    """By their old source, the images whose files are now here."""
    listed: int = 0


def ingest(
    project: Project,
    url: str,
    every: int = 1,
    *,
    retry: bool = False,
    report: Callable[[int, int], None] = lambda done, total: None,
    patterns: sources.Patterns = sources.AS_SAVED,
    fps: float | None = None,
) -> Ingested:
    """Add a source's new and changed image files to the pool, and forget those that are gone.

    By default it rescans, obeying the saved layout. `retry` works the layout out afresh, and reads
    again the files that were found to be no images.
    """
    if not url.startswith("s3://") and not Path(url).is_dir():
        raise UsageError(f"{url} is not a folder; give a folder of images or an s3:// prefix")
    with project.ledger.exclusive("ingest"):
        saved = sources.load(project, url)
        fps = saved.fps if saved and fps is None else fps
        rate = project.settings.video.fps if fps is None else fps
        scan, result = _Scan(project, project.source(url), url, rate), Ingested()
        layout = sources.fresh_layout(project, saved, patterns)
        if saved and not retry:
            layout = Layout(layout.labels, layout.images, saved.layout.roles)
        with project.ledger.begin() as tx:
            before = next((source for source in files.listing(tx) if source.url == url), None)
            if before:
                files.retry(tx, before, everything=retry)
        layout, fresh, stale = scan.compare(before, layout, every, result, retry or not saved)
        with project.ledger.begin() as tx:
            source = files.add_source(tx, url, every)
        if (now := sources.Saved(sources.without_settings(project, layout), fps)) != saved:
            sources.save(project, url, now)
        for at in range(0, len(stale), _FILES_PER_TRANSACTION):
            with project.ledger.begin() as tx:
                files.forget(tx, source, stale[at : at + _FILES_PER_TRANSACTION])
        scan.register(source, fresh, result, report)
        if retry or result.duplicates:
            result.moved = _follow_moved(project, source)
        if result.new or result.moved:
            holdout.spread(project.ledger, project.settings.validation)
    return result


class _KnownFiles:
    """The ledger's files of one source, as hashes of their paths and stamps: 9 bytes a file."""

    def __init__(self, rows: Callable[[], Iterable[tuple[str, str]]]) -> None:
        self._rows = rows
        self._hashes = np.fromiter(map(hash, map(_file_of, rows())), np.int64)
        self._hashes.sort()
        self.keep = np.zeros(len(self._hashes), np.bool_)
        """Set by the caller, at the places of the files that are still wanted."""

    def look_up(
        self, listing: Iterator[StoredObject], stamp: Callable[[StoredObject], str]
    ) -> Iterator[tuple[StoredObject, int | None]]:
        """Yield each listed file with its place, or with None if it is new or has changed."""
        while batch := [*islice(listing, _FILES_PER_TRANSACTION)]:
            hashes = [hash((_printable(entry.key), stamp(entry))) for entry in batch]
            first, after = (self._hashes.searchsorted(hashes, side) for side in ("left", "right"))
            for entry, place, end in zip(batch, first.tolist(), after.tolist(), strict=True):
                yield entry, place if place < end else None

    def stale(self) -> list[str]:
        """Return the paths of the rows whose files are not kept."""
        rest = self._hashes[~self.keep]  # a clip's frames share a hash, and its first place
        gone = {*rest[~self.keep[self._hashes.searchsorted(rest)]].tolist()}
        return [row[0] for row in (self._rows() if gone else ()) if hash(_file_of(row)) in gone]


@dataclass(frozen=True)
class _Scan:
    """One pass over a source."""

    project: Project
    store: Store
    url: str
    fps: float

    def compare(
        self, source: Source | None, layout: Layout, every: int, result: Ingested, afresh: bool
    ) -> tuple[Layout, list[StoredObject], list[str]]:
        """List the source; return its layout, the files to read and the paths to forget.

        Unless `afresh`, it holds only what has changed, and a hash of each known file.
        """
        known = _KnownFiles(partial(self._rows, source))
        whole, changed, same = afresh or every > 1, {}, {}
        for entry, place in known.look_up(self.store.list(""), self._stamp):
            result.listed += 1
            if place is None:
                if whole or layout.role(self.url, entry.key) in (None, "images", "videos"):
                    changed[entry.key] = entry
            elif whole:
                same[entry.key] = place
            else:
                known.keep[place] = True
                result.unchanged += 1
        paths = [*changed, *same]
        earlier = () if whole else (path for path, _ in self._rows(source))
        max_pixels = self.project.settings.images.max_pixels
        layout = find_layout(layout, self.url, paths, self._get, max_pixels, earlier=earlier)
        by_role = layout.sort(self.url, paths)
        if not self.fps:
            by_role["others"] += by_role.pop("videos", [])
        _summarise(by_role, result, self.url)
        images = by_role["images"]
        if every > 1:
            as_before = source if source and source.every == every else None
            images = [*_spaced(images, every, {path for path, _ in self._rows(as_before)})]
            result.between = len(by_role["images"]) - len(images)
        wanted = {*images, *by_role["videos"]}
        known.keep[[same[path] for path in wanted & same.keys()]] = True
        result.unchanged += len(wanted & same.keys())
        return layout, [changed[path] for path in sorted(wanted & changed.keys())], known.stale()

    def register(
        self,
        source: Source,
        fresh: Sequence[StoredObject],
        result: Ingested,
        report: Callable[[int, int], None],
    ) -> None:
        """Read files in threads, and record them in batches. A clip's frames commit together."""
        threads = (os.cpu_count() or 1) * (4 if self.url.startswith("s3://") else 1)
        with ThreadPoolExecutor(min(threads, 32)) as pool:
            for at in range(0, len(fresh), _FILES_PER_TRANSACTION):
                batch: list[File] = []
                last = min(at + _FILES_PER_TRANSACTION, len(fresh))
                for done, read in enumerate(pool.map(self._read, fresh[at:last]), at + 1):
                    batch += read
                    report(done, len(fresh))
                    if done == last or len(batch) >= _FILES_PER_TRANSACTION:
                        self._record(source, batch, result)
                        batch = []

    def _record(self, source: Source, batch: Sequence[File], result: Ingested) -> None:
        with self.project.ledger.begin() as tx:
            new = sum(
                files.register(tx, source, batch[at : at + _FILES_PER_TRANSACTION])
                for at in range(0, len(batch), _FILES_PER_TRANSACTION)
            )
            frames = [
                f.content.sha256
                for f in batch
                if isinstance(f.content, PoolImage) and f.stamp.endswith(_FRAME)
            ]
            erased = files.erased_among(tx, frames)
        for sha256 in erased:
            self.project.store.delete(image_key(sha256))
        bad = {file.path: file.content for file in batch if isinstance(file.content, str)}
        result.set_aside |= bad
        result.new += new
        result.duplicates += len(batch) - new - len(bad)

    def _rows(self, source: Source | None) -> Iterator[tuple[str, str]]:
        if source:
            with self.project.ledger.read() as tx:
                yield from files.stamps(tx, source)

    def _stamp(self, entry: StoredObject) -> str:
        rate = f" {self.fps:g}" if words.is_video(entry.key) else ""
        return f"{entry.size} {entry.modified}{rate}"

    def _read(self, entry: StoredObject) -> list[File]:
        """Read an image, or a clip's frames, or else say why the file is set aside."""
        path, stamp = _printable(entry.key), self._stamp(entry)
        try:
            if path != entry.key:
                raise BadInputError("its name is not UTF-8; rename it")
            if words.is_video(path):
                return [*self._frames(entry, stamp + _FRAME)]
            if entry.size > MAX_FILE_BYTES:
                raise BadInputError(f"{entry.size:,} bytes is over the limit of {MAX_FILE_BYTES:,}")
            return [File(path, stamp, self._image(path, self._get(path)))]
        except BadInputError as error:
            return [File(path, "" if isinstance(error, _UnreadableError) else stamp, str(error))]

    def _frames(self, clip: StoredObject, stamp: str) -> Iterator[File]:
        """Copy a clip's frames to the store, from where they are read like any kept image."""
        from cereals_common.data.video import frames  # FFmpeg is slow to load

        with _fetching():
            for number, data in frames(
                self.store, clip, self.fps, self.project.settings.images.max_pixels
            ):
                image = self._image(path := f"{clip.key}/{number:06}.jpg", data)
                self.project.store.put(image_key(image.sha256), data)
                yield File(path, stamp, image)

    def _image(self, path: str, data: bytes) -> PoolImage:
        info, sha256 = probe(data, self.project.settings.images), hashlib.sha256(data).hexdigest()
        uri = f"{self.url}/{path}"
        return PoolImage(0, sha256, uri, info.height, info.width, info.perceptual_hash)

    def _get(self, path: str) -> bytes:
        with _fetching():
            return self.store.get(path)


@contextmanager
def _fetching() -> Iterator[None]:
    """Blame any failure to fetch a file, except an outage, on that file alone."""
    try:
        yield
    except (UnavailableError, BadInputError):
        raise
    except (CerealsError, OSError) as error:
        raise _UnreadableError(files.unreadable(error)) from None


def _summarise(by_role: Mapping[Role, list[str]], result: Ingested, url: str) -> None:
    """Note what a listing holds. No image at all is an error, as of a missing mount."""
    result.masks = sorted(by_role["labels"] + by_role["extras"])
    result.passed_over = count_kinds(by_role["others"])
    result.layout = {
        role: describe(map(words.series, paths))
        for role, paths in by_role.items()
        if paths and role != "others"
    }
    if not (by_role["images"] or by_role["videos"] or result.unchanged):
        rest = [f"{len(result.masks):,} masks"] if result.masks else []
        rest += [f"{count:,} {kind}" for kind, count in islice(result.passed_over.items(), 5)]
        raise NotFoundError(
            f"{url} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))})"
            + (f", only {', '.join(rest)}; --images PATTERN says which files are" if rest else "")
        )


def _follow_moved(project: Project, source: Source) -> dict[str, int]:
    """Point images at this source where their own has lost their files; count them by its URL."""
    with project.ledger.read() as tx:
        shared = files.sharing_sources(tx, source)
    moved = {}
    for old, path in shared:
        with suppress(UnavailableError, UsageError):  # it may be there still
            if not project.source(old.url).exists(words.clip_of(path) or path):
                with project.ledger.begin() as tx:
                    moved[old.url] = files.move(tx, old, source)
    return moved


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


def _file_of(row: tuple[str, str]) -> tuple[str, str]:
    """Return the path and stamp of the file that a row is from: for a frame, its clip's."""
    path, stamp = row
    if stamp.endswith(_FRAME):
        return path.rpartition("/")[0], stamp.removesuffix(_FRAME)
    return path, stamp


def _printable(key: str) -> str:
    return key if key.isascii() else os.fsencode(key).decode(errors="backslashreplace")
