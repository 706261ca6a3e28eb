"""Writing a project as a set to train on, with the files that Ultralytics and Hugging Face read."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import yaml
from sqlalchemy import Connection

from cereals_common.data.exporting import LabelledImage, labelled_images
from cereals_common.data.formats.masks import NAMES_FILE, write_mask, write_names
from cereals_common.data.images import decode, decoding, encode_png, open_header
from cereals_common.data.outputs import replacing, written_before
from cereals_common.errors import BadInputError, NotFoundError
from cereals_common.inpainting.exporting import LAYERS, MACHINE, NOBODY, PERSON, Filler
from cereals_common.ledger import classes, holdout, imports, pool
from cereals_common.project import Project
from cereals_common.records import NO_LABEL
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.prefetch import FILE_THREADS, ahead

_SPLITS = ("train", "val")
_DESCRIPTIONS = (NAMES_FILE, "classes.txt", "data.yaml", "id2label.json")
_VALIDATION_SHARE = 0.1
"""Of the labelled images, for a project that has no validation labels."""
_EXIF_ORIENTATION = 0x0112


@dataclass
class DatasetSummary:
    """What was written."""

    train: int = 0
    val: int = 0
    val_chosen_here: bool = False
    """Whether the project had no validation labels, so that some images were taken for them."""
    pixels: Counter[str] = field(default_factory=Counter)
    """Of the training images, how many were labelled by `people`, the `machine` and `nobody`."""
    not_inpainted: int = 0
    """Pool images that came after the inpainting."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The images that were left out, each with its reason."""


def export_dataset(
    project: Project,
    folder: Path,
    report: Callable[[int], None] = lambda done: None,
    inpainted: bool = False,
    confident: bool = False,
    outdated: bool = False,
) -> DatasetSummary:
    """Write images, masks and the labels' origins below `train/` and `val/`.

    `inpainted` gives every training pixel a label or, with `confident`, those within the
    inpainting's threshold. Validation masks hold people's labels alone.
    """
    summary = DatasetSummary()
    with project.ledger.read() as tx:
        images_of = partial(labelled_images, tx, outdated)
        filler = Filler.latest(tx, project.store, dense=not confident) if inpainted else None
        labelled = {image.id for image, ids in images_of() if ids.min() != NO_LABEL}
        if not labelled:
            raise NotFoundError("there are no labels yet; see `cereals import` and `cereals run`")
        # Images that are held out resemble validation's, so they must not be trained on either.
        val = labelled - (selectable := {*pool.selectable_ids(tx).tolist()})
        if not val and len(labelled) > 1:
            val, summary.val_chosen_here = _choose_validation(tx, project, labelled), True
        if filler:
            summary.not_inpainted = len(selectable - filler.image_ids)
        paths = imports.image_paths(tx)
        stems = _stems(
            tx, {i: paths[i][1] for i in labelled.union(filler.image_ids if filler else ())}
        )
        splits = {image_id: "val" if image_id in val else "train" for image_id in stems}

        def write(each: LabelledImage) -> tuple[int, dict[str, Any] | BadInputError]:
            image, ids = each
            below, stem = folder / splits[image.id], stems[image.id]
            try:
                suffix, data = _portable(project.read(image), project.settings.images)
            except BadInputError as error:
                return image.id, error
            layers = [np.where(ids == NO_LABEL, NOBODY, PERSON).astype(np.uint8)]
            if filler and image.id not in val:
                ids, *layers = filler.fill(image, ids)
            for name, values in zip(("masks", *LAYERS), (ids, *layers), strict=False):
                write_mask(below / name / f"{stem}.png", values)
            (below / "images").mkdir(exist_ok=True)
            (below / "images" / f"{stem}{suffix}").write_bytes(data)
            origins = np.bincount(layers[0].ravel(), minlength=3).tolist()
            return image.id, {
                "file_name": f"images/{stem}{suffix}",
                "label_file_name": f"masks/{stem}.png",
                "source": "/".join(paths[image.id]),
                "people": origins[PERSON],
                "machine": origins[MACHINE],
                "nobody": origins[NOBODY],
            }

        images = filler.images(tx, images_of()) if filler else images_of()
        wanted = (each for each in images if each[0].id in stems)
        rows: dict[str, list[str]] = {split: [] for split in _SPLITS}
        with replacing(folder, _file_names(folder, splits, stems)):
            done = ahead(write, wanted, FILE_THREADS, FILE_THREADS)
            for count, (image_id, row) in enumerate(done, 1):
                report(count)
                if isinstance(row, BadInputError):
                    summary.unreadable["/".join(paths[image_id])] = str(row)
                    continue
                rows[splits[image_id]].append(json.dumps(row) + "\n")
                if image_id not in val:
                    summary.pixels.update({k: row[k] for k in ("people", "machine", "nobody")})
            _describe(folder, classes.names(tx), rows)
    summary.train, summary.val = map(len, rows.values())
    return summary


