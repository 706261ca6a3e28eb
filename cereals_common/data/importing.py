"""Bringing labels from files into a project: all of them, or none."""

import hashlib
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals_common.data import sources
from cereals_common.data.contact_sheet import write_contact_sheet
from cereals_common.data.formats import other_tools
from cereals_common.data.formats.classes import ClassEntry
from cereals_common.data.formats.colours import default_colour
from cereals_common.data.formats.drawings import ReadContext
from cereals_common.data.formats.files import BadFileError, reading, unpacked
from cereals_common.data.formats.legend import Legend
from cereals_common.data.formats.masks import check_survey
from cereals_common.data.label_folder import LabelFolder, Pair, Pairing, conflict, read_label
from cereals_common.data.layout import describe, spread
from cereals_common.data.outputs import distinct_names
from cereals_common.data.pairing import Named, difference
from cereals_common.data.words import CONTACT_SHEET
from cereals_common.errors import BadInputError
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import dump_shapes
from cereals_common.geometry.splitting import labelled_parts
from cereals_common.ledger import classes, holdout, imports, outdated, pool
from cereals_common.project import Project
from cereals_common.records import NO_LABEL, Bought, PoolImage
from cereals_common.storage.prefetch import FILE_THREADS, ahead

_IMAGES_PER_INSERT = 200
_PROBLEMS_SHOWN = 10
_MOST_PROBLEMS = 200
_ON_THE_SHEET = 18


@dataclass
class Imported:
    """What an import did, counted in images unless the name says otherwise."""

    format: str
    layout: dict[str, int] = field(default_factory=dict)
    """By the pattern of the label files, how many found an image."""
    values: list[str] = field(default_factory=list)
    """How the values of masks were read, in words."""
    new: int = 0
    replaced: int = 0
    unchanged: int = 0
    rejected: int = 0
    """Unchanged since they were rejected in review, and so still not used."""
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
    other_pictures: list[str] = field(default_factory=list)
    """Why some labels are not for the pool's image of their name."""
    passed_over: dict[str, int] = field(default_factory=dict)
    """By extension, the files that are neither images nor labels."""
    skipped_shapes: dict[str, int] = field(default_factory=dict)
    absent_classes: list[str] = field(default_factory=list)
    unknown_classes: list[str] = field(default_factory=list)
    """Those that were added late, and that the files neither use nor list, so may hide."""
    shares: dict[str, float] = field(default_factory=dict)
    """Each class's share of the labelled images' pixels; the rest have no label."""
    contact_sheet: Path | None = None


@dataclass(frozen=True)
class _Prepared:
    """One image's labels. `digest` is None where nothing is drawn, `rows` where nothing is new."""

    image: PoolImage
    parts: Sequence[Pair] = ()
    origin: str = ""
    skipped: Mapping[str, int] = field(default_factory=dict)
    digest: bytes | None = None
    pixels: Mapping[int, int] = field(default_factory=dict)
    """By class id, `NO_LABEL` included."""
    rows: imports.Packed | None = None
    copies: bool = False
    rejected: bool = False
    other_pictures: Sequence[str] = ()


