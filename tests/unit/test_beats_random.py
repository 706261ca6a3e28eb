"""The point of it all, on a set small enough to play in seconds: choosing beats chance."""

from dataclasses import dataclass

import numpy as np

from cereals_common.data.dataset import shapes_for
from cereals_common.experiments.comparison import RunLimits, compare
from cereals_common.experiments.oracle import Oracle
from cereals_common.experiments.simulation import RunConfig
from cereals_common.geometry.tracing import brushes
from cereals_common.learning.features import FeatureCache
from cereals_common.records import NO_LABEL
from cereals_common.settings import Settings
from cereals_common.storage.store import FolderStore
from tests.support.models import COLOURS, TINY, Pictures

QUICK = {"training": {"steps": 120, "batch_cells": 128, "self_training": False}}


@dataclass
class RareClasses:
    """Every image has a square of class 1, and one in eight has one of class 2, or of class 3."""

    classes = "abcd"
    simulated_clicks = True

    def __post_init__(self):
        self.pictures = Pictures(40, classes=2)
        self.train, self.val = self.pictures.images[:32], self.pictures.images[32:]
        for image in self.pictures.images:
            if (rare := image.id % 8) in (2, 3):
                square = np.s_[20:44, 4 * (image.id // 3) : 4 * (image.id // 3) + 24]
                self.pictures.masks[image.id][square] = rare
                self.pictures.pixels[image.id][square] = COLOURS[rare]

    def load(self, image):
        return self.pictures.pixels[image.id]

    def answer(self, image, region):
        return shapes_for(region, brushes(self.pictures.masks[image.id]), NO_LABEL)


def test_the_default_learns_more_than_random_regions_or_images_for_the_same_clicks(tmp_path):
    def config(**selection):
        budget = {"round": "40 clicks", "total": "120 clicks"}
        selection |= {"region_size": 24}
        return RunConfig(Settings(**TINY | QUICK, selection=selection, budget=budget))

    chance = {name: config(strategy=name) for name in ("random-regions", "random-images")}
    oracle = Oracle(RareClasses(), FeatureCache(None, 0), FolderStore(tmp_path))

    results = compare(oracle, "", {"default": config(), **chance}, 2, RunLimits(early=False))

    default, *others = (each.curve[-1].miou for each in results.strategies.values())
    assert default > max(others) + 0.05