def _choose_validation(tx: Connection, project: Project, labelled: Collection[int]) -> set[int]:
    """Pick some labelled images at random, with the others of their clips."""
    count, settings = max(1, round(_VALIDATION_SHARE * len(labelled))), project.settings
    return {*holdout.choose(tx, labelled, count, settings.validation, settings.seed)}


def _stems(tx: Connection, paths: Mapping[int, str]) -> dict[int, str]:
    """Name each image by its file's stem, with part of its hash where that is not distinct.

    Folders are dropped, since trainers take one called `images` or `test` for part of the layout.
    """
    stems = {i: re.sub(r"^\.|[\\:]", "_", PurePosixPath(path).stem) for i, path in paths.items()}
    uses = Counter(stem.casefold() for stem in stems.values())
    alike = pool.by_id(tx, (i for i, stem in stems.items() if uses[stem.casefold()] > 1))
    return stems | {i: f"{stems[i]}-{image.sha256[:12]}" for i, image in alike.items()}


def _file_names(folder: Path, splits: Mapping[int, str], stems: Mapping[int, str]) -> set[str]:
    """The files that may be written, and those of an earlier export, which must not linger."""
    patterns = ["images/{}.jpg", *(f"{name}/{{}}.png" for name in ("images", "masks", *LAYERS))]
    return {
        *_DESCRIPTIONS,
        *(f"{split}/metadata.jsonl" for split in _SPLITS),
        *(f"{splits[i]}/{each.format(stem)}" for i, stem in stems.items() for each in patterns),
        *(name for name in written_before(folder) if name.partition("/")[0] in _SPLITS),
    }


def _portable(data: bytes, settings: ImageSettings) -> tuple[str, bytes]:
    """An image's suffix and bytes: as they are if all readers decode them alike, or else as PNG."""
    if data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9"):
        with decoding():
            header = open_header(data, settings.max_pixels)
            if header.mode == "RGB" and header.getexif().get(_EXIF_ORIENTATION, 1) == 1:
                return ".jpg", data
    return ".png", encode_png(decode(data, settings))


def _describe(folder: Path, names: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    """Write the class names in each trainer's form, and each split's list of images."""
    by_id = dict(enumerate(names))
    ultralytics = {split: f"{split}/images" for split in _SPLITS} | {"masks_dir": "masks"}
    text = yaml.safe_dump(ultralytics | {"names": by_id}, sort_keys=False, allow_unicode=True)
    (folder / "data.yaml").write_text(text, "utf-8")
    (folder / "id2label.json").write_text(json.dumps(by_id, indent=2))
    write_names(folder, names)
    (folder / "classes.txt").write_bytes((folder / NAMES_FILE).read_bytes())
    for split, lines in rows.items():
        if lines:
            (folder / split / "metadata.jsonl").write_text("".join(lines))
