"""A folder of images with their labels, which simulation replays and the robot answers from."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from cereals_common.data.formats.catalogue import read_labels
from cereals_common.data.formats.classes import ClassEntry, folded, read_classes
from cereals_common.data.formats.drawings import ImageEntry, LabelFiles, ReadContext, rectangle
from cereals_common.data.formats.files import list_files, reading
from cereals_common.data.formats.legend import BACKGROUNDS, IGNORE, Legend
from cereals_common.data.formats.masks import check_two_tone
from cereals_common.data.images import IMAGE_SUFFIXES, decode, probe
from cereals_common.data.naming import Matcher, Named, is_mask
from cereals_common.errors import BadInputError, NotFoundError
from cereals_common.geometry.raster import bounds, clip
from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Brush, Polygon, Shape
from cereals_common.records import NO_LABEL, PoolImage
from cereals_common.settings.data import ImageSettings, LabelSettings

_SPLIT = re.compile(r"(?:^|/)(train|val|test)(?:ing|id|idation)?\d*/")


class DatasetSettings(Protocol):
    @property
    def images(self) -> ImageSettings: ...
    @property
    def labels(self) -> LabelSettings: ...


class LabelledSet(Protocol):
    """Images with true labels, as simulation needs them: a `Dataset`, or a project's own."""

    @property
    def train(self) -> Sequence[PoolImage]: ...
    @property
    def val(self) -> Sequence[PoolImage]: ...
    @property
    def classes(self) -> Sequence[str]: ...
    @property
    def simulated_clicks(self) -> bool: ...
    def load(self, image: PoolImage) -> NDArray[np.uint8]: ...
    def answer(self, image: PoolImage, region: Region) -> list[Shape]: ...


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images. Labels are read when they are asked for, and the latest are kept."""

    train: list[PoolImage]
    val: list[PoolImage]
    _entries: Mapping[str, ImageEntry]
    _context: ReadContext
    _settings: ImageSettings

    @property
    def classes(self) -> list[str]:
        return self._context.legend.names

    @cached_property
    def simulated_clicks(self) -> bool:
        """Whether clicks come from tracing masks, there being no polygons to count."""
        sample = self.train[:: max(1, len(self.train) // 16)]
        return not any(isinstance(s, Polygon) for image in sample for s in self._shapes(image))

    def load(self, image: PoolImage) -> NDArray[np.uint8]:
        with reading(image.uri):
            return decode(Path(image.uri).read_bytes(), self._settings)

    def answer(self, image: PoolImage, region: Region) -> list[Shape]:
        """Return the true shapes that cover a region, in the image's frame.

        The image is known by its content, so it may come from any project.
        """
        if image.sha256 not in self._entries:
            raise NotFoundError(f"the dataset has no labels for {image.uri or image.sha256}")
        objects = self._entries[image.sha256].objects
        background = self._context.legend.background if objects else NO_LABEL
        return shapes_for(region, self._shapes(image), background)

    def values(self, image: PoolImage) -> set[int]:
        """Return the mask values met so far, having read this image's mask too."""
        self._shapes(image)
        return self._context.values

    @cached_property
    def _shapes(self) -> Callable[[PoolImage], list[Shape]]:
        @lru_cache(maxsize=16)
        def shapes(image: PoolImage) -> list[Shape]:
            drawing = self._entries[image.sha256]
            with reading(drawing.file):
                return drawing.shapes(image.size_hw, self._context)

        return shapes


def shapes_for(region: Region, drawn: Sequence[Shape], background: int) -> list[Shape]:
    """Return the shapes that reach a region, on top of a background shape that covers it."""
    shapes = [
        part
        for shape in drawn
        if bounds(shape).overlap(region)
        and (part := shape if isinstance(shape, Polygon) else clip(shape, region))
        and (isinstance(part, Polygon) or part.inside.any())
    ]
    if background != NO_LABEL:
        around = (region.left - 1, region.top - 1, region.right + 1, region.bottom + 1)
        return [rectangle(background, around), *shapes]
    return [Brush(NO_LABEL, region, np.ones(region.size_hw, np.bool_)), *shapes]


