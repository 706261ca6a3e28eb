"""A folder's layout: which of its files are images, and which are masks.

Files are judged by series: those of one folder with the same extension and ending. Names raise
the suspicion that a series is masks, and the pixels of a few of its files settle it.
"""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from cereals_common.data import words
from cereals_common.data.formats.mask_pixels import JPEG_SUFFIXES, MASK_SUFFIXES, decode_mask
from cereals_common.data.formats.masks import NAMES_FILE
from cereals_common.data.images import IMAGE_SUFFIXES
from cereals_common.errors import BadInputError

ItemT = TypeVar("ItemT")
Role = Literal["images", "videos", "labels", "extras", "others"]
"""Extras are instance masks, overlays and the like; others are no pictures that can be read."""

_PICTURES = (*MASK_SUFFIXES, *JPEG_SUFFIXES)
_MOST_PATTERNS = 6
_LAYER = re.compile("(.*/)?uncertainty/")


@dataclass(frozen=True)
class Layout:
    """The user's patterns, and the role that was found for each series that they leave open."""

    labels: str = ""
    images: str = ""
    roles: Mapping[str, Role] = field(default_factory=dict)

    def role(self, root: str, path: str) -> Role | None:
        """Return the role of a file below a folder, or None if its series has not been judged."""
        if self.labels and words.match(self.labels, f"{root}/{path}"):
            return "labels"
        suffix = path[path.rfind(".") :].lower()
        is_image = suffix in IMAGE_SUFFIXES
        if self.images and is_image and words.match(self.images, f"{root}/{path}"):
            return "images"
        if suffix in words.VIDEO_SUFFIXES:
            wanted = words.match(self.images, f"{root}/{path}") if self.images else None
            return (
                "videos"
                if wanted or not (self.images or words.hint("", path).is_plain)
                else "others"
            )
        role = self.roles.get(words.series(path)) if suffix in _PICTURES else "others"
        if role == "images" and (self.images or not is_image):
            return "others"
        return "extras" if role == "labels" and self.labels else role

    def sort(self, root: str, paths: Iterable[str]) -> dict[Role, list[str]]:
        """Group the files below a folder by their roles."""
        found = defaultdict[Role, list[str]](list)
        for path in paths:
            found[self.role(root, path) or "others"].append(path)
        return found


class Look(NamedTuple):
    """How like a mask a picture's pixels are."""

    is_mask: bool
    """It has a few values, or solid areas of them."""
    flat: float
    """The share of pixels that equal their neighbour."""
    size_hw: tuple[int, ...] = ()
    is_grey: bool = False
    solid: float = 0
    """`flat`, leaving out the commonest value."""


def find_layout(
    layout: Layout,
    root: str,
    paths: Collection[str],
    read: Callable[[str], bytes],
    max_pixels: int,
    *,
    earlier: Iterable[str] = (),
    pool: Container[str] | None = None,
) -> Layout:
    """Judge each series among `paths` that a layout has no role for, reading a few of its files.

    `earlier` are the folder's other images. An import gives the files that are in the `pool`: there
    masks are expected, and their images may be elsewhere.
    """
    members = defaultdict(list)
    for path in sorted(path for path in paths if layout.role(root, path) is None):
        members[words.series(path)].append(path)
    outputs = tuple(p.removesuffix(NAMES_FILE) for p in paths if f"/{p}".endswith(f"/{NAMES_FILE}"))
    outputs += tuple({m[0] for s in members if s.startswith(outputs) and (m := _LAYER.match(s))})
    prefix = "" if pool is None else f"{root.rpartition('/')[2]}/"
    hints = {series: words.hint(prefix, own[0], outputs) for series, own in members.items()}
    suspects = [s for s in members if hints[s].role != "images" or not s.endswith(JPEG_SUFFIXES)]
    namesakes = _namesakes({s: spread(members[s], 8) for s in suspects}, chain(paths, earlier))

    @cache
    def look(series: str, or_else: str) -> Look:
        return look_at(spread(members.get(series) or [or_else], 24), read, max_pixels)

    def photo_of(series: str) -> Look | None:
        """Find the look of the nearest series of photos that has the same names as this one."""
        for path, others in namesakes[series]:
            at = bisect(others, path)
            near = others[max(0, at - 4) : at + 4] + spread(others, 8)
            for other in (p for p in near if words.series(p) != series):
                own = words.series(other)
                if words.hint(prefix, other).role == "images":
                    seen = look(own, "" if own in members else other)
                    named = hints[series].role == "labels" and not other.startswith(outputs)
                    if named or not seen.is_mask:
                        return seen
        return None

    roles: dict[str, Role] = dict.fromkeys(members, "images")
    for series in suspects:
        hint = hints[series]
        expected = pool is not None and members[series][0] not in pool and not hint.says_image
        if hint.role != "images" or expected or namesakes[series]:
            photo = partial(photo_of, series)
            roles[series] = _judge(series, hint, look(series, ""), photo, expected)
    return replace(layout, roles={**layout.roles, **roles})


