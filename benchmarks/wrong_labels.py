"""How many spoilt submissions the first tenth of the review queue holds, beside cleanlab.

CEREALS_TEST_DATA=../shared python benchmarks/wrong_labels.py [--datasets camvid] [--json]

Submissions are a set's whole masks (imports), or the regions or sheets that a simulated campaign
bought. One in ten is spoilt, in three ways by turns, and the heads learn from the spoilt labels.
Errors that the set has of its own count against us. If cleanlab is installed, it ranks the same
submissions from the same probabilities, and each row reports whichever of its settings did best.
"""

import argparse
import json
import math
import os
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.oracle import Oracle, feature_cache
from cereals_common.experiments.overrides import settings_with
from cereals_common.experiments.simulation import RunConfig, rounds
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.learning.cross_validation import CrossValidation, FrozenFeatures
from cereals_common.learning.index import open_index
from cereals_common.learning.tiles import TileReader
from cereals_common.quality.findings import LOOKS_WRONG
from cereals_common.quality.suspects import Grid, inspect
from cereals_common.records import NO_LABEL, Answer, Patch
from cereals_common.scoring.maps import untrained_model
from cereals_common.settings import Settings, load_settings
from cereals_common.storage.store import FolderStore

TARGET = 0.7
WAYS = ("swapped", "missed", "blanket")
CAMPAIGNS = {"regions": ("value-per-click", 3000, 3), "sheets": ("questions", 400, 3)}
"""The strategy, the clicks of a round, and the rounds."""
POOL_IMAGES = 120
LEAST_PIXELS = 64
CLEANLAB = find_spec("cleanlab")
TEMPERATURES = (0.01, 0.03, 0.1, 0.3, 1, 10)


def spoil(labels, way, least, classes, random):
    """Labels with at least `least` of them made wrong in this way, or None if they cannot be.

    A random class becomes a random other, a random segment takes the class around it, or the
    commonest class covers everything.
    """
    spoilt, sizes = labels.copy(), np.bincount(labels[labels != NO_LABEL], minlength=classes)
    large = np.flatnonzero(sizes >= least)
    if way == "blanket" and sizes.sum() - sizes.max() >= least:
        return np.full_like(labels, sizes.argmax())
    if way == "swapped" and len(large):
        old = random.choice(large)
        spoilt[labels == old] = random.choice(np.delete(np.arange(classes), old))
        return spoilt
    segments = []
    for class_id in large[large != sizes.argmax()] if way == "missed" else ():
        _, numbers, stats, _ = cv2.connectedComponentsWithStats((labels == class_id).view(np.uint8))
        segments += [(numbers, n + 1) for n in np.flatnonzero(stats[1:, -1] >= least)]
    if segments:
        inside = np.equal(*segments[random.integers(len(segments))])
        near = labels[cv2.dilate(inside.view(np.uint8), np.ones((5, 5), np.uint8)) > 0]
        if len(around := near[(near != NO_LABEL) & (near != labels[inside][0])]):
            spoilt[inside] = np.bincount(around).argmax()
            return spoilt
    return None


def grids_of(submission, labels):
    """The grids of a patch or of a sheet's answers, with these labels in place of its own."""
    if isinstance(submission, Patch):
        return Grid.all_of([Patch.of(submission.image, submission.region, labels)])
    pairs = zip(submission, labels[0].tolist(), strict=True)
    return Grid.all_of((), [replace(answer, class_id=given) for answer, given in pairs])


def labels_of(submission):
    if isinstance(submission, Patch):
        return submission.labels
    return np.uint8([[answer.class_id for answer in submission]])


def spoil_a_tenth(submissions, share, classes, seed):
    """The way in which each of a random tenth is spoilt, and its grids then, both by number."""
    random, ways, work = np.random.default_rng(seed), {}, {}
    for number in random.permutation(len(submissions)).tolist():
        own, way = submissions[number], WAYS[(seed + len(ways)) % len(WAYS)]
        labels = labels_of(own)
        least = max(LEAST_PIXELS, share * labels.size) if isinstance(own, Patch) else 1
        if (spoilt := spoil(labels, way, least, classes, random)) is not None:
            ways[number], work[number] = way, grids_of(own, spoilt)
        if len(ways) == round(len(submissions) / 10):
            break
    return ways, work


