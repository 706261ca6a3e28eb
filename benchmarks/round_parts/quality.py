"""The mIoU that is lost by scoring only the images that the index picks, in simulation.

Those runs choose as if there were no cache, but read their features from it to save time.
"""

import sys
from itertools import islice

import numpy as np

from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.curves import common_budgets, curve_of, mean_miou
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.settings import load_settings
from cereals_common.storage.store import FolderStore


def measure(folder, data, seeds, count):
    """Mean mIoU in points from the second round on, over the clicks that both runs span."""
    given = load_settings(folder)
    oracle = Oracle(open_dataset(data, given), feature_cache(given), FolderStore(folder))
    uncached = given.training.model_copy(update={"cache_gb": 0})
    means = {"everything": [], "screened": []}
    for seed in seeds:
        curves = []
        for share in (1, None):
            selection = given.selection.model_copy(update={"scored_share": share})
            changes = {"seed": seed, "training": uncached, "selection": selection}
            played = rounds(oracle, RunConfig(given.model_copy(update=changes)))
            curves.append(curve_of(islice(played, count))[1:])
        for own, curve in zip(means.values(), curves, strict=True):
            own.append(round(100 * mean_miou(curve, common_budgets(curves)), 2))
        print(data.name, means, file=sys.stderr)
    losses = np.subtract(*means.values())
    error = float(losses.std(ddof=1) / len(losses) ** 0.5) if len(losses) > 1 else None
    return means | {"loss": float(losses.mean()), "standard_error": error}
