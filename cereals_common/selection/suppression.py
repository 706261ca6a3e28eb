"""Non-maximum suppression (NMS) within one image."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.records import Candidate
from cereals_common.selection.windows import Windows


def suppress(
    image_id: int, windows: Windows, scores: NDArray[np.float64], taken: Iterable[Region] = ()
) -> Iterator[Candidate]:
    """The best window that overlaps nothing taken or picked, again and again; spoils `scores`."""
    for region in taken:
        scores[windows.touching(region)] = -np.inf
    while scores[best := divmod(int(scores.argmax()), windows.columns.count)] > -np.inf:
        region = windows.region(*best)
        sums = float(windows.information[best]), float(windows.clicks[best])
        yield Candidate(image_id, region, float(scores[best]), *sums)
        scores[windows.touching(region)] = -np.inf
