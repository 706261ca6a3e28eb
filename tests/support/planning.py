"""Rounds on made-up maps: the real planner and selector, with no model."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from cereals_common.records import PoolImage
from cereals_common.round import Campaign, LabelTotals, next_tasks, plan_round
from cereals_common.selection.maps import Maps
from cereals_common.selection.search import find_candidates
from cereals_common.selection.shards import write_shard
from cereals_common.settings import Settings
from cereals_common.storage.store import FolderStore

CELL = 8


def image(image_id, size_hw=(96, 128), perceptual_hash=0):
    return PoolImage(image_id, f"{image_id:016x}" * 4, f"{image_id}.png", *size_hw, perceptual_hash)


def random_maps(of):
    grid_hw = (-(-of.height // CELL), -(-of.width // CELL))
    information, clicks = np.random.default_rng(of.id).random((2, *grid_hw), np.float32)
    return Maps(information, 2 * clicks, CELL)


def random_embeddings(places):
    seeds = ([of.id, region.top, region.left] for of, region in places)
    return np.array([np.random.default_rng(seed).normal(size=16) for seed in seeds], np.float32)


@dataclass
class Rounds:
    settings: Settings
    pool: list
    store: FolderStore
    maps: object = random_maps
    embed: object = random_embeddings
    density: float = 0.02
    number: int = 0
    labelled: LabelTotals = field(default_factory=LabelTotals)
    bought: dict = field(default_factory=lambda: defaultdict(list))

    def play(self, left=None, returned=True, predicted_and_real=()):
        self.number += 1
        allowance = self.settings.budget.round
        campaign = Campaign(
            self.number, self.pool, self.bought, self.labelled, allowance, left, predicted_and_real
        )
        self.plan = plan_round(self.settings, campaign)
        if self.plan.scoring:
            scored = ((each, self.maps(each)) for each in self.pool)
            shard = write_shard(self.store, "", scored, self.plan.scoring.region_size)

        def find(query):
            return find_candidates(self.store, [shard], query, self.bought).candidates

        tasks = next_tasks(self.settings, campaign, self.plan, find, self.embed)
        for task in tasks:
            self.bought[task.image_id] += [candidate.region for candidate in task.candidates]
        if returned and tasks:
            pixels = self.labelled.pixels + sum(task.pixels for task in tasks)
            clicks = self.labelled.clicks + round(sum(task.clicks for task in tasks))
            self.labelled = LabelTotals(clicks, round(self.density * pixels), pixels, True)
        return tasks
