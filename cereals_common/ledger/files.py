"""Sources, and the files that have been seen in them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from cereals_common.errors import NotFoundError
from cereals_common.ledger.database import upsert
from cereals_common.ledger.schema.pool import files, images, sources
from cereals_common.records import PoolImage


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
    return [Source(*row) for row in tx.execute(select(sources).order_by(sources.c.id))]


def add_source(tx: Connection, url: str, every: int) -> Source:
    row = upsert(tx, sources).values(url=url, every=every)
    row = row.on_conflict_do_update(index_elements=["url"], set_={"every": every})
    return Source(tx.execute(row.returning(sources.c.id)).scalar_one(), url, every)


def stamps(tx: Connection, source: Source) -> dict[str, str]:
    """Return, by path, the size and time that each of a source's files had when it was read."""
    query = select(files.c.path, files.c.stamp).where(files.c.source_id == source.id)
    return dict(tx.execute(query).all())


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


def unreadable(error: Exception) -> str:
    """Word a failure to read a file as the reason for setting it aside."""
    gone = isinstance(error, NotFoundError)
    cause = "it was deleted, or its source is not mounted" if gone else error
    return f"the file cannot be read: {cause}"


def retry(tx: Connection, source: Source, everything: bool) -> None:
    """Forget the files of set-aside images, so that the next scan reads them again.

    `everything` includes the files that held no image.
    """
    unusable = files.c.image_id.in_(select(images.c.id).where(images.c.set_aside.is_not(None)))
    for bad in [unusable, files.c.image_id.is_(None)] if everything else [unusable]:
        # Adding 0 keeps the planner off the source's every file.
        tx.execute(delete(files).where(files.c.source_id + 0 == source.id, bad))


def _follow_files(tx: Connection, image_ids: Collection[int]) -> None:
    """Point each image at a file that holds it, its own if possible, or else set it aside."""
    gone = "the file was deleted or overwritten after it was ingested"
    tx.execute(update(images).where(images.c.id.in_(image_ids)).values(set_aside=gone))
    holders = (
        select(files.c.image_id, files.c.source_id, files.c.path, sources.c.url, images.c.uri)
        .join_from(files, sources)
        .join(images, images.c.id == files.c.image_id)
        .where(files.c.image_id.in_(image_ids))
    )
    rows = sorted(tx.execute(holders), key=lambda row: f"{row.url}/{row.path}" == row.uri)
    moves = {
        image: {"image": image, "source_id": source, "path": path, "uri": f"{url}/{path}"}
        for image, source, path, url, _ in rows
    }
    if moves:
        move = update(images).where(images.c.id == bindparam("image")).values(set_aside=None)
        tx.execute(move, [*moves.values()])
