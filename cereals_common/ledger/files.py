"""Sources, and the files that have been seen in them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from cereals_common.errors import NotFoundError
from cereals_common.geometry.shapes import dump_shapes
from cereals_common.ledger.database import upsert
from cereals_common.ledger.pool import ERASED, batches
from cereals_common.ledger.schema.pool import class_examples, files, folders, images, sources
from cereals_common.ledger.schema.quality import inspections
from cereals_common.ledger.schema.work import annotations, patches, tasks
from cereals_common.records import PoolImage

_GONE = "the file was deleted, overwritten or left out after it was ingested"


@dataclass(frozen=True)
class Source:
    id: int
    url: str
    every: int


@dataclass(frozen=True)
class File:
    """A file as it was read: an image, which has no id yet, or the reason why it is none."""

    path: str
    stamp: str
    """Its size and time; empty where reading failed, so that the next scan tries again."""
    content: PoolImage | str


def listing(tx: Connection) -> list[Source]:
    """List the sources. One that was removed has `every` 0, and stays only to name its images."""
    query = select(*sources.c["id", "url", "every"]).where(sources.c.every > 0)
    return [Source(*row) for row in tx.execute(query.order_by(sources.c.id))]


def image_counts(tx: Connection) -> dict[int, int]:
    """Count the usable images of each source, by its id."""
    query = select(images.c.source_id, func.count()).where(images.c.set_aside.is_(None))
    return dict(tx.execute(query.group_by(images.c.source_id)).all())


def add_source(tx: Connection, url: str, every: int) -> Source:
    row = upsert(tx, sources).values(url=url, every=every)
    row = row.on_conflict_do_update(index_elements=["url"], set_={"every": every})
    return Source(tx.execute(row.returning(sources.c.id)).scalar_one(), url, every)


def stamps(tx: Connection, source: Source) -> Iterator[tuple[str, str]]:
    """Yield each of a source's paths, with the size and time that it had when it was read."""
    query = select(files.c.path, files.c.stamp).where(files.c.source_id == source.id)
    for rows in tx.execute(query.execution_options(yield_per=10_000)).partitions():
        yield from rows


def register(tx: Connection, source: Source, read: Sequence[File]) -> int:
    """Record files that have no row, and return how many new images they hold."""
    found = {f.content.sha256: f for f in reversed(read) if isinstance(f.content, PoolImage)}
    known = select(images.c.sha256, images.c.id).where(images.c.sha256.in_(found))
    old = dict(tx.execute(known).all())
    new = [
        {
            name: getattr(file.content, name)
            for name in ("sha256", "uri", "height", "width", "perceptual_hash")
        }
        | {"source_id": source.id, "path": file.path}
        for sha256, file in sorted(found.items(), key=lambda entry: entry[1].path)
        if sha256 not in old
    ]
    if new:
        tx.execute(insert(images), new)
    ids = dict(tx.execute(known).all())
    rows = [
        {"source_id": source.id, "path": file.path, "stamp": file.stamp}
        | (
            {"image_id": None, "set_aside": file.content}
            if isinstance(file.content, str)
            else {"image_id": ids[file.content.sha256], "set_aside": None}
        )
        for file in read
    ]
    tx.execute(insert(files), rows)
    _follow_files(tx, old.values())
    return len(new)


def forget(tx: Connection, source: Source, paths: Sequence[str]) -> None:
    """Drop the rows of files that are gone or have changed."""
    these = delete(files).where(files.c.source_id == source.id, files.c.path.in_(paths))
    _follow_files(tx, {i for i in tx.scalars(these.returning(files.c.image_id)) if i is not None})


def sharing_sources(tx: Connection, source: Source) -> list[tuple[Source, str]]:
    """List the other sources of images that this one holds too, each with one such image's path."""
    query = (
        select(*sources.c["id", "url", "every"], func.min(images.c.path))
        .select_from(files.join(images, images.c.id == files.c.image_id))
        .join(sources, sources.c.id == images.c.source_id)
        .where(files.c.source_id == source.id, images.c.source_id != source.id, ~ERASED)
        .group_by(*sources.c["id", "url", "every"])
    )
    return [(Source(*row[:3]), row[3]) for row in tx.execute(query)]


def move(tx: Connection, old: Source, new: Source) -> int:
    """Forget the files of `old` whose images `new` holds, and count those images.

    If no image is left to it, `old` is removed.
    """
    held = select(files.c.image_id).where(files.c.source_id == new.id)
    moved = {*tx.scalars(held.join(images).where(images.c.source_id == old.id))} - {None}
    for batch in batches(moved):
        tx.execute(
            delete(files).where(files.c.source_id + 0 == old.id, files.c.image_id.in_(batch))
        )
        _follow_files(tx, batch)
    for url, preferred in tx.execute(select(folders)).all() if moved else ():
        if f"{url}/".startswith(f"{old.url}/"):  # what the owner said of a folder follows it
            row = {"url": new.url + url.removeprefix(old.url), "preferred": preferred}
            tx.execute(upsert(tx, folders).values(row).on_conflict_do_nothing())
    if old.id not in image_counts(tx):
        remove_source(tx, old.url)
    return len(moved)


