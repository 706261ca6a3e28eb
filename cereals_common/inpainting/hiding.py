"""Hiding some of people's labels, so that a model can be fitted without them and tested on them."""

from collections.abc import Iterable

import numpy as np

from cereals_common.records import NO_LABEL, Patch

_FEWEST_PIECES, _MOST_PIECES = 4, 24


def hide(
    patches: Iterable[Patch], share: float, seed: int, whole_image_share: float = 0
) -> tuple[list[Patch], list[Patch]]:
    """Split labels at random into those that stay, and about `share` of them that are hidden.

    Each image is cut on a random grid, or with probability `whole_image_share` not at all. The cuts
    ignore the patches' borders, so that hidden pixels lie both beside labels and far from them, as
    unlabelled pixels do; the blocks of a checkerboard would only ever touch at their corners.
    """
    kept, hidden = list[Patch](), list[Patch]()
    for patch in patches:
        random = np.random.default_rng([seed, int(patch.image.sha256[:16], 16)])
        pieces = _FEWEST_PIECES * (_MOST_PIECES / _FEWEST_PIECES) ** random.random(2)
        pieces *= random.random() >= whole_image_share
        rows, columns = (
            (np.arange(span.start, span.stop) * count / side + random.random()).astype(np.intp)
            for span, count, side in zip(
                patch.region.slices, pieces, patch.image.size_hw, strict=True
            )
        )
        hiding = (random.random((_MOST_PIECES + 1,) * 2) < share)[rows][:, columns]
        for parts, where in ((kept, ~hiding), (hidden, hiding)):
            labels = np.where(where, patch.labels, np.uint8(NO_LABEL))
            if labels.min() != NO_LABEL:
                parts.append(Patch.of(patch.image, patch.region, labels))
    return kept, hidden
