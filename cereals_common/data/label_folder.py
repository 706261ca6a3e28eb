"""The labels in a folder, paired with their images, as imports and datasets both read them."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from cereals_common.data import words
from cereals_common.data.formats.catalogue import read_labels
from cereals_common.data.formats.drawings import (
    ImageEntry,
    LabelFiles,
    ReadContext,
    Size,
    largest_first,
    uncover,
)
from cereals_common.data.formats.files import BadFileError, list_files, read_bytes, reading
from cereals_common.data.formats.legend import Legend
from cereals_common.data.formats.mask_pixels import decode_mask, silhouette
from cereals_common.data.formats.masks import CLASS_LISTS, open_mask
from cereals_common.data.layout import Layout, Role, count_kinds, find_layout, look_at, spread
from cereals_common.data.pairing import Matcher, Named, Strangers
from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.raster import covered, rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Shape
from cereals_common.geometry.tracing import brushes, tight_brush
from cereals_common.records import NO_LABEL


@dataclass(frozen=True)
class Pair:
    """A label file's entry, with the image that it is for."""

    entry: ImageEntry
    image: Named
    pattern: str
    """The file's path as a pattern. Masks of one image and one pattern are parts of one label."""
    class_name: str | None = None
    """The one class that the mask is of, if its path says so."""
    own_copy: Path | None = None
    """Another file that the labels were drawn on, which may or may not be the same picture."""

    @property
    def objects(self) -> bool:
        """Whether undrawn pixels are background, as opposed to unlabelled."""
        return self.entry.objects or self.class_name is not None


@dataclass
class Pairing:
    """The entries that found their image, the names of those that did not, and what is wrong."""

    pairs: list[Pair] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    problems: list[BadFileError] = field(default_factory=list)

    def by_image(self) -> dict[int, list[list[Pair]]]:
        """Group the pairs by their image's key and then into the parts of each label."""
        found = defaultdict[int, dict[object, list[Pair]]](dict)
        for number, pair in enumerate(self.pairs):
            label = (pair.image, pair.pattern, pair.own_copy) if not pair.entry.objects else number
            found[pair.image.key].setdefault(label, []).append(pair)
        return {key: [*labels.values()] for key, labels in found.items()}


