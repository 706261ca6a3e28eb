"""What file names say: which files are masks, and which image a label file means."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from cereals_common.errors import BadInputError

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp")
_MOST_RIVALS = 64
_EXTENSION = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp)$", re.IGNORECASE)
_MASK_WORDS = (
    "masks?|labels|annot|annotations?|anns?|ann_dir|gt|gtfine|gtcoarse|ground[ _-]?truth|trimaps"
    "|segmentationclass(aug|png)?|segmentationobject"
)
_IMAGE_WORDS = "images?|imgs?|img_dir|jpegimages|leftimg8bit|rgb"
_ROLE = re.compile(
    rf"(?:^|[ _-]|(?<=train)|(?<=val)|(?<=test))(?:(?P<mask>{_MASK_WORDS}|^label)|{_IMAGE_WORDS})$"
)
MASK_ENDING = re.compile(
    r"(_gt(fine|coarse)_[a-z]+|[_.-](masks?|labels?|labelids|gt|seg|segmentation|annotation))$"
)
_OTHER_ENDING = re.compile(r"_(l|m|p|lab|leftimg8bit|sat|image|img|rgb)$")
_UPLOAD_MARKS = re.compile(r"^[0-9a-f]{8}-|_(jpe?g|png|bmp|webp)\.rf\.[0-9a-z]+$")


def is_mask(path: str) -> bool:
    """Whether a path below a source names a mask, by its ending or its nearest telling folder."""
    *folders, name = path.lower().split("/")
    if not name.endswith(MASK_SUFFIXES):
        return False
    roles = (role for folder in reversed(folders) if (role := _ROLE.search(folder)))
    nearest = next(roles, None)
    return bool(MASK_ENDING.search(name.rpartition(".")[0]) or (nearest and nearest["mask"]))


class Named(NamedTuple):
    """An image file. Copies of one image share a key."""

    source: str
    path: str
    key: int

    def __str__(self) -> str:
        return f"{self.source}/{self.path}"


class Matcher:
    """Finds the image that a name means: the one whose path ends most like it."""

    def __init__(self, images: Iterable[Named]) -> None:
        self._by_stem: dict[str, list[Named]] = defaultdict(list)
        self._endings: dict[str, dict[tuple[str, ...], list[Named]]] = {}
        for image in images:
            stem = _EXTENSION.sub("", _normal(image.path.rpartition("/")[2]))
            self._by_stem[stem].append(image)
            if (bare := _OTHER_ENDING.sub("", stem)) != stem:
                self._by_stem[f"/{bare}"].append(image)

    def find(self, *names: str) -> Named | None:
        """The image of the first name that has one; `BadInputError` if several fit as well."""
        for name in filter(None, names):
            for spelling in dict.fromkeys([name, name.replace("\\", "/"), unquote(name)]):
                for stem in _stems(_normal(spelling.rpartition("/")[2])):
                    if stem in self._by_stem:
                        return self._closest(stem, spelling)
        return None

    def _closest(self, stem: str, name: str) -> Named:
        fitting, (folder, _, file) = self._by_stem[stem], name.rpartition("/")
        if len(fitting) > 1:
            endings, folders = self._endings_of(stem), _folders(folder)
            fitting = next(
                filter(None, (endings.get(folders[n:]) for n in range(len(folders) + 1)))
            )
            fitting = fitting[:_MOST_RIVALS]
            best = max(_literalness(image, name) for image in fitting)
            fitting = [image for image in fitting if _literalness(image, name) == best]
        if len({image.key for image in fitting}) > 1:
            raise BadInputError(
                f"{file} fits several images ({', '.join(map(str, fitting[:3]))}); put the labels "
                "in folders named like those of their images"
            )
        return fitting[0]

    def _endings_of(self, stem: str) -> dict[tuple[str, ...], list[Named]]:
        """The images with a stem under each ending of their folders, the shallowest first."""
        if stem not in self._endings:
            self._endings[stem] = defaultdict(list)
            for image in sorted(self._by_stem[stem], key=lambda image: image.path.count("/")):
                folders = _folders(str(image).rpartition("/")[0])
                for start in range(len(folders) + 1):
                    self._endings[stem][folders[start:]].append(image)
        return self._endings[stem]


def _literalness(image: Named, name: str) -> tuple[int, bool]:
    """How long a whole path below its source the name ends in, and whether the extension agrees."""
    exact = f"/{name}".endswith(f"/{image.path.rpartition('/')[2]}")
    path = image.path if exact else _EXTENSION.sub("", image.path)
    return len(path) * f"/{name}".endswith(f"/{path}"), exact


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


@lru_cache(maxsize=4096)
def _folders(folder: str) -> tuple[str, ...]:
    """Folder names without the words that only tell images from labels."""
    names = (_ROLE.sub("", name) for name in _normal(folder).split("/"))
    return tuple(name for name in names if name.strip("."))


def _stems(file: str) -> list[str]:
    """What the image's stem may be, the most literal first; a slash marks a shortened one."""
    stem = _EXTENSION.sub("", file)
    bare = _EXTENSION.sub("", _OTHER_ENDING.sub("", MASK_ENDING.sub("", stem)))
    uploaded = _UPLOAD_MARKS.sub("", stem)
    return [stem, uploaded, bare, f"/{stem}", f"/{bare}", uploaded.replace("_", " ")]
