"""The best candidates of a large pool in MinIO, through gRPC, against opening every map.

The pool is generated, and repeats itself to fit a disk. `--distinct` maps of 2048×1024 images are
cut from one random field and written as a scorer writes them. Every further shard has a summary of
its own, with new ids and looks, that points at one of those map objects. Each fifth image has a
bought region. Repeats tie, so maps opened are also counted on the distinct ones alone.
"""

import argparse
import heapq
import json
import multiprocessing
import resource
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, replace
from decimal import Decimal
from itertools import takewhile
from pathlib import Path
from typing import get_args

import cv2
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))

from types import SimpleNamespace

from cereals.selector import server
from cereals.selector_client import SelectorClient
from cereals_common.geometry.regions import Region
from cereals_common.records import PoolImage
from cereals_common.round import CampaignState, LabelTotals, Plan
from cereals_common.selection.fusion import Extremes, Query, fuse
from cereals_common.selection.maps import Maps, load_maps
from cereals_common.selection.shards import read_summary, write_shard, write_summary
from cereals_common.selection.windows import sum_windows, suppress
from cereals_common.settings import Settings
from cereals_common.settings.deployment import SelectorSettings
from cereals_common.settings.money import Budget
from cereals_common.settings.scoring import Scoring
from cereals_common.settings.selection import Fusion
from cereals_common.storage.s3 import S3Store
from cereals_common.storage.store import Store
from cereals_common.strategies import STRATEGIES
from tests.support.servers import Minio

SIZE_HW, CELL, REGION, SHARD, TOKEN = (1024, 2048), 8, 128, 2000, "benchmark"
QUERY = Query(fusion="value-per-click", region_size=REGION, count=6400)


@dataclass(frozen=True)
class Pool:
    store: Store
    shards: list
    bought: dict
    distinct_shards: int

    def __len__(self):
        return len(self.shards) * SHARD

    def __getitem__(self, index):
        return PoolImage(index, "", "", *SIZE_HW)

    def first(self, shards):
        bought = {id_: regions for id_, regions in self.bought.items() if id_ < shards * SHARD}
        return replace(self, shards=self.shards[:shards], bought=bought)