def look_at(paths: Iterable[str], read: Callable[[str], bytes], max_pixels: int) -> Look:
    """Return the median look of the first three pictures that are neither blank nor broken."""
    looks, blank = [], Look(True, 1)
    for path in paths:
        with suppress(BadInputError, OSError):
            mask = decode_mask(read(path), max_pixels)
            rows = mask.pixels[:: max(1, len(mask.pixels) // 64)]
            values, counts = np.unique(rows, return_counts=True)
            if len(values) == 1:
                blank = Look(True, 1, mask.pixels.shape, not mask.is_colour)
                continue
            shown = replace(mask, pixels=rows).channels().astype(np.float32)
            same, is_grey = rows[:, 1:] == rows[:, :-1], not np.ptp(shown, axis=2).any()
            flat = same.sum() / max(1, same.size)
            figure = same[rows[:, 1:] != values[counts.argmax()]]  # a backdrop is flat in any photo
            few = len(values) <= min(64 if flat > 0.5 else 8, max(4, rows.size / 4))
            two_tone = is_grey and flat > 0.75 and (abs(shown - 127.5) > 96).mean() > 0.95
            solid = figure.sum() / max(1, figure.size)
            steps = abs(np.diff(shown, axis=1)).max(axis=2)[~same]
            shaded = (
                not (is_grey or mask.is_jpeg or mask.palette) and (steps < 4).sum() > steps.size / 2
            )
            is_mask = (few or solid > 0.8 or two_tone) and not (shaded and len(values) > 8)
            looks.append(Look(bool(is_mask), flat, mask.pixels.shape, is_grey, solid))
            if len(looks) == 3:
                break
    return sorted(looks)[len(looks) // 2] if looks else blank


def describe(patterns: Iterable[str]) -> dict[str, int]:
    """Count files by pattern, with `*` for the folders that differ if there are many."""
    counts = Counter[str]()
    for pattern, count in Counter(patterns).items():
        counts[words.readable(pattern)] += count
    if len(counts) > _MOST_PATTERNS:
        merged = Counter[str]()
        for pattern, count in counts.items():
            *folders, name = pattern.split("/")
            kept = [each if "{" in each or words.has_role(each) else "*" for each in folders]
            ending = name if words.has_role(name) else re.sub(r"^.*(?=\.)", "{stem}*", name)
            merged["/".join([*kept, ending])] += count
        counts = merged
    return dict(counts.most_common())


def count_kinds(paths: Iterable[str]) -> dict[str, int]:
    """Count files by their extension, the commonest first."""
    names = (path.rpartition("/")[2].lower() for path in paths)
    kinds = Counter(name[name.rfind(".") :] if "." in name else "no extension" for name in names)
    return dict(kinds.most_common())


def _judge(
    series: str, hint: words.Hint, look: Look, photo_of: Callable[[], Look | None], expected: bool
) -> Role:
    """Give a series its role, from its name, its pixels and the photos of the same names."""
    is_jpeg, is_blank = series.endswith(JPEG_SUFFIXES), look.flat == 1
    if hint.role == "previews":
        if hint.is_plain or photo_of():
            return "extras"
        return "labels" if expected and look.is_mask else "images"
    if hint.role == "images":
        photo = None if expected or not look.is_mask else photo_of()
        if not photo:
            return "labels" if expected and look.is_mask else "images"
        fits = photo.size_hw == look.size_hw and not (is_blank and look.is_grey == photo.is_grey)
        return "labels" if fits else "images"
    if look.is_mask and (hint.is_plain or expected or not (is_jpeg or is_blank)):
        return hint.role
    if not (photo := photo_of() or (Look(False, 0, look.size_hw) if expected else None)):
        return "images"
    # Blur leaves a detailed mask few solid areas, but it is still flatter than its photo.
    flatter = look.flat > min(2 * photo.flat + 0.04, photo.flat + 0.15)
    blurred = look.solid > 0.5 or (flatter and (is_jpeg or look.is_grey or look.solid > 0.2))
    blurred &= look.size_hw == photo.size_hw
    return hint.role if look.is_mask or (hint.is_plain and blurred) else "images"


def _namesakes(
    samples: Mapping[str, Sequence[str]], paths: Iterable[str]
) -> dict[str, list[tuple[str, list[str]]]]:
    """For each series' sample of files, list in order the images that each could be a mask of."""
    stems = {p: words.spellings(words.stem(p)) for sample in samples.values() for p in sample}
    found: dict[str, list[str]] = {stem: [] for own in stems.values() for stem in own}
    for path in paths if found else ():
        if path[path.rfind(".") :].lower() in IMAGE_SUFFIXES:
            for key in {stem := words.stem(path), words.bare(stem)} & found.keys():
                found[key].append(path)
    for own in found.values():
        own.sort()
    return {
        series: [(p, found[s]) for p in sample for s in stems[p] if found[s] not in ([], [p])]
        for series, sample in samples.items()
    }


def spread(items: Sequence[ItemT], count: int) -> list[ItemT]:
    """Pick up to `count` items, the first few of which lie far apart."""
    places = (int((0.5 + n * 0.618) % 1 * len(items)) for n in range(2 * count))
    return [items[at] for at in dict.fromkeys(places)][:count] if items else []
