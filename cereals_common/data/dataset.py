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

from cereals_common.data.formats.classes import ClassEntry, folded, read_classes
from cereals_common.data.formats.drawings import LabelFiles, ReadContext, rectangle
from cereals_common.data.formats.files import reading
from cereals_common.data.formats.legend import BACKGROUNDS, IGNORE, Legend
from cereals_common.data.formats.masks import check_survey
from cereals_common.data.images import decode, probe
from cereals_common.data.label_folder import LabelFolder, Pair, conflict, read_label
from cereals_common.data.layout import Layout, spread
from cereals_common.data.pairing import Named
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
    _labels: Mapping[str, Sequence[Pair]]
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
        if image.sha256 not in self._labels:
            raise NotFoundError(f"the dataset has no labels for {image.uri or image.sha256}")
        objects = self._labels[image.sha256][0].objects
        background = self._context.legend.background if objects else NO_LABEL
        return shapes_for(region, self._shapes(image), background)

    @cached_property
    def _shapes(self) -> Callable[[PoolImage], list[Shape]]:
        @lru_cache(maxsize=16)
        def shapes(image: PoolImage) -> list[Shape]:
            return read_label(self._labels[image.sha256], image.size_hw, self._context)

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
    path, labels, max_pixels = path.resolve(), settings.labels, settings.images.max_pixels
    layout = Layout(labels.pattern, labels.image_pattern)
    folder = LabelFolder.open(path, path, layout, format_name or labels.format, max_pixels)
    legend = Legend(_classes(path, folder.found, labels), labels)
    context = ReadContext(legend, max_pixels)
    named = [Named(str(path), name, number) for number, name in enumerate(folder.files["images"])]
    pairing = folder.pair(named, legend, {})
    if pairing.problems:
        raise pairing.problems[0]
    by_uri = {}
    for parts, *others in pairing.by_image().values():
        if others and not parts[0].entry.objects:
            raise conflict(others[0][0], parts[0])
        by_uri[str(parts[0].image)] = [parts, *others][-1]

    splits: dict[str, list[PoolImage]] = {"train": [], "val": [], "test": []}
    by_content: dict[str, list[Pair]] = {}
    with ThreadPoolExecutor(4) as threads:
        for image in threads.map(partial(_describe, settings.images), sorted(by_uri)):
            parts = by_uri[image.uri]
            undrawn = parts[0].entry.objects and not read_label(parts, image.size_hw, context)
            if not undrawn and by_content.setdefault(image.sha256, parts) is parts:
                split = _SPLIT.search(image.uri.removeprefix(str(path)).lower())
                splits[split[1] if split else "train"].append(image)
    train, val = _number(splits["train"], splits["val"] or splits["test"])
    if not train or not val:
        raise BadInputError(
            f"{path} has labels ({folder.format}) for {len(train)} training and {len(val)} "
            "validation images in it; a dataset needs both, as in train/images and train/masks"
        )
    for image in spread(train, 32) if folder.format == "masks" else ():
        read_label(by_content[image.sha256], image.size_hw, context)
    check_survey(context.survey, legend)
    return Dataset(train, val, by_content, context, settings.images)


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