def import_labels(
    project: Project,
    path: Path,
    format_name: str | None = None,
    validation: float = 0,
    report: Callable[[int, int], None] = lambda done, total: None,
    only: Container[str] | None = None,
    *,
    patterns: sources.Patterns = sources.AS_SAVED,
    dry_run: bool = False,
    found: Callable[[Imported], None] = lambda layout: None,
) -> Imported:
    """Import a file, a folder or a ZIP archive, and validate on a share of its images.

    `only` narrows it to the images with these content hashes. `found` hears of the layout before
    any label is read. A dry run stores nothing, and draws a contact sheet.
    """
    path, settings = path.resolve(), project.settings
    with (
        unpacked(path) as root,
        project.ledger.exclusive("import"),
        tempfile.TemporaryFile() as spool,
    ):
        with project.ledger.read() as tx:
            named = [Named(*row) for row in imports.named_images(tx)]
            layout = sources.import_layout(project, path, patterns)
            format_name, max_pixels = (
                format_name or settings.labels.format,
                settings.images.max_pixels,
            )
            folder = LabelFolder.open(
                root, path, layout, format_name, max_pixels, {*map(str, named)}
            )
            if not folder.found.drawings:
                raise BadInputError(f"{path} lists no images")
            known = classes.listing(tx)
            context = ReadContext(_legend(known, project), max_pixels)
            pairing = folder.pair(named, context.legend, _exported_names(tx, folder))
            labels, earlier = pairing.by_image(), imports.standing(tx)
            images = [
                i for i in pool.by_id(tx, labels).values() if only is None or i.sha256 in only
            ]
            bought = imports.vendors_regions(tx)
        reader = _Importer(project, context, labels, earlier, bought, root, path, dry_run)
        result = Imported(folder.format, describe(pair.pattern for pair in pairing.pairs))
        result.missing, result.passed_over = pairing.missing, folder.passed_over()
        reader.refuse(pairing.problems)
        if not labels:
            raise BadInputError(_why_none_pairs(path, folder, pairing))
        found(result)
        prepared = _prepare_all(reader, images, spool, result, report)
        check_survey(context.survey, context.legend)
        _summarise(result, prepared, context)
        if prepared and not any(each.parts for each in prepared):
            raise BadInputError(
                f"nothing was imported: {result.other_pictures[0]}; add the images first that the "
                "labels were drawn on, with `cereals ingest`"
            )
        class_count = _classes_known(known, folder.found.classes, context.legend, result)
        if dry_run:
            result.contact_sheet = reader.draw(prepared, known, result.shares)
        else:
            _store(project, spool, prepared, earlier, validation, class_count, result)
            sources.save_import_layout(project, path, folder.layout)
    return result


def _legend(known: Sequence[classes.Class], project: Project) -> Legend:
    """Make the project's legend. Only the colours that someone chose say anything about a mask."""
    entries = [
        ClassEntry(each.name, None if each.colour == default_colour(each.id) else each.colour)
        for each in known
    ]
    return Legend(entries, project.settings.labels)


def _classes_known(
    known: Sequence[classes.Class], listed: Iterable[str], legend: Legend, result: Imported
) -> int:
    """How many classes the files' authors knew: all but late ones that the files never name."""
    named = [legend.class_id(name) for name in listed if name in legend]
    named += (each.id for each in known if result.shares[each.name])
    newest = max({*named} - {NO_LABEL}, default=-1)
    late = [each for each in known[newest + 1 :] if each.comes_from and each.merged_into is None]
    result.unknown_classes = [each.name for each in late]
    return late[0].id if late else len(known)


def _exported_names(tx: Connection, folder: LabelFolder) -> dict[str, Named]:
    """Map the name that an export gives each image, which is exact, to that image."""
    paths = imports.image_paths(tx)
    names = distinct_names([*paths.values()], folder.found.drawings[0].objects)
    return {name: Named(*paths[key], key) for name, key in zip(names, paths, strict=True)}


def _why_none_pairs(path: Path, folder: LabelFolder, pairing: Pairing) -> str:
    files = [folder.root / name for role in ("others", "labels") for name in folder.files[role]]
    if folder.format == "masks" and (advice := other_tools.advice(files)):
        return f"{path}: {advice}"
    return (
        f"no image that {path} labels ({folder.format}) is in the pool, such as "
        f"{pairing.missing[0]}; add the images first, with `cereals ingest`, or if they are there "
        "say how the names pair, as in --labels 'masks/{stem}_gt.png' --images 'scan-{stem}.jpg'"
    )