def open_dataset(path: Path, settings: DatasetSettings, format_name: str | None = None) -> Dataset:
    """Read a folder in any format that `import` reads.

    Its classes are those of its `classes.txt`, or else those that its labels declare. Folders
    called `val`, or else `test`, hold the validation images; without either, the last fifth does.
    """
    path = path.resolve()
    files = list_files(path)
    format_name, found = read_labels(path, files, format_name or settings.labels.format)
    legend = Legend(_classes(path, found, settings.labels), settings.labels)
    context = ReadContext(legend, settings.images.max_pixels)
    label_files = {drawing.file for drawing in found.drawings}
    matcher = Matcher(
        Named(str(path), str(file.relative_to(path)), number)
        for number, file in enumerate(files)
        if file.suffix.lower() in IMAGE_SUFFIXES
        and file not in label_files
        and not is_mask(file.relative_to(path).as_posix())
    )
    drawings = {}
    for drawing in found.drawings:
        with reading(drawing.file):
            if match := matcher.find(drawing.image, drawing.alias):
                drawings[str(match)] = drawing

    splits: dict[str, list[PoolImage]] = {"train": [], "val": [], "test": []}
    by_content: dict[str, ImageEntry] = {}
    with ThreadPoolExecutor(4) as threads:
        for image in threads.map(partial(_describe, settings.images), sorted(drawings)):
            drawing = drawings[image.uri]
            with reading(drawing.file):
                undrawn = drawing.objects and not drawing.shapes(image.size_hw, context)
            if not undrawn and by_content.setdefault(image.sha256, drawing) is drawing:
                split = _SPLIT.search(image.uri.removeprefix(str(path)).lower())
                splits[split[1] if split else "train"].append(image)
    train, val = _number(splits["train"], splits["val"] or splits["test"])
    if not train or not val:
        raise BadInputError(
            f"{path} has labels ({format_name}) for {len(train)} training and {len(val)} "
            "validation images in it; a dataset needs both, as in train/images and train/masks"
        )
    dataset = Dataset(train, val, by_content, context, settings.images)
    if format_name == "masks" and not found.classes:
        check_two_tone(map(dataset.values, train), legend)
    return dataset


def _classes(path: Path, found: LabelFiles, settings: LabelSettings) -> list[ClassEntry]:
    if (path / "classes.txt").is_file():
        return read_classes(path / "classes.txt")
    renamed = {folded(name): to for name, to in settings.names.items()}
    names = [renamed.get(folded(name), name) for name in found.classes if name != IGNORE]
    names += [*settings.colours.values(), *settings.values.values()]
    if not any(names):
        raise BadInputError(f"{path} needs a classes.txt, with one class name a line")
    distinct = {folded(name): name for name in names if name}
    if any(d.objects for d in found.drawings) and distinct.keys().isdisjoint(BACKGROUNDS):
        background = settings.background or BACKGROUNDS[0]
        distinct = {folded(background): background} | distinct
    return [ClassEntry(name) for name in distinct.values()]


def _describe(settings: ImageSettings, uri: str) -> PoolImage:
    with reading(uri):
        data = Path(uri).read_bytes()
        info = probe(data, settings)
    return PoolImage(
        0, hashlib.sha256(data).hexdigest(), uri, info.height, info.width, info.perceptual_hash
    )


def _number(
    train: Sequence[PoolImage], val: Sequence[PoolImage]
) -> tuple[list[PoolImage], list[PoolImage]]:
    images = [replace(image, id=number) for number, image in enumerate([*train, *val], 1)]
    cut = len(train) if val else len(train) * 4 // 5
    return images[:cut], images[cut:]
