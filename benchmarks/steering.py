"""How much sooner a set's weakest class is learnt when it is given priority.

python benchmarks/steering.py DATASET... [--strategy questions] [--seeds 3] [--out DIR] [--json]

The weakest class has the lowest IoU under full supervision. Campaigns are simulated with and
without its priority, until its IoU first reaches 90% of that. Effort is read between the two rounds
around that point, in answers and clicks, which are simulated from the masks.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from cereals.cli.terminal import print_table
from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.settings import load_settings
from cereals_common.steering import HIGH_PRIORITY
from cereals_common.storage.store import FolderStore

LEVEL = 0.9


def curve(oracle, config, class_id, goal, most):
    """The (effort, the class's IoU, mIoU) after each round, until the goal or the most effort."""
    points = [(0, 0, 0)]
    for played in rounds(oracle, config):
        points.append((played.effort.all_clicks, played.quality.iou[class_id], played.quality.miou))
        print(config.settings.seed, config.priorities, points[-1], file=sys.stderr, flush=True)
        if points[-1][1] >= goal or points[-1][0] >= most:
            break
    return points


def measure(path, given, store):
    """One set's curves and efforts, with the ratio of the efforts' geometric means."""
    settings = load_settings(Path())
    selection = settings.selection.model_copy(update={"strategy": given.strategy})
    settings = settings.model_copy(update={"selection": selection})
    dataset = open_dataset(path, settings)
    dataset = replace(dataset, val=dataset.val[:: given.every])
    oracle = Oracle(dataset, feature_cache(settings), store)
    full = oracle.full(settings).iou
    weakest = min((k for k, iou in enumerate(full) if iou), key=full.__getitem__)
    found = {"set": path.name, "class": oracle.dataset.classes[weakest], "full_iou": full[weakest]}
    steered = tuple(given.priority if k == weakest else 1 for k in range(len(full)))
    goal = LEVEL * full[weakest]
    for arm, priorities in (("usual", ()), ("steered", steered)):
        found[arm] = []
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            seeded = settings.model_copy(update={"seed": seed})
            config = RunConfig(seeded, errors=given.errors, priorities=priorities)
            points = curve(oracle, config, weakest, goal, given.most)
            efforts, ious, _ = zip(*points[-2:], strict=True)
            effort = float(np.interp(goal, ious, efforts)) if ious[1] >= goal else None
            found[arm].append({"seed": seed, "effort": effort, "curve": points[1:]})
    usual, steered = ([run["effort"] for run in found[arm]] for arm in ("usual", "steered"))
    reached = None not in usual + steered
    return found | {"ratio": geometric_mean(steered) / geometric_mean(usual) if reached else None}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--strategy", default="questions")
    parser.add_argument("--priority", type=float, default=HIGH_PRIORITY)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--most", type=int, default=8000, help="answers or clicks in one run")
    parser.add_argument("--every", type=int, default=1, help="measure on every Nth image of val")
    parser.add_argument("--errors", action="store_true")
    parser.add_argument("--out", type=Path, help="keeps each round, so that a run can go on")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        store = FolderStore(given.out or Path(scratch))
        results = [measure(path, given, store) for path in given.datasets]
    if given.json:
        print(json.dumps(results))
        return

    def efforts(runs):
        return ", ".join(
            f"{run['effort']:.0f}" if run["effort"] else f"over {run['curve'][-1][0]:.0f}"
            for run in runs
        )

    rows = []
    for each in results:
        iou, ratio = f"{100 * each['full_iou']:.1f}", each["ratio"] and f"{each['ratio']:.2f}"
        arms = efforts(each["usual"]), efforts(each["steered"])
        rows.append([each["set"], each["class"], iou, *arms, ratio])
    print_table(["set", "class", "full IoU", "usual", "with priority", "ratio"], rows)


if __name__ == "__main__":
    main()