@dataclass(frozen=True)
class _Importer:
    """Reads one image's labels at a time, from any thread."""

    project: Project
    context: ReadContext
    labels: Mapping[int, Sequence[Sequence[Pair]]]
    earlier: Mapping[int, imports.Earlier]
    vendors: Bought
    root: Path
    path: Path
    dry_run: bool

    def prepare(self, image: PoolImage) -> _Prepared | BadFileError:
        """Read and pack an image's labels, or return what is wrong with them."""
        try:
            others = [self._other_picture(image, parts[0]) for parts in self.labels[image.id]]
            labels = zip(self.labels[image.id], others, strict=True)
            read = [self._read(image, parts) for parts, other in labels if not other]
        except BadFileError as error:
            return error
        drawn = [each for each in read if each.digest]
        first = (drawn or read or [_Prepared(image)])[0]
        rivals = [each.parts[0] for each in drawn if each.digest != first.digest]
        for rival in rivals:
            if rival.image == first.parts[0].image:
                return conflict(rival, first.parts[0])
        return replace(first, copies=bool(rivals), other_pictures=[*filter(None, others)])

    def refuse(self, problems: Iterable[BadFileError]) -> None:
        """Raise one error that names every cause, if there is any."""
        files = defaultdict(list)
        for problem in problems:
            files[problem.args[1]].append(self._as_given(problem.args[0]))
        lines = [
            f"  {own[0]}{f' (and {len(own) - 1} more)' * (len(own) > 1)}: {cause}"
            for cause, own in islice(files.items(), _PROBLEMS_SHOWN)
        ]
        if (more := len(files) - len(lines)) > 0:
            lines.append(f"  and at least {more} other problems")
        if lines:
            raise BadInputError("\n".join(["nothing was imported:", *lines]))

    def draw(
        self,
        prepared: Sequence[_Prepared],
        known: Sequence[classes.Class],
        shares: Mapping[str, float],
    ) -> Path:
        """Write a contact sheet: the image with most of each class, and others from all over."""
        drawn = [each for each in prepared if each.digest]
        best = [max(drawn, key=lambda e: e.pixels.get(c.id, 0)) for c in known if shares[c.name]]
        chosen = {each.image: each.parts for each in (*best, *spread(drawn, _ON_THE_SHEET))}
        pictures = (
            (parts[0].image.path, self.project.load(image), self._class_ids(image, parts))
            for image, parts in islice(chosen.items(), _ON_THE_SHEET)
        )
        key = [(f"{each.name} ({each.id}): {shares[each.name]:.1%}", each.colour) for each in known]
        write_contact_sheet(path := self.project.folder / CONTACT_SHEET, pictures, key)
        return path

    def _class_ids(self, image: PoolImage, parts: Sequence[Pair]) -> NDArray[np.uint8]:
        shapes = read_label(parts, image.size_hw, self.context)
        return rasterise(shapes, Region.whole(image.size_hw), self._fill(parts))

    def _fill(self, parts: Sequence[Pair]) -> int:
        return self.context.legend.background if parts[0].objects else NO_LABEL

    def _as_given(self, file: object) -> str:
        """Name a file of an unpacked archive by the archive's own path."""
        return str(file).replace(str(self.root), str(self.path), 1)

    def _other_picture(self, image: PoolImage, pair: Pair) -> str | None:
        """Say why labels are not for this image, if they came with another."""
        if not pair.own_copy:
            return None
        with reading(pair.own_copy):
            why = difference(pair.own_copy, image, self.project.settings.images)
        return why and f"{self._as_given(pair.entry.file)}: {why}"

    def _read(self, image: PoolImage, parts: Sequence[Pair]) -> _Prepared:
        context = replace(self.context, skipped=Counter())
        shapes, origin = (
            read_label(parts, image.size_hw, context),
            self._as_given(parts[0].entry.file),
        )
        prepared, whole = (
            _Prepared(image, parts, origin, context.skipped),
            Region.whole(image.size_hw),
        )
        if (
            not shapes
            or not (patch := make_patch(image, whole, shapes, self._fill(parts))).has_labels
        ):
            return prepared
        digest = hashlib.sha256(patch.labels.data).digest()
        counts = cv2.calcHist([patch.labels], [0], None, [256], [0, 256]).ravel()
        pixels = {int(class_id): int(counts[class_id]) for class_id in np.flatnonzero(counts)}
        prepared = replace(prepared, digest=digest, pixels=pixels)
        if image.id in self.earlier and self.earlier[image.id].digest == digest:
            return replace(prepared, rejected=self.earlier[image.id].rejected)
        pieces = labelled_parts(patch, self.vendors.get(image.id, ()))
        if not pieces:  # vendors have labelled all of it
            return replace(prepared, digest=None) if image.id in self.earlier else prepared
        if not self.dry_run:
            with reading(image.uri):
                self.project.keep(image)
        return replace(prepared, rows=imports.pack(origin, digest, dump_shapes(shapes), pieces))


