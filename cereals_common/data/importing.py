"""Bringing labels from files into a project: all of them, or none."""

import hashlib
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO

from sqlalchemy import Connection

from cereals_common.data.formats.catalogue import read_labels
from cereals_common.data.formats.classes import ClassEntry
from cereals_common.data.formats.colours import default_colour
from cereals_common.data.formats.drawings import ImageEntry, ReadContext
from cereals_common.data.formats.files import BadFileError, list_files, reading, unpacked
from cereals_common.data.formats.legend import Legend
from cereals_common.data.formats.masks import check_two_tone
from cereals_common.data.naming import Matcher, Named
from cereals_common.data.outputs import distinct_names
from cereals_common.data.roles import has_closer_namesake
from cereals_common.errors import BadInputError
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import dump_shapes
from cereals_common.geometry.splitting import labelled_parts
from cereals_common.ledger import classes, holdout, imports, pool
from cereals_common.project import Project
from cereals_common.records import NO_LABEL, Bought, PoolImage
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.prefetch import FILE_THREADS, ahead

_IMAGES_PER_INSERT = 200
_PROBLEMS_SHOWN = 10
_MOST_PROBLEMS = 200

Matched = Mapping[int, Sequence[tuple[Named, ImageEntry]]]


@dataclass
class Imported:
    """What an import did, counted in images unless the name says otherwise."""

    format: str
    new: int = 0
    replaced: int = 0
    unchanged: int = 0
    undrawn: int = 0
    """Listed, but with nothing drawn; they stay unlabelled."""
    withdrawn: int = 0
    """Undrawn now in the file that labelled them before."""
    copies: int = 0
    """Labelled differently under two names; the first counts."""
    validation: int = 0
    held_out: int = 0
    undrawn_pixels: str | None = None
    """In an object format, "unlabelled" or the name of their class."""
    missing: list[str] = field(default_factory=list)
    """The images that the files label and the pool lacks."""
    skipped_shapes: dict[str, int] = field(default_factory=dict)
    absent_classes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Prepared:
    """One image's labels. `digest` is None where nothing is drawn, `rows` where nothing is new."""

    image_id: int
    origin: str
    skipped: Counter[str]
    digest: bytes | None = None
    rows: imports.Packed | None = None
    class_ids: frozenset[int] = frozenset()
    values: frozenset[int] = frozenset()
    copies: bool = False


class _Problems:
    """Gathers what is wrong, so that one run names every cause."""

    def __init__(self) -> None:
        self._files: dict[str, list[str]] = defaultdict(list)

    def add(self, error: BadFileError) -> None:
        file, cause = error.args
        self._files[cause].append(file)
        if sum(map(len, self._files.values())) >= _MOST_PROBLEMS:
            self.check()

    def check(self) -> None:
        lines = [
            f"  {files[0]}{f' (and {len(files) - 1} more)' * (len(files) > 1)}: {cause}"
            for cause, files in islice(self._files.items(), _PROBLEMS_SHOWN)
        ]
        if (more := len(self._files) - len(lines)) > 0:
            lines.append(f"  and at least {more} other problems")
        if lines:
            raise BadInputError("\n".join(["nothing was imported:", *lines]))


def import_labels(
    project: Project,
    path: Path,
    format_name: str | None = None,
    validation: float = 0,
    report: Callable[[int, int], None] = lambda done, total: None,
    only: Container[str] | None = None,
) -> Imported:
    """Import a file, a folder or a ZIP archive, and validate on a share of its images.

    `only` narrows it to the images with these content hashes.
    """
    path, settings = path.resolve(), project.settings
    with (
        unpacked(path) as root,
        project.ledger.exclusive("import"),
        tempfile.TemporaryFile() as spool,
    ):
        format_name, found = read_labels(
            path, list_files(root), format_name or settings.labels.format
        )
        if not found.drawings:
            raise BadInputError(f"{path} lists no images")
        result = Imported(format_name)
        with project.ledger.read() as tx:
            legend = _legend(classes.listing(tx), project)
            folder = root if root.is_dir() else root.parent
            matched = _match(tx, found.drawings, folder, settings.images, result)
            images, earlier = pool.by_id(tx, matched), imports.standing(tx)
            images = {n: each for n, each in images.items() if only is None or each.sha256 in only}
            reader = _Importer(
                project, legend, matched, earlier, imports.vendors_regions(tx), root, path
            )
        if not matched:
            raise BadInputError(
                f"no image that {path} labels ({format_name}) is in the pool"
                f"{f', such as {result.missing[0]}' if result.missing else ''}; "
                "add the images first, with `cereals ingest`"
            )
        prepared = _prepare_all(reader, [*images.values()], spool, result, report)
        if format_name == "masks" and not found.classes:
            check_two_tone((each.values for each in prepared), legend)
        _store(project, spool, prepared, earlier, validation, result)
    _summarise(result, prepared, legend, found.drawings[0].objects)
    return result


def _legend(known: Sequence[classes.Class], project: Project) -> Legend:
    """Only the colours that someone chose say anything about a mask."""
    entries = [
        ClassEntry(each.name, None if each.colour == default_colour(each.id) else each.colour)
        for each in known
    ]
    return Legend(entries, project.settings.labels)


