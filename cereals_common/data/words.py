"""What the words in files' names suggest, and the patterns with which users overrule them."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

from cereals_common.errors import UsageError

CONTACT_SHEET = "import-contact-sheet.png"
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv")


def _any_of(words: str) -> re.Pattern[str]:
    """Compile words that stand alone, or are joined to a split, as in trainannot and labelsTr."""
    start = "(?:(?<![a-z])|(?<=train)|(?<=val)|(?<=test))"
    return re.compile(rf"{start}(?:{words})(?=t[rs]\b|[^a-z]|$)")


_IMAGE = _any_of(r"images?|imgs?|im|jpegimages|leftimg8bit|rgb|sat|photos?|org|orig(inals?)?|raw")
_MASK = _any_of(
    r"masks?|pixelmaps?|label(s|ids|trainids)?|lab|lbl|ann(s|ot|otations?)?"
    r"|gts?|gtfine|gtcoarse|(ground[ _-]?)?truths?|trimaps?|targets?|manual|semantic|segs?"
    r"|segmentations?|segmentationclass(aug|png|raw)?"
)
_INSTANCES = _any_of(r"inst|instances?|instanceids|panoptic|parts|segmentationobject(png)?")
_PREVIEW = _any_of(r"[a-z]*visuali[sz]ations?|viz|overlays?|previews?|depth|disparity")
_FILLER = _any_of(r"train(ing)?|val(id|idation)?|test(ing)?|png|jpe?g|dir|tr|ts|\d*(st|nd)")
_EXTENSION = re.compile(r"\.(jpe?g|jfif|png|tiff?|bmp|webp|gif|p[gp]m)$", re.IGNORECASE)
_ENDING = re.compile(r"([ _.-]\d?[a-z]+)([ _(-]*\d{1,4}\)?)?$", re.IGNORECASE)
_FIRST_WORD = re.compile("[A-Za-z]*[ _-]?")
_WORD_START = re.compile(r"[ _.-]+(?=\d?[^\W\d_]|\(?\d{1,3}\)?$)")
_CHANNEL = re.compile(r"_0000$|(?<=\d)_(training|test)$")  # nnU-Net's and DRIVE's
NUMBER = re.compile(r"[ _-]*\(?\d{1,3}\)?$")
"""What tells an image's second mask from its first."""
UPLOAD_MARKS = re.compile(r"^[0-9a-f]{8}(-|__)|_(jpe?g|png|bmp|webp|tiff?)\.rf\.[0-9a-z]+")
"""What Label Studio and Roboflow add to a file's name."""
_FIELDS = re.compile(r"(\{[^/{}]*\}|\*\*/|\*)")


class Hint(NamedTuple):
    """What a file's path suggests that it is."""

    role: Literal["images", "labels", "extras", "previews"]
    is_plain: bool = False
    """Whether the name can mean little else: `masks` is plain, and `with_mask` is not."""
    says_image: bool = False


def hint(prefix: str, path: str, outputs: tuple[str, ...] = ()) -> Hint:
    """Read a file's name, or else its nearest telling folder. `outputs` hold what exports wrote."""
    *folders, name = normal(prefix + series(path)).split("/")
    written = path.endswith(".png") and path.startswith(outputs)
    if path.endswith(CONTACT_SHEET) or (written and "uncertainty" in folders):
        return Hint("previews", True)
    if written and "origin" in folders:  # an export's layer, or what a user calls their photos
        return Hint("previews", path[: path.rfind("origin/")] + "uncertainty/" in outputs)
    name = name.rpartition(".")[0]
    for part in [name, *reversed(folders)]:
        rest = _FILLER.sub("", _PREVIEW.sub("", less_roles(part)))
        is_plain = part == name or not re.search("[a-z]", rest)
        if (_PREVIEW.search(part) and is_plain) or part == "masks_human":  # Supervisely's
            return Hint("previews", bool(_MASK.search(part)))
        if _INSTANCES.search(part):
            return Hint("extras", is_plain)
        if _MASK.search(part):
            return Hint("labels", is_plain)
        if _IMAGE.search(part) and not written and part != name:  # masks take their images' names
            return Hint("images", says_image=True)
    return Hint("labels" if written else "images")


def series(path: str) -> str:
    """Return the pattern of a file's series, such as `train/masks/{stem}_gt.png`."""
    start, dot = path.rfind("/") + 1, path.rfind(".")
    name = path[start:dot]
    first = _FIRST_WORD.match(name)[0]  # type: ignore[index]
    ending = found[1] + "*" * bool(found[2]) if (found := _ENDING.search(name)) else ""
    return f"{path[:start]}{first if has_role(first) else ''}{{stem}}{ending}{path[dot:].lower()}"


