"""Writing a project's labels to files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import merge
from itertools import groupby
from pathlib import Path
from statistics import multimode

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals_common.data.formats import coco, cvat, labelme
from cereals_common.data.formats.catalogue import WRITERS
from cereals_common.data.formats.drawings import ImageShapes
from cereals_common.data.formats.masks import NAMES_FILE, write_mask, write_names
from cereals_common.data.outputs import distinct_names, mask_paths, replacing
from cereals_common.errors import UsageError
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes, tight_brush
from cereals_common.inpainting.exporting import LAYERS, Filler
from cereals_common.ledger import classes, imports, labels
from cereals_common.project import Project
from cereals_common.records import NO_LABEL, Answer, Patch, PoolImage
from cereals_common.storage.prefetch import FILE_THREADS, Result, ahead

LabelledImage = tuple[PoolImage, NDArray[np.uint8]]


def export_labels(
    project: Project,
    folder: Path,
    format_name: str = "masks",
    report: Callable[[int], None] = lambda done: None,
    inpainted: bool = False,
    outdated: bool = False,
) -> int:
    """Write people's labels, validation included, and return how many images have any.

    `inpainted` puts the machine's labels in the gaps, and writes a folder for each of `LAYERS`.
    `outdated` keeps the labels that a later class may have taken over.
    """
    if format_name != "masks" and format_name not in WRITERS:
        raise UsageError(
            f"cannot write {format_name!r}; the formats are masks, {', '.join(WRITERS)}"
        )
    written = 0

    def counted(images: Iterator[LabelledImage]) -> Iterator[LabelledImage]:
        nonlocal written
        for written, each in enumerate(images, 1):
            yield each
            report(written)

    def filled(each: LabelledImage) -> LabelledImage:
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
        layers = [f"{layer}/{name}" for layer in LAYERS for name in masks.values()]
        targets = [*layers, *_file_names(format_name, names.values())]
        if twice := next((name for name, uses in Counter(targets).items() if uses > 1), None):
            raise UsageError(f"two masks would be {folder / twice}; rename that folder of the pool")
        with replacing(folder, targets):
            images = labelled_images(tx, outdated)
            if filler:
                images = _in_threads(filled, filler.images(tx, images))
            _write(folder, format_name, counted(images), names, class_names)
    return written


def labelled_images(tx: Connection, outdated: bool = False) -> Iterator[LabelledImage]:
    """Yield each labelled image with its class ids, in id order.

    Vendors' drawings lie over imported ones, and answers label single pixels in the gaps.
    """
    imported = imports.current_ids(tx)
    bought = sorted({*labels.current(tx, None)} - {*imported})
    # `merge` is stable, so within an image the layers come in this order.
    layers = (
        _voted(labels.answers(tx, bought, outdated=outdated)),
        *(labels.patches(tx, i, outdated) for i in (imported, bought)),
    )
    patches = merge(*layers, key=lambda patch: patch.image.id)
    for image, own in groupby(patches, key=lambda patch: patch.image):
        ids = np.full(image.size_hw, NO_LABEL, np.uint8)
        for patch in sorted(own, key=lambda patch: not patch.splits) if outdated else own:
            np.copyto(ids[patch.region.slices], patch.labels, where=patch.labels != NO_LABEL)
        yield image, ids


def _voted(answers: Iterable[Answer]) -> Iterator[Patch]:
    """A one-pixel patch for each point at which one class has the most answers, by image id."""
    votes = defaultdict[tuple[PoolImage, int, int], list[int]](list)
    for answer in answers:
        if answer.class_id != NO_LABEL:
            votes[answer.image, answer.y, answer.x].append(answer.class_id)
    for image, y, x in sorted(votes, key=lambda point: point[0].id):
        if len(winners := multimode(votes[image, y, x])) == 1:
            yield Patch.of(image, Region(y, x, y + 1, x + 1), np.array([winners], np.uint8))


def _file_names(format_name: str, images: Iterable[str]) -> set[str]:
    """The files that an export would write if every image had labels."""
    if format_name == "masks":
        return {NAMES_FILE, *images}
    if format_name == "labelme":
        return {name for image in images for name in labelme.file_names(image)}
    return {coco.FILE if format_name == "coco" else cvat.FILE}


def _write(
    folder: Path,
    format_name: str,
    images: Iterator[LabelledImage],
    names: Mapping[int, str],
    class_names: Sequence[str],
) -> None:
    if format_name == "masks":
        write_names(folder, class_names)
        for _ in _in_threads(lambda each: write_mask(folder / names[each[0].id], each[1]), images):
            pass
    else:
        drawn = _in_threads(lambda each: _as_shapes(names[each[0].id], each[1]), images)
        WRITERS[format_name](folder, drawn, class_names)


def _in_threads(
    work: Callable[[LabelledImage], Result], images: Iterator[LabelledImage]
) -> Iterator[Result]:
    return ahead(work, images, FILE_THREADS, FILE_THREADS)


def _as_shapes(name: str, ids: NDArray[np.uint8]) -> ImageShapes:
    """Turn a mask into shapes, with one for unlabelled pixels lest they pass for background."""
    unlabelled = tight_brush(NO_LABEL, ids == NO_LABEL)
    return ImageShapes(
        name, (ids.shape[0], ids.shape[1]), [*brushes(ids), *filter(None, [unlabelled])]
    )