def _match(
    tx: Connection,
    drawings: Sequence[ImageEntry],
    folder: Path,
    settings: ImageSettings,
    result: Imported,
) -> Matched:
    label_files = {str(drawing.file) for drawing in drawings}
    matcher = Matcher(image for image in imports.named_images(tx) if str(image) not in label_files)
    names = [drawing.image.removeprefix(str(folder)).lstrip("/") for drawing in drawings]
    # The name that an export gives an image is exact, even where its stem would be ambiguous.
    paths = imports.image_paths(tx)
    exported = dict(zip(distinct_names([*paths.values()], drawings[0].objects), paths, strict=True))
    matched, problems = defaultdict(list), _Problems()
    for name, drawing in zip(names, drawings, strict=True):
        try:
            with reading(drawing.file):
                image = Named(*paths[exported[name]], exported[name]) if name in exported else None
                if not image or str(image) in label_files:
                    image = matcher.find(drawing.image, drawing.alias)
        except BadFileError as error:
            problems.add(error)
            continue
        if image and not has_closer_namesake(drawing, image, matcher, settings):
            matched[image.key].append((image, drawing))
        else:
            result.missing.append(name)
    problems.check()
    return matched


@dataclass(frozen=True)
class _Importer:
    project: Project
    legend: Legend
    matched: Matched
    earlier: Mapping[int, imports.Earlier]
    vendors: Bought
    root: Path
    path: Path

    def prepare(self, image: PoolImage) -> _Prepared | BadFileError:
        try:
            read = [(named, self._read(image, each)) for named, each in self.matched[image.id]]
        except BadFileError as error:
            return error
        drawn = [(named, each) for named, each in read if each.digest]
        named, first = (drawn or read)[0]
        others = {other: each for other, each in drawn if each.digest != first.digest}
        if named in others:
            return BadFileError(
                others[named].origin,
                f"it labels {named} differently from {first.origin}; import only one of them",
            )
        return replace(first, copies=bool(others))

    def _read(self, image: PoolImage, drawing: ImageEntry) -> _Prepared:
        context = ReadContext(self.legend, self.project.settings.images.max_pixels)
        origin = str(self.path / drawing.file.relative_to(self.root))
        with reading(origin):
            shapes = drawing.shapes(image.size_hw, context)
        fill = self.legend.background if drawing.objects else NO_LABEL
        patch = make_patch(image, Region.whole(image.size_hw), shapes, fill) if shapes else None
        values = frozenset(context.values)
        if patch is None or not patch.has_labels:
            return _Prepared(image.id, origin, context.skipped, values=values)
        digest = hashlib.sha256(patch.labels.data).digest()
        class_ids = frozenset({fill, *(shape.class_id for shape in shapes)})
        prepared = _Prepared(image.id, origin, context.skipped, digest, None, class_ids, values)
        if image.id in self.earlier and self.earlier[image.id].digest == digest:
            return prepared
        parts = labelled_parts(patch, self.vendors.get(image.id, ()))
        if not parts:  # vendors have labelled all of it
            return replace(prepared, digest=None) if image.id in self.earlier else prepared
        with reading(image.uri):
            self.project.keep(image)
        return replace(prepared, rows=imports.pack(origin, digest, dump_shapes(shapes), parts))


def _prepare_all(
    reader: _Importer,
    images: Sequence[PoolImage],
    spool: IO[bytes],
    result: Imported,
    report: Callable[[int, int], None],
) -> list[_Prepared]:
    """Read everything before anything is stored. The rows wait on disk, not in memory."""
    prepared, problems = [], _Problems()
    for done, each in enumerate(ahead(reader.prepare, images, FILE_THREADS, 2 * FILE_THREADS), 1):
        report(done, len(images))
        if isinstance(each, BadFileError):
            problems.add(each)
            continue
        if each.rows:
            pickle.dump(each.rows, spool)
            result.replaced += each.image_id in reader.earlier
            result.new += each.image_id not in reader.earlier
        prepared.append(replace(each, rows=None))
    problems.check()
    return prepared


def _store(
    project: Project,
    spool: IO[bytes],
    prepared: Sequence[_Prepared],
    earlier: Mapping[int, imports.Earlier],
    share: float,
    result: Imported,
) -> None:
    spool.seek(0)
    rows: Iterator[imports.Packed] = (
        pickle.load(spool) for _ in range(result.new + result.replaced)
    )
    labelled = [each.image_id for each in prepared if each.digest]
    settings = project.settings
    with project.ledger.begin() as tx:
        while batch := [*islice(rows, _IMAGES_PER_INSERT)]:
            imports.add(tx, batch)
        for each in prepared:
            before = earlier.get(each.image_id)
            if before and not each.digest and before.origin == each.origin:
                imports.withdraw(tx, [each.image_id])
                result.withdrawn += 1
        if share and labelled:
            chosen = labelled if share == 1 else [*{*labelled} & {*holdout.validation_ids(tx)}]
            count = max(1, round(share * len(labelled)))
            chosen = chosen or holdout.choose(
                tx, labelled, count, settings.validation, settings.seed
            )
            result.validation = len(chosen)
            result.held_out = holdout.hold_out(tx, chosen, settings.validation)


def _summarise(
    result: Imported, prepared: Sequence[_Prepared], legend: Legend, objects: bool
) -> None:
    skipped, present = Counter[str](), set[int]()
    for each in prepared:
        skipped.update(each.skipped)
        present |= each.class_ids
        result.undrawn += not each.digest
        result.copies += each.copies
    result.unchanged = len(prepared) - result.undrawn - result.new - result.replaced
    result.skipped_shapes = dict(skipped)
    result.absent_classes = [name for n, name in enumerate(legend.names) if n not in present]
    if objects:
        unlabelled = legend.background == NO_LABEL
        result.undrawn_pixels = "unlabelled" if unlabelled else legend.names[legend.background]
