"""Finding the image that a label file means, and never another of the same name."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from cereals_common.data import words
from cereals_common.data.images import decode, probe
from cereals_common.data.perceptual_hash import near_duplicates
from cereals_common.errors import BadInputError
from cereals_common.records import PoolImage
from cereals_common.settings.data import ImageSettings

_FOLDERS_COMPARED = 4
_DIGITS = re.compile(r"\d+")
_COUNTER = re.compile(r"(frame|img|image)?[_-]?\d{1,6}")


class Named(NamedTuple):
    """An image file. Copies of one image share a key."""

    source: str
    path: str
    key: int

    def __str__(self) -> str:
        return f"{self.source}/{self.path}"


class Matcher:
    """Finds the image that a name means: that of the same stem whose folders are most alike."""

    def __init__(self, images: Iterable[Named], pattern: str = "") -> None:
        self._by_stem: dict[str, list[Named]] = defaultdict(list)
        self._by_folder: dict[int, dict[str, set[Named]]] = {}
        for image in images:
            given = words.match(pattern, str(image)) if "{stem}" in pattern else None
            self._by_stem[words.stem(given["stem"] if given else image.path)].append(image)

    def has(self, name: str) -> bool:
        """Whether some image has the very stem of a name."""
        return words.stem(name) in self._by_stem

    def find(self, *names: str, any_ending: bool = False) -> Named | None:
        """Return the image of the first name that has one; `BadInputError` if several fit."""
        for name in filter(None, names):
            for path in dict.fromkeys([name, name.replace("\\", "/"), unquote(name)]):
                if fitting := self._namesakes(words.stem(path), any_ending):
                    return self._closest(fitting, path)
        return None

    def _namesakes(self, stem: str, any_ending: bool = False) -> list[Named]:
        """Return the images of the most literal spelling of a label's stem that has any."""
        if stem in self._by_stem:
            return self._by_stem[stem]
        for spelling in words.spellings(stem, any_ending):
            if fitting := self._by_stem.get(spelling) or self._by_bare_stem.get(spelling):
                return fitting
        return []

    def _closest(self, fitting: list[Named], name: str) -> Named:
        """Choose among namesakes by their folders, and then by their extension."""
        if len(fitting) > 1:
            if id(fitting) not in self._by_folder:
                self._by_folder[id(fitting)] = defaultdict(set)
                for image in fitting:
                    for folder in ("", *folders_of(str(image))):
                        self._by_folder[id(fitting)][folder].add(image)
            index = self._by_folder[id(fitting)]
            left = index[""]
            for folder in reversed(folders_of(name)):
                shared = index.get(folder, left)
                left = left if len(shared) == len(fitting) else left & shared or left
            scores = {image: _likeness(image, name) for image in sorted(left, key=lambda i: i.key)}
            best = max(scores.values())
            fitting = [image for image, score in scores.items() if score == best]
        if len({image.key for image in fitting}) > 1:
            raise BadInputError(
                f"{name.rpartition('/')[2]} fits several images "
                f"({', '.join(map(str, fitting[:3]))}); put the labels in folders named like those "
                "of their images"
            )
        return fitting[0]

    @cached_property
    def _by_bare_stem(self) -> dict[str, list[Named]]:
        found = defaultdict[str, list[Named]](list)
        for stem, images in self._by_stem.items():
            found[words.bare(stem)] += images
        return found