def generated_maps(count, rng):
    """Doubt and clicks both gather along winding boundaries, and differ from image to image."""

    def smooth(cells):
        coarse = rng.standard_normal((4096 // cells, 4096 // cells), np.float32)
        return cv2.resize(coarse, (4096, 4096), interpolation=cv2.INTER_CUBIC)

    boundaries = np.exp(-8 * (smooth(32) + 0.3 * smooth(8)) ** 2)
    information = (0.02 + boundaries) * np.exp(0.5 * smooth(16))
    clicks = 0.2 * (0.02 + boundaries) * np.exp(0.5 * smooth(16))
    for _ in range(count):
        top, left = rng.integers(4096 - 256, size=2)
        crop = np.s_[top : top + SIZE_HW[0] // CELL, left : left + SIZE_HW[1] // CELL]
        doubt, detail = rng.lognormal(0, 0.25, 2).tolist()
        yield Maps(doubt * information[crop], detail * clicks[crop], CELL)


def make_pool(store, images, distinct):
    rng = np.random.default_rng(0)
    maps, originals, shards = generated_maps(distinct, rng), [], []
    for _ in range(distinct // SHARD):
        scored = ((PoolImage(n, "", "", *SIZE_HW), next(maps)) for n in range(SHARD))
        shard = write_shard(store, "maps/", scored, REGION)
        originals.append((shard, read_summary(store, shard)))
    for number in range(images // SHARD):
        shard, rows = originals[number % len(originals)]
        rows["image_id"] = number * SHARD + np.arange(SHARD)
        rows["look"] = rng.integers(-(2**63), 2**63, SHARD)
        shards.append(replace(shard, summary_key=write_summary(store, "maps/", rows, REGION)))
    corners = rng.integers(np.subtract(SIZE_HW, REGION), size=(images // 5, 2)).tolist()
    square = Region(0, 0, REGION, REGION)
    bought = {5 * n: [square.shifted(*corner)] for n, corner in enumerate(corners)}
    return Pool(store, shards, bought, len(originals))


def nms(image_id, maps, taken, floor):
    """All of an image's picks that score `floor` or more."""
    windows = sum_windows(maps, REGION)
    scores = fuse(windows.information, windows.clicks, QUERY, Extremes())
    return takewhile(lambda pick: pick.score >= floor, suppress(image_id, windows, scores, taken))


def best(candidates):
    return heapq.nsmallest(QUERY.count, candidates, key=lambda c: (-c.score, c.image_id, c.region))


def in_bulk(store, shard):
    data = memoryview(store.get(shard.maps_key))
    for id_, start, length in read_summary(store, shard)[["image_id", "start", "length"]].tolist():
        yield id_, load_maps(data[start : start + length])


def open_every_map(pool):
    """Whole objects on two threads; an image's NMS stops at the worst candidate kept so far."""
    kept, scores, lock = [], [0] * QUERY.count, threading.Lock()

    def scan(shard):
        for id_, maps in in_bulk(pool.store, shard):
            for pick in nms(id_, maps, pool.bought.get(id_, ()), scores[0]):
                with lock:
                    heapq.heappushpop(scores, pick.score)
                kept.append(pick)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(scan, pool.shards))
    return best(kept)


def full_reference(pool, floor):
    """The whole pool's candidates down to `floor`, from every distinct map and no bound."""
    found, originals = [], pool.shards[: pool.distinct_shards]
    for shard in originals:
        for first_id, maps in in_bulk(pool.store, shard):
            if any(nms(0, maps, (), floor)):
                for id_ in range(first_id, len(pool), len(originals) * SHARD):
                    found += nms(id_, maps, pool.bought.get(id_, ()), floor)
    return best(found)


def serve(settings, pipe):
    """The selector, in a process of its own so that its memory can be told apart."""
    running = server.start(SelectorSettings(port=0), S3Store(settings.url, settings), TOKEN)
    pipe.send(running.address)
    pipe.recv()
    running.stop()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    pipe.send(peak / (2**20 if sys.platform == "darwin" else 2**10))


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def opened_per_picked(found):
    return found.opened / len({candidate.image_id for candidate in found.candidates})


def default_selection(client, pool):
    """A round's tasks, with random vectors in place of the scorer's embeddings."""
    regions = QUERY.count // 4
    plan = Plan(
        scoring=Scoring(region_size=REGION),
        region_size=REGION,
        allowance=Budget(Decimal(regions * REGION**2), "pixels"),
        regions=regions,
        regions_per_task=1,
        vertex_density=0,
        fusion="value-per-click",
    )
    selector = SimpleNamespace(
        find=lambda query: client.find_candidates(pool.shards, query, pool.bought).candidates,
        embed=lambda at: np.random.default_rng(0).standard_normal((len(at), 384), np.float32),
    )
    state = CampaignState(Settings(), 2, pool, pool.bought, LabelTotals())
    return STRATEGIES["value-per-click"].select(state, plan, selector)


def measure(client, pool):
    def find(part, query=QUERY):
        return client.find_candidates(part.shards, query, part.bought)

    found, seconds = timed(find, pool)
    tasks, selection_seconds = timed(default_selection, client, pool)
    tenth, unrepeated = pool.first(len(pool.shards) // 10), pool.first(pool.distinct_shards)
    found_in_tenth, tenth_seconds = timed(find, tenth)
    expected, bulk_seconds = timed(open_every_map, tenth)
    sizes = {each.key: each.size for each in pool.store.list("maps/")}
    same_share = replace(QUERY, count=QUERY.count * len(unrepeated) // len(pool))
    return {
        "images": len(pool),
        "candidates": len(found.candidates),
        "exact": found_in_tenth.candidates == expected
        and found.candidates == full_reference(pool, found.candidates[-1].score),
        "seconds": seconds,
        "seconds_for_a_tenth": tenth_seconds,
        "g2_seconds": timed(find, pool, replace(QUERY, fusion="g2"))[1],
        "default_selection_seconds": selection_seconds,
        "default_selection_tasks": len(tasks),
        "speedup": bulk_seconds * len(pool) / len(tenth) / seconds,
        "every_map_seconds_for_a_tenth": bulk_seconds,
        "opened_per_picked": opened_per_picked(found),
        "unrepeated_opened_per_picked": max(
            opened_per_picked(find(unrepeated, replace(same_share, fusion=fusion)))
            for fusion in get_args(Fusion)
        ),
        "kb_per_image": sum(sizes[key] for key in astuple(pool.shards[0])) / SHARD / 1000,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--distinct", type=int, default=10_000)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not SHARD <= options.distinct <= options.images >= 10 * SHARD:
        parser.error(f"--images must be {10 * SHARD} or more, and --distinct from {SHARD} to that")
    processes = multiprocessing.get_context("spawn")
    with Minio() as minio:
        settings = minio.new_bucket()
        pipe, other_end = processes.Pipe()
        processes.Process(target=serve, args=(settings, other_end), daemon=True).start()
        pool = make_pool(S3Store(settings.url, settings), options.images, options.distinct)
        results = measure(SelectorClient(pipe.recv(), TOKEN), pool)
        pipe.send("stop")
        results["peak_mb"] = pipe.recv()
    if options.json:
        print(json.dumps(results))
    else:
        for name, value in results.items():
            print(f"{name:32}{round(value, 2) if isinstance(value, float) else value}")


if __name__ == "__main__":
    main()