def submissions_of(kind, dataset, settings, store):
    """Patches or sheets of answers with their true labels, and the source of their features."""
    cache, index = feature_cache(settings), None
    model = untrained_model(open_index(store, settings, dataset.train).spec.model)
    if kind == "imports":
        places = [(image, Region.whole(image.size_hw)) for image in dataset.train]
    else:
        strategy, clicks, number = CAMPAIGNS[kind]
        pool = dataset.train[:: -(-len(dataset.train) // POOL_IMAGES)]
        oracle = Oracle(replace(dataset, train=pool, val=dataset.val[:1]), cache, store)
        settings = settings_with(
            settings,
            selection={"strategy": strategy},
            budget={"round": f"{clicks} clicks"},
            training={"self_training": False, "steps": 150},  # only what is bought matters
        )
        history = [*islice(rounds(oracle, RunConfig(settings)), number)]
        places = [(oracle.images[p.image_id], p.region) for each in history for p in each.picks]
    found = [
        Patch.of(i, region, rasterise(dataset.answer(i, region), region)) for i, region in places
    ]
    if kind == "sheets":
        answers = [Answer(oracle.images[i], *rest) for each in history for i, *rest in each.answers]
        index, size = oracle.index(settings), settings.tasks.sheet_size
        found = [answers[at : at + size] for at in range(0, len(answers), size)]
    return found, FrozenFeatures(TileReader(model, dataset.load, cache), index)


def cleanlab_input(grids, probabilities):
    """A submission as an image of one row of its labelled points, as cleanlab knows no others."""
    labels = np.concatenate([grid.labels.ravel() for grid in grids]).astype(int)
    rows = np.concatenate([each.reshape(-1, each.shape[-1]) for each in probabilities])
    return labels[labels != NO_LABEL][None, None], rows[labels != NO_LABEL].T[None, :, None]


def scores_of(grids, probabilities):
    """By method, how wrong one submission looks."""
    scores = {"ours": inspect(grids, probabilities).suspicion}
    if CLEANLAB:
        from cleanlab.segmentation.rank import get_label_quality_scores as quality

        given = cleanlab_input(grids, probabilities)
        for t in TEMPERATURES:
            found = quality(*given, temperature=t, verbose=False)[0][0] if given[0].size else 1
            scores[f"softmin at {t}"] = -found
    return scores


def pixel_issues(work, probabilities):
    """The share of each submission's points that cleanlab's confident learning finds wrong."""
    from cleanlab.segmentation.filter import find_label_issues

    labels, rows = zip(*(cleanlab_input(work[n], probabilities[n]) for n in work), strict=True)
    everything = np.concatenate(labels, axis=-1), np.concatenate(rows, axis=-1)
    issues = find_label_issues(*everything, n_jobs=1, verbose=False).ravel()
    parts = np.split(issues, np.cumsum([each.size for each in labels])[:-1])
    return [part.sum() / max(1, len(part)) for part in parts]


def measure(submissions, features, classes, options):
    """Train the heads on labels of which a tenth is spoilt, and rank many such draws with them.

    No head sees the submissions that it judges, so one fit serves for every draw.
    """
    draw = partial(spoil_a_tenth, submissions, options.least_share, classes)
    true = {number: grids_of(own, labels_of(own)) for number, own in enumerate(submissions)}
    order, learnt = np.random.default_rng(0).permutation(len(true)).tolist(), true | draw(0)[1]
    started = time.process_time()
    heads = CrossValidation.fit(
        features, [{n: learnt[n] for n in order}], len(true), classes, Settings()
    )
    probabilities = dict(heads.predict(true))
    seconds = time.process_time() - started
    unspoilt = {n: scores_of(true[n], probabilities[n]) for n in true}
    caught, flagged = defaultdict(list), []
    for seed in range(math.ceil(10 * options.spoilt / len(true))):
        ways, work = draw(seed)
        each = unspoilt | {n: scores_of(work[n], probabilities[n]) for n in work}
        scores = {name: [own[name] for own in each.values()] for name in each[0]}
        if CLEANLAB:
            scores["share of pixel issues"] = pixel_issues(true | work, probabilities)
        for name, own in scores.items():
            first = sorted(order, key=lambda n, own=own: -own[n])[: len(ways)]
            caught[name] += [(way, number in first) for number, way in ways.items()]
        flagged += [each[n]["ours"] >= LOOKS_WRONG for n in ways]

    def share(name, way=None):
        return float(np.mean([hit for own, hit in caught[name] if way in (None, own)]))

    best = max(caught.keys() - {"ours"}, key=lambda name: (share(name), name), default=None)
    alarms = [own["ours"] >= LOOKS_WRONG for own in unspoilt.values()]
    return {
        "submissions": len(submissions),
        "spoilt": len(flagged),
        "first_tenth": share("ours"),
        **{way: share("ours", way) for way in WAYS},
        "spoilt_that_look_wrong": float(np.mean(flagged)),
        "others_that_look_wrong": float(np.mean(alarms)),
        "cpu_seconds_of_the_heads": seconds,
        "cleanlab_default": best and share("softmin at 0.1"),
        "cleanlab_best": best and share(best),
        "cleanlab_setting": best,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["camvid", "dubai", "roads"])
    parser.add_argument("--kinds", nargs="+", default=["imports", *CAMPAIGNS])
    parser.add_argument("--spoilt", type=int, default=150, help="how many to spoil for each row")
    parser.add_argument(
        "--least-share", type=float, default=0.005, help="of a drawing, the least to make wrong"
    )
    parser.add_argument("--keep", type=Path, help="a folder in which campaigns are kept for reuse")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if "CEREALS_TEST_DATA" not in os.environ:
        parser.error("set CEREALS_TEST_DATA to the folder that holds data/camvid")

    settings, figures = load_settings(Path()), {}
    with tempfile.TemporaryDirectory() as scratch:
        store = FolderStore(options.keep or Path(scratch))
        for name in options.datasets:
            dataset = open_dataset(Path(os.environ["CEREALS_TEST_DATA"], "data", name), settings)
            for kind in options.kinds:
                submissions, features = submissions_of(kind, dataset, settings, store)
                row = measure(submissions, features, len(dataset.classes), options)
                figures[f"{name} {kind}"] = row
                if not options.json:
                    cells = (
                        f"{k} {round(v, 3) if isinstance(v, float) else v}" for k, v in row.items()
                    )
                    print(f"{name} {kind}: {', '.join(cells)}", flush=True)
    print(json.dumps(figures) if options.json else f"The target for first_tenth is {TARGET}.")


if __name__ == "__main__":
    main()
