"""Labels that came from files: annotations with no task, at most one accepted for each image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import Connection, insert, select, update

from cereals_common.geometry.regions import Region
from cereals_common.ledger import labels, outdated
from cereals_common.ledger.annotations import patch_columns
from cereals_common.ledger.counters import changing
from cereals_common.ledger.pool import ERASED
from cereals_common.ledger.schema.pool import files, images, sources
from cereals_common.ledger.schema.work import annotations, patches, tasks
from cereals_common.ledger.task import SELECT_TASKS, Task
from cereals_common.ledger.tasks import bought
from cereals_common.records import NO_LABEL, Bought, Patch

_ACCEPTED = annotations.c.verdict == "accepted"
_IMPORTED = _ACCEPTED & annotations.c.task_id.is_(None)


@dataclass(frozen=True, slots=True)
class Earlier:
    """The file and the hash of the labels of an image's latest import."""

    origin: str
    digest: bytes
    rejected: bool


@dataclass(frozen=True, slots=True)
class Packed:
    """An import as rows, compressed before the transaction that stores it."""

    annotation: dict[str, Any]
    patches: list[dict[str, Any]]
    regions: list[Region]


def pack(origin: str, digest: bytes, shapes: bytes, parts: Sequence[Patch]) -> Packed:
    row = {
        "image_id": parts[0].image.id,
        "trusted": True,
        "annotator": origin,
        "digest": digest,
        "shapes": shapes,
        "clicks": sum(patch.clicks for patch in parts),
        "pixels": sum(patch.region.pixels for patch in parts),
    }
    rows = [patch_columns(part) | {"position": n} for n, part in enumerate(parts)]
    return Packed(row, rows, [part.region for part in parts])


def add(tx: Connection, batch: Sequence[Packed]) -> None:
    """Store imports of distinct images, in place of those images' earlier ones."""
    withdraw(tx, [each.annotation["image_id"] for each in batch])
    adding = insert(annotations).returning(annotations.c.image_id, annotations.c.id)
    added = tx.execute(adding, [each.annotation for each in batch])
    ids = {row.image_id: row.id for row in added}
    rows = [
        row | {"annotation_id": ids[each.annotation["image_id"]]}
        for each in batch
        for row in each.patches
    ]
    tx.execute(insert(patches), rows)
    _withdraw_tasks(tx, {each.annotation["image_id"]: each.regions for each in batch})


def _withdraw_tasks(tx: Connection, imported: Bought) -> None:
    """Withdraw the waiting tasks that would buy imported pixels."""
    waiting = SELECT_TASKS.where(tasks.c.image_id.in_(imported), tasks.c.kind != "check")
    waiting = waiting.where(tasks.c.state.in_(["held", "queued"]))
    with changing(tx) as counters:
        for row in tx.execute(waiting.with_for_update(of=tasks, key_share=True)).all():
            task = Task.read(row)
            if any(own.overlap(new) for own in task.regions for new in imported[task.image.id]):
                counters.move(task, "withdrawn")


def withdraw(tx: Connection, image_ids: Sequence[int]) -> None:
    # Comparing the verdict in a way that no index serves keeps the planner on that of image ids.
    own = annotations.c.image_id.in_(image_ids) & (annotations.c.verdict + "" == "accepted")
    own &= annotations.c.vendor_id.is_(None)
    tx.execute(update(annotations).where(own).values(verdict="withdrawn", reason="imported again"))


def standing(tx: Connection) -> dict[int, Earlier]:
    """Return each image's current import or, failing that, its latest rejected one, by image id."""
    rejected = annotations.c.verdict == "rejected"
    query = select(*annotations.c["image_id", "annotator", "digest"], rejected)
    query = query.where(_ACCEPTED | rejected, annotations.c.task_id.is_(None))
    rows = tx.execute(query.order_by(_ACCEPTED, annotations.c.id))
    return {image_id: Earlier(*rest) for image_id, *rest in rows}


def reclaim(tx: Connection, annotation_id: int) -> bool:
    """Withdraw the tasks that wait for a rejected import's pixels; false if any is taken."""
    parts = [*labels.patches(tx, [annotation_id], outdated=True)]
    if not parts:
        return False
    image_id = parts[0].image.id
    _withdraw_tasks(tx, {image_id: [part.region for part in parts]})
    return not any(
        (part.labels[both.shifted(-part.region.top, -part.region.left).slices] != NO_LABEL).any()
        for taken in bought(tx, [image_id]).get(image_id, ())
        for part in parts
        if (both := part.region.overlap(taken))
    )


def current_ids(tx: Connection) -> list[int]:
    return [*tx.scalars(select(annotations.c.id).where(_IMPORTED))]


def vendors_regions(tx: Connection) -> Bought:
    """Return, by image id, the regions that vendors have labelled, unless they are outdated."""
    query = (
        select(annotations.c.image_id, *patches.c["top", "left", "bottom", "right"])
        .join_from(annotations, patches)
        .where(_ACCEPTED, annotations.c.task_id.is_not(None), ~annotations.c.is_check)
    )
    drawn = Counter((image_id, Region(*box)) for image_id, *box in tx.execute(query))
    found = defaultdict(list)
    for image_id, region in drawn - outdated.regions(tx):
        found[image_id].append(region)
    return found


def named_images(tx: Connection) -> list[tuple[str, str, int]]:
    """List the source, path and image id of every file that holds a usable image."""
    query = select(sources.c.url, files.c.path, files.c.image_id).select_from(
        files.join(sources).join(images, images.c.id == files.c.image_id)
    )
    return [*tx.execute(query.where(images.c.set_aside.is_(None)))]


def image_paths(tx: Connection) -> dict[int, tuple[str, str]]:
    """Return each image's source and path, with its hash added if that file was overwritten."""
    now = (files.c.source_id == images.c.source_id) & (files.c.path == images.c.path)
    query = select(*images.c["id", "sha256", "path"], sources.c.url, files.c.image_id).select_from(
        images.join(sources).outerjoin(files, now)
    )
    paths = {}
    for row in tx.execute(query.where(~ERASED)):
        mark = (
            f".{row.sha256[:8]}{PurePosixPath(row.path).suffix}"
            if row.image_id not in (None, row.id)
            else ""
        )
        paths[row.id] = row.url, row.path + mark
    return paths
