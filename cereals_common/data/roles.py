"""What names alone cannot settle: which files are masks, and which image labels are for."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np

from cereals_common.data.formats.drawings import ImageEntry
from cereals_common.data.formats.masks import NAMES_FILE
from cereals_common.data.images import decoding, open_header
from cereals_common.data.naming import MASK_ENDING, Matcher, Named, is_mask
from cereals_common.errors import BadInputError
from cereals_common.settings.data import ImageSettings

_MOST_MASK_COLOURS = 64
_FOLDERS_COMPARED = 4
_JPEG = re.compile(r"\.jpe?g$", re.IGNORECASE)


def find_masks(
    paths: Collection[str], read: Callable[[str], bytes], settings: ImageSettings
) -> set[str]:
    """Which of all the files below a source are masks, reading one of each folder's suspects.

    A suspect is named like a mask, or is a PNG below the `NAMES_FILE` of an export or prediction.
    A JPEG must also be named after another image.
    """
    outputs = tuple(p.removesuffix(NAMES_FILE) for p in paths if f"/{p}".endswith(f"/{NAMES_FILE}"))
    suspects = defaultdict(list)
    for path in paths:
        as_png, jpeg = _JPEG.subn(".png", path)
        if (named := is_mask(as_png)) or (path.endswith(".png") and path.startswith(outputs)):
            suspects[PurePosixPath(path).parent, named, jpeg].append(path)
    masks = set[str]()
    any_jpeg = any(jpeg for _, _, jpeg in suspects)
    stems = {_stem(path) for path in {*paths}.difference(*suspects.values())} if any_jpeg else ()
    for (_, named, jpeg), own in suspects.items():
        if jpeg and _stem(min(own)) not in stems:  # a photo on a plain backdrop is as flat
            continue
        try:
            with decoding():
                fits = _is_like_a_mask(read(min(own)), named, settings)
        except BadInputError:
            fits = named and not jpeg
        masks.update(own if fits else ())
    return masks


def has_closer_namesake(
    drawing: ImageEntry, image: Named, matcher: Matcher, settings: ImageSettings
) -> bool:
    """Whether the labels are for another image of that name, which was never ingested.

    `val/masks/1.png` must not land on `train/images/1.jpg` when `val/images/1.jpg` exists.
    """
    own, given = str(image).split("/"), drawing.image.split("/")[:-1]
    others = [name for name in given[-_FOLDERS_COMPARED:] if not is_mask(f"{name}/.png")]
    places = [at for at, name in enumerate(own[:-1]) if name not in given][-_FOLDERS_COMPARED:]
    for at, folder in product(places, others):
        namesake = Path("/".join([*own[:at], folder, *own[at + 1 :]]))
        with suppress(BadInputError), decoding():
            if (
                namesake != drawing.file
                and not filecmp.cmp(namesake, str(image), shallow=False)
                and matcher.find(str(namesake)) == image
                and not (
                    namesake.suffix == drawing.file.suffix
                    and _is_like_a_mask(namesake.read_bytes(), True, settings)
                )
            ):
                return True
    return False


def _stem(path: str) -> str:
    return MASK_ENDING.sub("", path.rpartition("/")[2].rpartition(".")[0].lower())


def _is_like_a_mask(data: bytes, named: bool, settings: ImageSettings) -> bool:
    """Ours are grey, with few values. Others may be blurred, but are still mostly flat."""
    image = open_header(data, settings.max_pixels)
    pixels = np.atleast_3d(np.asarray(image))
    rows, bands = pixels[:: max(1, len(pixels) // 32)], pixels.shape[2]
    changes = (rows[:, 1:] != rows[:, :-1]).any(axis=2)
    if named and 2 * changes.sum() <= changes.size:
        return True
    colours = len(np.unique(rows.reshape(-1, bands), axis=0))
    return image.format != "JPEG" and (named or bands == 1) and colours <= _MOST_MASK_COLOURS
