"""Telling the masks in a folder from its images."""

from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cereals_common.errors import BadInputError
from cereals_common.formats.images import decoding, open_header
from cereals_common.formats.masks import NAMES_FILE
from cereals_common.formats.naming import is_mask
from cereals_common.formats.settings import ImageSettings

_MOST_MASK_COLOURS = 64


def find_masks(
    paths: Collection[str], read: Callable[[str], bytes], settings: ImageSettings
) -> set[str]:
    """Which of all the files below a source are masks, reading one of each folder's suspects.

    A suspect is named like a mask, or is a PNG below the `NAMES_FILE` of an export or prediction.
    """
    outputs = tuple(p.removesuffix(NAMES_FILE) for p in paths if f"/{p}".endswith(f"/{NAMES_FILE}"))
    suspects = defaultdict(list)
    for path in paths:
        if (named := is_mask(path)) or (path.endswith(".png") and path.startswith(outputs)):
            suspects[PurePosixPath(path).parent, named].append(path)
    masks = set()
    for (_, named), own in suspects.items():
        try:
            with decoding():
                sample = open_header(read(min(own)), settings.max_pixels)
                fits = _is_like_a_mask(np.atleast_3d(sample), named)
        except BadInputError:
            fits = named
        masks.update(own if fits else ())
    return masks


def _is_like_a_mask(pixels: NDArray[Any], named: bool) -> bool:
    """Ours are grey, with few values. Others may be blurred, but are still mostly flat."""
    rows, bands = pixels[:: max(1, len(pixels) // 32)], pixels.shape[2]
    changes = (rows[:, 1:] != rows[:, :-1]).any(axis=2)
    if named and 2 * changes.sum() <= changes.size:
        return True
    colours = len(np.unique(rows.reshape(-1, bands), axis=0))
    return (named or bands == 1) and colours <= _MOST_MASK_COLOURS