@dataclass(frozen=True)
class LabelFolder:
    """A folder's files by role, and the entries of those that are labels."""

    root: Path
    layout: Layout
    files: Mapping[Role, list[str]]
    format: str
    found: LabelFiles
    max_pixels: int

    @classmethod
    def open(
        cls,
        path: Path,
        shown_as: Path,
        layout: Layout,
        format_name: str | None,
        max_pixels: int,
        pool: Container[str] | None = None,
    ) -> "LabelFolder":
        """Find the layout of a folder or of one file, and read its label files' entries.

        An import gives the `pool`'s files, by their whole paths.
        """
        root = path if path.is_dir() else path.parent
        start = len(str(root).rstrip("/")) + 1
        paths = {str(file)[start:]: file for file in list_files(path)}
        pooled = None if pool is None else {name for name in paths if str(paths[name]) in pool}
        layout = find_layout(
            layout, str(root), paths, lambda name: paths[name].read_bytes(), max_pixels, pool=pooled
        )
        files = layout.sort(str(root), paths)
        labels = [paths[name] for name in files["labels"]]
        if layout.labels and not labels:
            raise UsageError(f"no file of {shown_as} matches the pattern {layout.labels!r}")
        if path != root and not (pooled or labels) and words.stem(path.name) != path.name.lower():
            labels = [path]  # a picture that is named outright
        among = labels if layout.labels else [*paths.values()]
        format_name, found = read_labels(shown_as, among, format_name, labels)
        return cls(root, layout, files, format_name, found, max_pixels)

    def passed_over(self) -> dict[str, int]:
        """Count by extension the files that are neither images nor read as labels."""
        read = {str(entry.file) for entry in self.found.drawings}
        unread = (name for role, own in self.files.items() if role != "images" for name in own)
        if self.found.classes:
            unread = (name for name in unread if name.rpartition("/")[2] not in CLASS_LISTS)
        return count_kinds(name for name in unread if f"{self.root}/{name}" not in read)

    def pair(self, images: Iterable[Named], legend: Legend, exact: Mapping[str, Named]) -> Pairing:
        """Find each entry's image. `exact` has the names that are known to mean one image."""
        entries, given, result = self.found.drawings, self.layout.labels, Pairing()
        label_files = {str(entry.file) for entry in entries}
        matcher = Matcher((i for i in images if str(i) not in label_files), self.layout.images)
        names = [self._name(entry, legend.spellings) for entry in entries]
        strangers = Strangers([name for name, _ in names], partial(self._is_photo, label_files))
        # Among masks that are named just like images, one with more to its name is another's.
        literal = {name.rpartition("/")[0] for name, _ in names if matcher.has(name)}

        def find(entry: ImageEntry, name: str, class_name: str | None) -> Named | None:
            image = exact.get(self._relative(entry.image))
            if image and not given and str(image) not in label_files:
                return image
            loose = not entry.objects and "{stem}" not in given
            loose &= bool(class_name or given) or name.rpartition("/")[0] not in literal
            image = matcher.find(name, entry.alias, any_ending=loose)
            if loose and not image:  # IMAGE/masks/*.png, or IMAGE/CLASS.png
                in_masks = words.has_role(entry.file.parent.name)
                if in_masks or class_name or words.has_role(entry.file.stem):
                    image = matcher.find(str(entry.file.parents[in_masks]))
            if not (image or given or entry.objects):
                self._check_is_no_second_mask(name, matcher)
            elif image and not given and strangers.in_other_folder(name, entry.file, image):
                return None
            return image

        for entry, (name, class_name) in zip(entries, names, strict=True):
            try:
                with reading(entry.file):
                    image = find(entry, name, class_name)
            except BadFileError as error:
                result.problems.append(error)
                continue
            if image:
                copy = self._own_copy(name) or strangers.nearer_file(name, image)
                pattern, class_name = self._pattern(entry.file, image, class_name)
                copy = None if str(copy) == str(image) else copy
                result.pairs.append(Pair(entry, image, pattern, class_name, copy))
            else:
                result.missing.append(self._relative(entry.image))
        result.pairs = self._by_class(result, legend)
        return result

    def _name(self, entry: ImageEntry, classes: tuple[str, ...]) -> tuple[str, str | None]:
        """Return the path that an entry gives its image, and any class that its file names."""
        pattern = self.layout.labels
        if pattern and (given := words.match(pattern, str(entry.file), classes)):
            fields = given.groupdict()
            name = f"{entry.file.parent}/{fields['stem']}" if "stem" in fields else entry.image
            return name, fields.get("class")
        if self.format != "masks":
            link = self.format == "label-studio"
            return (unquote(entry.image) if link else entry.image).replace("\\", "/"), None
        return entry.image, words.class_in(self._relative(entry.image), classes)

    def _pattern(self, file: Path, image: Named, class_name: str | None) -> tuple[str, str | None]:
        """Write a label file's path as a pattern, and drop a class that is its image's own name."""
        path, stem = self._relative(str(file)), image.path.rpartition("/")[2].rpartition(".")[0]
        if self.layout.labels or self.format in ("coco", "cvat", "label-studio"):
            return self.layout.labels or path, class_name
        *folders, name = path.split("/")
        if name.startswith(stem):
            name = "{stem}" + words.NUMBER.sub("", file.stem[len(stem) :]) + file.suffix
        elif stem in folders:
            folders[folders.index(stem)] = "{stem}"
            name = name if class_name and class_name in name else f"*{file.suffix}"
        else:
            name = words.series(name)
        pattern = "/".join([*folders, name])
        return pattern, class_name if class_name and class_name in pattern else None

    def _check_is_no_second_mask(self, name: str, matcher: Matcher) -> None:
        """Refuse `a_1.png` beside `a.png`, unless it has an image of its own outside the pool."""
        first = words.NUMBER.sub("", name)
        if name[len(first) : len(first) + 1] not in (*" _-(",) or not matcher.has(first):
            return
        image = Path(str(matcher.find(first)))
        if not (self._own_copy(name) or image.with_stem(Path(name).name).exists()):
            raise BadInputError(
                f"it may be a second mask of {image.name}, or that of an image outside the pool; "
                "join such masks with --labels '*.png', or leave them out with '{stem}.png'"
            )

    def _by_class(self, pairing: Pairing, legend: Legend) -> list[Pair]:
        """Keep the classes that paths name only if the masks are two-tone, one file a class."""
        pairs, named = pairing.pairs, {pair.class_name for pair in pairing.pairs} - {None}
        if not named or "{class}" in self.layout.labels:
            return pairs
        one_each = len(pairs) == len({pair.image for pair in pairs})
        by_class = len(named) > 1 and not (one_each and (legend.values or legend.has_colour_map))
        if not (by_class and all(self._is_two_tone(pair.entry.file) for pair in spread(pairs, 32))):
            return [replace(pair, class_name=None) for pair in pairs]
        cause = "the other masks are each of a class, and its path names none; see labels.names"
        pairing.problems += [BadFileError(p.entry.file, cause) for p in pairs if not p.class_name]
        return [
            replace(pair, pattern="{class}".join(pair.pattern.rsplit(pair.class_name, 1)))
            for pair in pairs
            if pair.class_name
        ]

    def _relative(self, path: str) -> str:
        return path.removeprefix(f"{self.root}/").lstrip("/")

    def _own_copy(self, name: str) -> Path | None:
        """Find the image in this very folder that a label's name means."""
        with suppress(BadInputError):
            if self.files["images"] and (found := self._own_images.find(name)):
                return Path(str(found))
        return None

    @cached_property
    def _own_images(self) -> Matcher:
        images = (Named(str(self.root), path, n) for n, path in enumerate(self.files["images"]))
        return Matcher(images, self.layout.images)

    def _is_two_tone(self, file: Path) -> bool:
        with reading(file):
            return silhouette(decode_mask(read_bytes(file), self.max_pixels)) is not None

    def _is_photo(self, label_files: Container[str], file: Path) -> bool:
        if str(file) in label_files:
            return False
        return not look_at([str(file)], lambda _: file.read_bytes(), self.max_pixels).is_mask