def _prepare_all(
    reader: _Importer,
    images: Sequence[PoolImage],
    spool: IO[bytes],
    result: Imported,
    report: Callable[[int, int], None],
) -> list[_Prepared]:
    """Read everything before anything is stored. The rows wait on disk, not in memory."""
    prepared, problems = [], []
    for done, each in enumerate(ahead(reader.prepare, images, FILE_THREADS, 2 * FILE_THREADS), 1):
        report(done, len(images))
        if isinstance(each, BadFileError):
            problems.append(each)
            if len(problems) == _MOST_PROBLEMS:
                break
            continue
        if each.rows:
            pickle.dump(each.rows, spool)
            result.replaced += each.image.id in reader.earlier
            result.new += each.image.id not in reader.earlier
        prepared.append(replace(each, rows=None))
    reader.refuse(problems)
    return prepared


def _store(
    project: Project,
    spool: IO[bytes],
    prepared: Sequence[_Prepared],
    earlier: Mapping[int, imports.Earlier],
    share: float,
    class_count: int,
    result: Imported,
) -> None:
    spool.seek(0)
    rows: Iterator[imports.Packed] = (
        pickle.load(spool) for _ in range(result.new + result.replaced)
    )
    labelled = [each.image.id for each in prepared if each.digest]
    settings = project.settings
    with project.ledger.begin() as tx:
        while batch := [*islice(rows, _IMAGES_PER_INSERT)]:
            imports.add(tx, batch)
        outdated.confirm_imports(tx, labelled, class_count)
        for each in prepared:
            before = earlier.get(each.image.id)
            if before and not (each.digest or before.rejected) and before.origin == each.origin:
                imports.withdraw(tx, [each.image.id])
                result.withdrawn += 1
        if share and labelled:
            chosen = labelled if share == 1 else [*{*labelled} & {*holdout.validation_ids(tx)}]
            count = max(1, round(share * len(labelled)))
            chosen = chosen or holdout.choose(
                tx, labelled, count, settings.validation, settings.seed
            )
            result.validation = len(chosen)
            result.held_out = holdout.hold_out(tx, chosen, settings.validation)


def _summarise(result: Imported, prepared: Sequence[_Prepared], context: ReadContext) -> None:
    skipped, pixels, legend = Counter[str](), Counter[int](), context.legend
    read = [each for each in prepared if each.parts]
    for each in read:
        skipped.update(each.skipped)
        pixels.update(each.pixels)
        result.undrawn += not each.digest
        result.copies += each.copies
        result.rejected += each.rejected
    result.other_pictures = [why for each in prepared for why in each.other_pictures]
    result.unchanged = len(read) - result.undrawn - result.new - result.replaced
    result.values, result.skipped_shapes = sorted(context.survey.sources), dict(skipped)
    result.shares = {name: pixels[n] / (pixels.total() or 1) for n, name in enumerate(legend.names)}
    result.absent_classes = [name for name, share in result.shares.items() if not share]
    if read and read[0].parts[0].objects:
        unlabelled = legend.background == NO_LABEL
        result.undrawn_pixels = "unlabelled" if unlabelled else legend.names[legend.background]
