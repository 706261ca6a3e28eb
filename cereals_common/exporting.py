"""Writing a project's labels to files."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from heapq import merge
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals_common.errors import UsageError
from cereals_common.formats.catalogue import WRITERS
from cereals_common.formats.drawings import Sheet
from cereals_common.formats.masks import NAMES_FILE, write_mask
from cereals_common.formats.naming import distinct_names, mask_paths
from cereals_common.geometry.tracing import brushes, tight_brush
from cereals_common.inpainting.exporting import LAYERS, Filler
from cereals_common.ledger import classes, imports, labels
from cereals_common.project import Project
from cereals_common.records import NO_LABEL, PoolImage
from cereals_common.threads import ahead

_THREADS = min(8, os.cpu_count() or 1)

Labelled = tuple[PoolImage, NDArray[np.uint8]]


def export_labels(
    project: Project,
    folder: Path,
    format_name: str = "masks",
    report: Callable[[int], None] = lambda done: None,
    inpainted: bool = False,
) -> int:
    """Write people's labels, validation included, and return how many images have any.

    `inpainted` puts the machine's labels in the gaps, and writes a folder for each of `LAYERS`.
    """
    if format_name != "masks" and format_name not in WRITERS:
        raise UsageError(
            f"cannot write {format_name!r}; the formats are masks, {', '.join(WRITERS)}"
        )
    written = 0

    def counted(images: Iterator[Labelled]) -> Iterator[Labelled]:
        nonlocal written
        for written, each in enumerate(images, 1):
            yield each
            report(written)

    def filled(each: Labelled) -> Labelled:
        assert filler
        ids, *layers = filler.fill(*each)
        for layer, values in zip(LAYERS, layers, strict=True):
            write_mask(folder / layer / masks[each[0].id], values)
        return each[0], ids

    with project.ledger.read() as tx:
        filler = Filler.latest(tx, project.store) if inpainted else None
        class_names, paths = classes.names(tx), imports.image_paths(tx)
        naming = mask_paths if format_name == "masks" else distinct_names
        names = dict(zip(paths, naming([*paths.values()]), strict=True))
        masks = dict(zip(paths, mask_paths([*paths.values()]), strict=True)) if filler else {}
        folder = folder.resolve()
        targets = [f"{layer}/{name}" for layer in LAYERS for name in masks.values()]
        _check_targets(tx, folder, [*targets, *(names.values() if format_name == "masks" else ())])
        folder.mkdir(parents=True, exist_ok=True)
        images = labelled_images(tx)
        if filler:
            images = ahead(filled, filler.images(tx, images), _THREADS, _THREADS)
        images = counted(images)
        if format_name == "masks":
            (folder / NAMES_FILE).write_text("\n".join([*class_names, ""]), "utf-8")
            for _ in ahead(
                lambda each: write_mask(folder / names[each[0].id], each[1]),
                images,
                _THREADS,
                _THREADS,
            ):
                pass
        else:
            sheets = ahead(
                lambda each: _sheet(names[each[0].id], each[1]), images, _THREADS, _THREADS
            )
            WRITERS[format_name](folder, sheets, class_names)
    return written


def labelled_images(tx: Connection) -> Iterator[Labelled]:
    """Each labelled image's class ids, in id order, with vendors' labels over imported ones."""
    imported = imports.current_ids(tx)
    bought = sorted({*labels.current(tx, None)} - {*imported})
    # `merge` is stable, so within an image the imported patches come first.
    patches = merge(
        labels.patches(tx, imported), labels.patches(tx, bought), key=lambda p: p.image.id
    )
    for image, own in groupby(patches, key=lambda patch: patch.image):
        ids = np.full(image.size_hw, NO_LABEL, np.uint8)
        for patch in own:
            np.copyto(ids[patch.region.slices], patch.labels, where=patch.labels != NO_LABEL)
        yield image, ids


def _check_targets(tx: Connection, folder: Path, names: Sequence[str]) -> None:
    targets = Counter(f"{folder}/{name}" for name in names)
    if twice := next((target for target, uses in targets.items() if uses > 1), None):
        raise UsageError(f"two masks would be written to {twice}; rename that folder of the pool")
    if hit := next((image for image in imports.named_images(tx) if str(image) in targets), None):
        raise UsageError(f"a mask would overwrite the image {hit}; export to another folder")


def _sheet(name: str, ids: NDArray[np.uint8]) -> Sheet:
    """With a shape for the unlabelled pixels too, so that no reader takes them for background."""
    unlabelled = tight_brush(NO_LABEL, ids == NO_LABEL)
    return Sheet(name, (ids.shape[0], ids.shape[1]), [*brushes(ids), *filter(None, [unlabelled])])
