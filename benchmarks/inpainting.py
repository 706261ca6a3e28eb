"""Measure Block Annotation on a labelled set, always on pixels that were not hints.

CEREALS_TEST_DATA=../shared python benchmarks/inpainting.py [--share 0.12] [--every 5] [--json]

By default it fits the inpainter on a 50% checkerboard of CamVid. With --segmenters it instead
trains a segmenter on each share of blocks, and measures it on the validation images. CEREALS_*
variables choose other models.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from typing import Any

from cereals_common.data.dataset import Dataset, open_dataset
from cereals_common.experiments.oracle import feature_cache
from cereals_common.experiments.overrides import settings_with
from cereals_common.geometry.regions import Region
from cereals_common.inpainting.inpainter import Inpainter
from cereals_common.inpainting.study import labelled_blocks, study, truth_of
from cereals_common.learning.features import FeatureCache
from cereals_common.learning.job import TrainingJob
from cereals_common.learning.train import train
from cereals_common.records import Patch
from cereals_common.settings import Settings, load_settings
from cereals_common.settings.inpainting import InpaintingSettings

REQUESTS = (0.95, 0.97, 0.98, 0.99)


def inpainter(dataset: Dataset, settings: Settings, cache: FeatureCache) -> dict[str, Any]:
    found = study(dataset, settings, cache)
    level, (hinted, plain) = found.threshold(settings.inpainting).level, found.mious
    figures = {
        "coverage": found.coverage(level),
        "agreement": found.agreement(level),
        "miou_gain": hinted - plain,
        "miou": hinted,
        "miou_without_hints": plain,
        "agreement_of_all": found.agreement(255),
    }
    for request in REQUESTS:
        level = found.threshold(InpaintingSettings(agreement=request)).level
        figures[f"agreement_for_{request}"] = found.agreement(level)
        figures[f"coverage_for_{request}"] = found.coverage(level)
    if settings.inpainting.architecture == "frozen":
        figures["cost_of_100_passes"] = cost_of_passes(found.model, dataset, settings)
    return figures


def cost_of_passes(model: Inpainter, dataset: Dataset, settings: Settings) -> float:
    """As a multiple of one pass, from an image's file to its labels."""
    image = dataset.train[0]
    hints = labelled_blocks(replace(dataset, train=[image]), settings)

    def seconds(passes: int) -> float:
        started = time.perf_counter()
        model.inpaint(image, hints, dataset.load, passes=passes)
        return time.perf_counter() - started

    return median(seconds(100) / seconds(1) for _ in range(5))


def segmenters(
    dataset: Dataset, settings: Settings, cache: FeatureCache, shares: list[float], seeds: int
) -> Iterator[tuple[str, float]]:
    validation = [
        Patch.of(image, Region.whole(image.size_hw), truth_of(dataset, image))
        for image in dataset.val
    ]

    def miou(each: Settings) -> float:
        patches, pool = labelled_blocks(dataset, each), dataset.train
        job = TrainingJob(
            each.model, each.training, dataset.classes, patches, validation, pool, each.seed
        )
        return train(job, dataset.load, cache).metrics.miou or 0

    for share in shares:
        for name in ["checkerboard", "random-blocks"] if share < 1 else ["full"]:
            chosen = {"strategy": name, "block_share": share}
            selection = chosen if share < 1 else {"grid": (1, 1), "block_share": 1}
            blocks = settings_with(settings, selection=selection)
            runs = (blocks.model_copy(update={"seed": blocks.seed + n}) for n in range(seeds))
            yield f"miou_{name}_{share:g}", mean(map(miou, runs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="camvid")
    parser.add_argument("--share", type=float, default=0.5)
    parser.add_argument("--every", type=int, default=1, help="use every Nth image, to save time")
    parser.add_argument("--segmenters", type=float, nargs="+", metavar="SHARE", help="1 is full")
    parser.add_argument("--seeds", type=int, default=1, help="for --segmenters")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if "CEREALS_TEST_DATA" not in os.environ:
        parser.error("set CEREALS_TEST_DATA to the folder that holds data/camvid")

    settings = settings_with(load_settings(Path()), selection={"block_share": given.share})
    dataset = open_dataset(Path(os.environ["CEREALS_TEST_DATA"], "data", given.dataset), settings)
    dataset = replace(dataset, train=dataset.train[:: given.every], val=dataset.val[:: given.every])
    cache = feature_cache(settings)
    figures: dict[str, Any] = {"images": len(dataset.train)}
    for name, value in (
        segmenters(dataset, settings, cache, given.segmenters, given.seeds)
        if given.segmenters
        else inpainter(dataset, settings, cache).items()
    ):
        figures[name] = value
        if not given.json:
            print(f"{name:28}{'-' if value is None else f'{value:.4f}'}", flush=True)
    if given.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