def readable(pattern: str) -> str:
    """Drop from a series' pattern what is only part of the stems, as `_part` is in `a_part_7`."""
    counted = re.compile(r"(?<=\{stem\})[ _.-]\w+\*")
    return UPLOAD_MARKS.sub("*", counted.sub(lambda m: m[0] * has_role(m[0]), pattern))


@lru_cache(maxsize=4096)
def has_role(text: str) -> bool:
    """Whether a name holds a word for images or for labels."""
    return less_roles(text.lower()) != text.lower()


@lru_cache(maxsize=4096)
def less_roles(name: str) -> str:
    """Remove from a lower-case name the words that only tell images from labels."""
    return _without(_INSTANCES, _without(_IMAGE, _without(_MASK, name)))


def normal(text: str) -> str:
    """Normalise a name's case and accents, for comparison."""
    return unicodedata.normalize("NFC", text).lower()


def stem(path: str) -> str:
    """Return a path's file name in normal form, without an image's extension."""
    return _EXTENSION.sub("", normal(path.rpartition("/")[2]))


def bare(image_stem: str) -> str:
    """Remove from an image's stem what its mask's would lack, such as `_sat`."""
    return _CHANNEL.sub("", _without(_IMAGE, image_stem)).replace(" ", "_")


def spellings(label_stem: str, any_ending: bool = True) -> list[str]:
    """List what the stem of a label's image may be, the most literal first."""
    found = []
    for text in dict.fromkeys([label_stem, UPLOAD_MARKS.sub("", label_stem)]):
        cuts = [match.start() for match in _WORD_START.finditer(text)][::-1]
        marked = [at for at in cuts if _MASK.match(text[at:].lstrip(" _.-"))]
        found += [text, *(text[:at] for at in marked), bare(_without(_MASK, text))]
        found += [text[:at] for at in cuts if any_ending]
    return [*dict.fromkeys(_EXTENSION.sub("", text) for text in found)]


def is_video(path: str) -> bool:
    """Whether a path has a video's extension."""
    return path[-5:].lower().endswith(VIDEO_SUFFIXES)


def clip_of(path: str) -> str | None:
    """Return the video that a frame's path, such as `drive.mp4/000120.jpg`, is from."""
    folder = path.rpartition("/")[0]
    return folder if is_video(folder) else None


def class_in(path: str, classes: tuple[str, ...]) -> str | None:
    """Return the class that a mask's path, without extension, has as its ending or as a folder."""
    *folders, name = path.split("/")
    named = _class_ending(classes)
    found = named.search(name) or next(filter(None, map(named.match, reversed(folders))), None)
    return found[1] if found else None


@lru_cache(maxsize=4)
def _class_ending(classes: tuple[str, ...]) -> re.Pattern[str]:
    tail = r"(?:[ _.-](?:masks?|gt|labels?|\d+))*$"
    return re.compile(rf"(?:^|[ _.-])({_either(classes)}){tail}", re.IGNORECASE)


def _either(names: tuple[str, ...]) -> str:
    return "|".join(re.escape(name).replace(r"\ ", "[ _-]") for name in names)


def match(pattern: str, path: str, classes: tuple[str, ...] = ()) -> re.Match[str] | None:
    """Match the end of a path to a user's pattern; `{class}` is one of `classes` if it can be."""
    return _compiled(pattern, classes).fullmatch(path) or _compiled(pattern, ()).fullmatch(path)


@lru_cache(maxsize=16)
def _compiled(pattern: str, classes: tuple[str, ...]) -> re.Pattern[str]:
    fields = {"{stem}": "(?P<stem>[^/]+?)", "{class}": f"(?P<class>{_either(classes) or '[^/]+'})"}
    parts, regex = _FIELDS.split(pattern.replace("\\", "/").removeprefix("./")), "(?:.*/)?"
    for text, mark in zip(parts[::2], [*parts[1::2], ""], strict=True):
        if mark.startswith("{") and mark not in fields:
            raise UsageError(
                f"{pattern!r} has {mark}; a pattern may have {{stem}}, {{class}} and *"
            )
        regex += re.escape(text)
        if mark in ("{stem}", "*") and text.endswith("/") and "/" not in pattern.split(mark, 1)[1]:
            regex += "(?:[^/]+/)*?"  # the file may lie deeper
        regex += (fields | {"**/": "(?:.*/)?", "*": "[^/]*"}).get(mark, "")
        fields |= {mark: f"(?P={mark[1:-1]})"} if mark in fields else {}
    return re.compile(regex, re.IGNORECASE)


def _without(words: re.Pattern[str], text: str) -> str:
    if not words.search(text):
        return text
    return re.sub(r"([ _.-])[ _.-]+", r"\1", words.sub("", text)).strip(" _.-")