def remove_source(tx: Connection, url: str) -> list[int]:
    """Forget a source and its files; return the ids of its images that no other source holds."""
    ending = update(sources).where(sources.c.url == url).values(every=0)
    if (source_id := tx.scalar(ending.returning(sources.c.id))) is None:
        known = ", ".join(source.url for source in listing(tx)) or "none"
        raise NotFoundError(f"{url} is not a source; the sources are: {known}")
    own = select(images.c.id).where(images.c.source_id == source_id, ~ERASED)
    tx.execute(delete(files).where(files.c.source_id == source_id))
    for batch in batches(tx.scalars(own)):
        _follow_files(tx, batch, "its source was removed")
    return [*tx.scalars(own)]


def images_at(tx: Connection, url: str) -> list[int]:
    """Return the ids of the images that are, or were last, in a file, a clip or a folder."""
    uri = sources.c.url + "/" + files.c.path
    now = (
        select(files.c.image_id, uri).join_from(files, sources).where(files.c.image_id.is_not(None))
    )
    found = [
        *tx.execute(now.where(uri.startswith(url, autoescape=True))),
        *tx.execute(
            select(*images.c["id", "uri"]).where(images.c.uri.startswith(url, autoescape=True))
        ),
    ]
    return sorted({image_id for image_id, at in found if f"{at}/".startswith(f"{url}/")})


def erase(tx: Connection, image_ids: Collection[int]) -> None:
    """Blank images' names and labels. Their rows stay, for the charges that refer to them."""
    for batch in batches(image_ids):
        blank = {"uri": "", "path": "", "perceptual_hash": 0, "set_aside": "it was erased"}
        tx.execute(update(images).where(images.c.id.in_(batch)).values(blank))
        drawn = (
            select(patches.c.annotation_id)
            .join(annotations)
            .where(annotations.c.image_id.in_(batch))
        )
        own = update(annotations).where(annotations.c.id.in_(drawn))
        accepted = own.where(annotations.c.verdict == "accepted")
        tx.execute(accepted.values(verdict="withdrawn", reason="its image was erased"))
        tx.execute(own.values(shapes=dump_shapes([]), trusted=False))
        tx.execute(own.where(annotations.c.vendor_id.is_(None)).values(annotator=""))  # a path
        tx.execute(update(tasks).where(tasks.c.image_id.in_(batch)).values(prelabel=None))
        tx.execute(delete(class_examples).where(class_examples.c.image_id.in_(batch)))
        tx.execute(delete(inspections).where(inspections.c.annotation_id.in_(drawn)))
        tx.execute(delete(patches).where(patches.c.annotation_id.in_(drawn)))


def erased_among(tx: Connection, hashes: Sequence[str]) -> list[str]:
    """Return those of some content hashes whose images were erased."""
    erased = select(images.c.sha256).where(images.c.set_aside.is_not(None), ERASED)
    return [*{*tx.scalars(erased)} & {*hashes}] if hashes else []


def unreadable(error: Exception) -> str:
    """Word a failure to read a file as the reason for setting it aside."""
    gone = isinstance(error, NotFoundError)
    cause = "it was deleted, or its source is not mounted" if gone else error
    return f"the file cannot be read: {cause}"


def retry(tx: Connection, source: Source, everything: bool) -> None:
    """Forget the files of set-aside images, so that the next scan reads them again.

    `everything` includes the files that held no image.
    """
    unusable = files.c.image_id.in_(
        select(images.c.id).where(images.c.set_aside.is_not(None), ~ERASED)
    )
    for bad in [unusable, files.c.image_id.is_(None)] if everything else [unusable]:
        # Adding 0 keeps the planner off the source's every file.
        tx.execute(delete(files).where(files.c.source_id + 0 == source.id, bad))


def _follow_files(tx: Connection, image_ids: Collection[int], gone: str = _GONE) -> None:
    """Point each image at a file that holds it, its own if possible, or else set it aside."""
    tx.execute(update(images).where(images.c.id.in_(image_ids), ~ERASED).values(set_aside=gone))
    holders = (
        select(files.c.image_id, files.c.source_id, files.c.path, sources.c.url, images.c.uri)
        .join_from(files, sources)
        .join(images, images.c.id == files.c.image_id)
        .where(files.c.image_id.in_(image_ids), ~ERASED)
    )
    rows = sorted(tx.execute(holders), key=lambda row: f"{row.url}/{row.path}" == row.uri)
    moves = {
        image: {"image": image, "source_id": source, "path": path, "uri": f"{url}/{path}"}
        for image, source, path, url, _ in rows
    }
    if moves:
        move = update(images).where(images.c.id == bindparam("image")).values(set_aside=None)
        tx.execute(move, [*moves.values()])
