"""Pools of random maps, and a selector that shares no arithmetic with the real one."""

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.records import Candidate, PoolImage
from cereals_common.selection.maps import CLICK_LEVELS, Maps, quantise


def scored(image_id, information, clicks=None, cell=4, size_hw=None, perceptual_hash=0):
    information = np.asarray(information, np.float32)
    clicks = np.ones_like(information) if clicks is None else np.asarray(clicks, np.float32)
    size_hw = size_hw or [side * cell for side in information.shape]
    return PoolImage(image_id, "", "", *size_hw, perceptual_hash), Maps(information, clicks, cell)


def random_scored(rng, image_id, size_hw, cell=4):
    shape = [-(-side // cell) for side in size_hw]
    return scored(image_id, rng.random(shape) ** 3, rng.exponential(1, shape) ** 2, cell, size_hw)


def every_window(image, maps, region_size):
    """Regions with their information and clicks, summed pixel by pixel from the stored codes."""
    stored, cell = quantise(maps, image.size_hw), maps.cell
    pixel_cells = np.ix_(np.arange(image.height) // cell, np.arange(image.width) // cell)
    information = stored.information.astype(int)[pixel_cells]
    clicks = CLICK_LEVELS[stored.clicks].astype(int)[pixel_cells]
    height, width = min(region_size, image.height), min(region_size, image.width)
    corners = 0 if (height, width) == image.size_hw else 4
    for top in {*range(0, image.height - height, cell), image.height - height}:
        for left in {*range(0, image.width - width, cell), image.width - width}:
            region = Region(top, left, top + height, left + width)
            gain = np.float32(information[region.slices].sum() * stored.information_unit)
            cost = np.float32(clicks[region.slices].sum() * stored.click_unit) + corners
            yield image.id, region, float(gain), float(cost)


def brute_force(pool, query, bought):
    windows = [w for image, maps in pool for w in every_window(image, maps, query.region_size)]
    _, _, gains, costs = zip(*windows, strict=True)
    least_gain, gain_range = min(gains), max(gains) - min(gains)
    least_cost, cost_range = min(costs), max(costs) - min(costs)

    def score(gain, cost):
        i = (gain - least_gain) / gain_range if gain_range else 0
        c = (cost - least_cost) / cost_range if cost_range else 0
        return {
            "g1": i / (1 + c),
            "g2": (1 - c) * i,
            "g3": query.alpha * i + (1 - query.alpha) * (1 - c),
            "value-per-click": gain / max(cost, 1),
            "information": gain,
        }[query.fusion]

    everything = [Candidate(*window[:2], score(*window[2:]), *window[2:]) for window in windows]
    taken = {image.id: list(bought.get(image.id, ())) for image, _ in pool}
    picks = []
    for each in sorted(everything, key=lambda c: (-c.score, c.image_id, c.region)):
        wanted = not query.images or each.image_id in query.images
        if wanted and not any(each.region.overlap(other) for other in taken[each.image_id]):
            taken[each.image_id].append(each.region)
            picks.append(each)
    return picks[: query.count]
