"""The tasks that meet an owner's "label this image" and "more like this"."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import ceil

import numpy as np
from numpy.typing import NDArray

from cereals_common.geometry.regions import Region
from cereals_common.learning.index import Index, Points, outside
from cereals_common.records import PlannedTask, PoolImage
from cereals_common.round import CampaignState, Plan, Selector
from cereals_common.selection import draws
from cereals_common.selection.diversity import covering_order
from cereals_common.selection.draws import Place
from cereals_common.steering import Wish
from cereals_common.strategies.base import offer_places, unscored
from cereals_common.tasks.questions import question, sheets

QUESTIONS, REGIONS = 25, 6
"""How much a wish buys, unless it is to draw a whole image."""
_TASK_SIDE = 1024
_GRID, _REACH = 3, 6
"""A whole image is compared as a grid of tiles, and a point by the pixels within this reach."""
_SEARCHED_IMAGES, _IMAGES_AT_ONCE, _EMBEDDED_PLACES = 2048, 64, 256
_CELLS_TO_COVER, _BEST_OF_AN_IMAGE = 1024, 3

Vectors = NDArray[np.float32]


def tasks_for(
    wish: Wish, state: CampaignState, plan: Plan, selector: Selector, indexed: bool
) -> list[PlannedTask]:
    """Tasks of the round's own type for a wish. `indexed` says whether the index may be read."""
    image = wish.image
    if wish.kind == "label":
        if not draws.by_id(state.pool, [image.id]):
            return []
        if not plan.questions:
            return [*_whole_image(image, state, plan)]
        points = _covering_points(image, state, selector.index())
    else:
        examples = selector.embed(_example_places(wish))
        if not (indexed and len(selector.index().image_ids)):
            return [*offer_places(plan, _alike_places(examples, image, state, plan, selector))]
        points = _alike_points(examples, image, state, selector.index())
        if not plan.questions:
            return [*offer_places(plan, islice(_regions_around(points, state, plan), REGIONS))]
    new = (point for point in points.tolist() if tuple(point) not in state.asked)
    return sheets([question(*point) for point in islice(new, QUESTIONS)], plan.regions_per_task)


def _whole_image(image: PoolImage, state: CampaignState, plan: Plan) -> Iterator[PlannedTask]:
    """A task for each block of an image, of all in it that is not bought yet."""
    grid = ceil(image.height / _TASK_SIDE), ceil(image.width / _TASK_SIDE)
    for row in draws.block_grid(image.size_hw, grid):
        for block in row:
            free = [block]
            for taken in state.bought.get(image.id, ()):
                free = [part for region in free for part in _around(taken, region)]
            if free:
                yield PlannedTask(image.id, tuple(unscored(plan, (image, each)) for each in free))


def _around(hole: Region, region: Region) -> list[Region]:
    """Up to four rectangles that cover a region except for a hole."""
    if not (cut := region.overlap(hole)):
        return [region]
    parts = (
        Region(region.top, region.left, cut.top, region.right),
        Region(cut.top, region.left, cut.bottom, cut.left),
        Region(cut.top, cut.right, cut.bottom, region.right),
        Region(cut.bottom, region.left, region.bottom, region.right),
    )
    return [part for part in parts if part.pixels]


def _covering_points(image: PoolImage, state: CampaignState, index: Index) -> Points:
    """Free points of an image, first those that cover its features; random if it is not indexed."""
    rng, cells = np.random.default_rng(state.seed), index.cells([image.id])
    if not len(cells):
        pixels = rng.integers(image.size_hw, size=(4 * QUESTIONS, 2))
        points = rng.permutation(np.unique(np.insert(pixels, 0, image.id, axis=1), axis=0))
        return points[outside(points, state.bought)]
    free = [tuple(point) not in state.asked for point in cells.points.tolist()]
    rows = rng.permutation(np.flatnonzero(free & outside(cells.points, state.bought)))
    if not len(cells := cells[rows[:_CELLS_TO_COVER]]):
        return cells.points
    return cells.points[[*islice(covering_order(cells.features()), QUESTIONS)]]


def _example_places(wish: Wish) -> list[Place]:
    """The parts of the wish's image that others should resemble."""
    image = wish.image
    if not wish.point:
        return [(image, b) for row in draws.block_grid(image.size_hw, (_GRID, _GRID)) for b in row]
    near = Region(-_REACH, -_REACH, _REACH + 1, _REACH + 1).shifted(*wish.point)
    return [(image, near.overlap(Region.whole(image.size_hw)) or near)]


def _alike_points(examples: Vectors, own: PoolImage, state: CampaignState, index: Index) -> Points:
    """The free cells of other images that are most like the examples, a few of each image."""
    ids = np.random.default_rng(state.seed).permutation(index.image_ids)[:_SEARCHED_IMAGES]
    ids = np.array([*draws.by_id(state.pool, ids[ids != own.id].tolist())], np.int64)
    likeness: list[NDArray[np.floating]] = [np.empty((0, len(examples)))]
    points, centre = [np.empty((0, 3), np.int64)], None
    for part in range(parts := ceil(len(ids) / _IMAGES_AT_ONCE)):
        cells = index.cells(ids[part::parts].tolist())
        features = cells.features()[:, : examples.shape[1]]
        centre = features.mean(0) if centre is None else centre
        cosines = _unit(features - centre) @ _unit(examples - centre).T
        free = outside(cells.points, state.bought)
        for image_id in ids[part::parts]:
            rows = np.flatnonzero(free & (cells.image_ids == image_id))
            rows = np.unique(rows[np.argsort(-cosines[rows], axis=0)[:_BEST_OF_AN_IMAGE]])
            points.append(cells[rows].points)
            likeness.append(cosines[rows])
    return np.concatenate(points)[_in_turn(np.concatenate(likeness))]


def _alike_places(
    examples: Vectors, own: PoolImage, state: CampaignState, plan: Plan, selector: Selector
) -> list[Place]:
    """Of some random free regions of other images, those that are most like the examples."""
    rng = np.random.default_rng([state.seed, own.id])
    others = (image for image in draws.shuffled(state.pool, rng) if image.id != own.id)
    drawn = draws.random_regions(others, plan.region_size, state.bought, rng, per_image=4)
    if not (places := [*islice(drawn, _EMBEDDED_PLACES)]):
        return []
    centre = (vectors := selector.embed(places)).mean(0)
    cosines = _unit(vectors - centre) @ _unit(examples - centre).T
    return [places[row] for row in _in_turn(cosines)[:REGIONS]]


def _regions_around(points: Points, state: CampaignState, plan: Plan) -> Iterator[Place]:
    """A region of the round's size on each point in turn, at most one of each image."""
    used = set[int]()
    for image_id, *point in points.tolist():
        if image_id not in used:
            image = draws.by_id(state.pool, [image_id])[image_id]
            size = np.minimum(plan.region_size, image.size_hw)
            corner = np.clip(point - size // 2, 0, image.size_hw - size)
            region = Region(*corner.tolist(), *(corner + size).tolist())
            if any(draws.unbought([region], state.bought.get(image_id, ()))):
                used.add(image_id)
                yield image, region


def _in_turn(likeness: NDArray[np.floating]) -> Sequence[int]:
    """Order the rows of (n, examples): each example's likest, then each one's second, and so on."""
    return [*dict.fromkeys(np.argsort(-likeness, axis=0, kind="stable").ravel().tolist())]


def _unit(vectors: Vectors) -> Vectors:
    unit: Vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return unit