def read_label(parts: Sequence[Pair], size_hw: Size, context: ReadContext) -> list[Shape]:
    """Read one label of an image, joining its parts; no shapes where nobody drew."""
    read = []
    for part in parts:
        with reading(part.entry.file):
            shapes = _read_part(part, size_hw, context)
            read.append(
                uncover(shapes, size_hw) if shapes and part.entry.accidental_order else shapes
            )
    if len(parts) == 1:
        return read[0]
    whole, legend = Region.whole(size_hw), context.legend
    rest = legend.values.get(0, 0) if legend.background == NO_LABEL else legend.background
    rest = NO_LABEL if parts[0].class_name else rest
    labels = np.full(size_hw, rest, np.uint8)
    objects = [
        shape for shapes in read for shape in shapes if shape.class_id != rest or rest == NO_LABEL
    ]
    for shapes in read if rest != NO_LABEL else ():
        labels[~covered(shapes, whole)] = NO_LABEL
    if not parts[0].class_name or len({part.class_name for part in parts}) < len(parts):
        _check_apart(parts, [[s for s in shapes if s.class_id != rest] for shapes in read], whole)
    drawn = covered(objects, whole)
    labels[drawn] = rasterise(largest_first(objects), whole)[drawn]
    unlabelled = tight_brush(NO_LABEL, drawn & (labels == NO_LABEL))
    return [*brushes(labels), *filter(None, [unlabelled])]


def _read_part(part: Pair, size_hw: Size, context: ReadContext) -> list[Shape]:
    if not part.class_name:
        return part.entry.shapes(size_hw, context)
    name, legend = part.class_name, context.legend
    class_id = legend.class_id(name if name in legend else re.sub("[_-]", " ", name))
    inside = silhouette(open_mask(read_bytes(part.entry.file), size_hw, context))
    if inside is None:
        raise BadInputError(f"it has more than two tones, so it cannot be the mask of {name} alone")
    context.survey.sources.add("each mask's bright pixels are the class that its path names")
    return [*filter(None, [tight_brush(class_id, inside)])]


def _check_apart(parts: Sequence[Pair], objects: Sequence[list[Shape]], whole: Region) -> None:
    """Refuse masks that are mostly the same pixels: those are two opinions, not two parts."""
    taken: dict[str | None, NDArray[np.bool_]] = defaultdict(lambda: np.zeros(whole.size_hw, bool))
    for part, shapes in zip(parts, objects, strict=True):
        own, before = covered(shapes, whole), taken[part.class_name]
        if 2 * np.count_nonzero(own & before) > np.count_nonzero(own | before):
            raise conflict(part, parts[0])
        before |= own


def conflict(one: Pair, other: Pair) -> BadFileError:
    """Make the error for two files that label one image differently."""
    return BadFileError(
        one.entry.file,
        f"it labels {one.image} differently from {other.entry.file}; choose one kind of file with "
        f"--labels or labels.pattern, as in '{other.pattern}'",
    )