@dataclass(frozen=True)
class Strangers:
    """Tells when labels are for another picture of the same name as the image that they found."""

    names: Sequence[str]
    """The image paths that all the labels give."""
    is_photo: Callable[[Path], bool]
    _rivals: dict[tuple[str, str], list[Path]] = field(default_factory=dict)

    def in_other_folder(self, name: str, file: Path, image: Named) -> bool:
        """Whether the labels' own folders tell `clip2/1.png` from `clip1/1.jpg`."""
        given, own, stem = {*folders_of(name)}, {*folders_of(str(image))}, words.stem(image.path)
        if given <= own or own <= given:
            return False
        telling, repeats = self._telling
        crossed = (own - given) & telling and (given - own) & telling
        stated = given - own - {*folders_of(str(file))}  # within the file, as COCO's names are
        renumbered = {_DIGITS.sub("0", f) for f in stated} & {
            _DIGITS.sub("0", f) for f in own - given
        }
        return bool((crossed or renumbered) and (repeats or _COUNTER.fullmatch(words.bare(stem))))

    def nearer_file(self, name: str, image: Named) -> Path | None:
        """Return a photo on disk that fits the name better: `val/1.jpg` for `val/masks/1.png`."""
        folder, _, file = str(image).rpartition("/")
        if (key := (name.rpartition("/")[0], folder)) not in self._rivals:
            self._rivals[key] = [*filter(Path.is_dir, map(Path, _rival_folders(*key)))]
        rivals = (each / file for each in self._rivals[key])
        return next((path for path in rivals if path.is_file() and self.is_photo(path)), None)

    @cached_property
    def _telling(self) -> tuple[set[str], bool]:
        """The folders that only some labels are in, and whether any two labels share a stem."""
        uses = Counter(folder for name in self.names for folder in {*folders_of(name)})
        repeats = len({*map(words.stem, self.names)}) < len(self.names)
        return {folder for folder, count in uses.items() if count < len(self.names)}, repeats


def difference(copy: Path, image: PoolImage, settings: ImageSettings) -> str | None:
    """Say how a file differs from an image; None if it is that picture, at whatever size."""
    data = copy.read_bytes()
    if hashlib.sha256(data).hexdigest() == image.sha256:
        return None
    info = probe(data, settings)
    hashes = np.array([info.perceptual_hash])
    alike = hashes[0] == image.perceptual_hash or near_duplicates(hashes, image.perceptual_hash)[0]
    if alike and abs(info.height * image.width / (info.width * image.height) - 1) > 0.01:
        pixels = decode(data, settings)  # it may be stretched, but not set between plain bars
        edges = pixels[[0, -1]], pixels[:, [0, -1]]
        alike = all(np.ptp(both, axis=(0, 1)).max() > 16 for both in edges)
    if alike:
        return None
    return (
        f"they were drawn on {copy.name} ({info.width}×{info.height}), which is another picture "
        f"than the pool's ({image.width}×{image.height}), or a padded, cropped or augmented copy"
    )


def folders_of(path: str) -> tuple[str, ...]:
    """Return a path's folders, without the words that only tell images from labels."""
    return _folders(path.rpartition("/")[0])


@lru_cache(maxsize=4096)
def _folders(folder: str) -> tuple[str, ...]:
    names = map(words.less_roles, words.normal(folder).split("/"))
    return tuple(name for name in names if name.strip("."))


def _likeness(image: Named, name: str) -> tuple[bool, int, bool]:
    """Rank an image: are its folders all in the name, does its path end it, does its extension."""
    exact = f"/{name}".endswith(f"/{image.path.rpartition('/')[2]}")
    path = image.path if exact else image.path.rpartition(".")[0]
    within = {*folders_of(image.path)} <= {*folders_of(name)}
    return within, len(path) * f"/{name}".endswith(f"/{path}"), exact


def _rival_folders(given: str, folder: str) -> list[str]:
    """List the paths that differ from an image's folder by one name out of a label's folders."""
    own, named = folder.split("/"), given.split("/")
    others = [name for name in named[-_FOLDERS_COMPARED:] if name and name not in own]
    places = [at for at, name in enumerate(own) if name not in named][-_FOLDERS_COMPARED:]
    swaps = product(
        places, (name for name in others if words.hint("", f"{name}/.").role != "labels")
    )
    return ["/".join([*own[:at], name, *own[at + 1 :]]) for at, name in swaps]
