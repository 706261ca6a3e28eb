"""Buying a small, fixed, random validation set, where none was imported."""

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.ledger import holdout, labels, pool, tasks
from cereals_common.project import Project
from cereals_common.records import Bought, Candidate, PlannedTask, PoolImage
from cereals_common.selection import sizing

_POOL_SHARE, _FEWEST, _MOST = 0.05, 2, 100
_SMALLEST_POOL = 8
_BUDGET_SHARE = 0.1
_SHORTEST_SIDE = 64


def choose_validation(project: Project) -> None:
    """Hold out images to buy a region of, unless there are validation images already."""
    settings = project.settings
    with project.ledger.read() as tx:
        # Labelled images are in the store, so they serve even once their files are gone.
        exists = holdout.validation_ids(tx) or labels.current(tx, validation=True)
        if exists or settings.validation.images == 0:
            return
        ids, touched = pool.selectable_ids(tx), [*tasks.bought(tx)]
        if len(ids) < _SMALLEST_POOL:
            return
        count = settings.validation.images
        if count is None:
            count = min(max(round(_POOL_SHARE * len(ids)), _FEWEST), _MOST)
            if total := settings.budget.total:
                image = pool.get(tx, int(ids[0]))
                guess = sizing.vertex_density(0, 0, image.height * image.width)
                task = _task(image, settings.seed, guess)
                each = settings.price.cost(total.unit, task.clicks, task.pixels)
                count = min(count, int(_BUDGET_SHARE * float(total.amount / each)))
        among = np.setdiff1d(ids, touched).tolist()
        chosen = holdout.choose(tx, among, count, settings.validation, settings.seed, touched)
    with project.ledger.begin() as tx:
        holdout.hold_out(tx, chosen, settings.validation)


def validation_tasks(project: Project, bought: Bought, vertex_density: float) -> list[PlannedTask]:
    """A task for each validation image that has neither labels nor a task yet."""
    with project.ledger.read() as tx:
        images = pool.by_id(tx, set(holdout.validation_ids(tx)) - set(bought))
    return [_task(image, project.settings.seed, vertex_density) for image in images.values()]


def _task(image: PoolImage, seed: int, vertex_density: float) -> PlannedTask:
    """A quarter of the image, in a random corner: quarters of many images say more than a few."""
    rng = np.random.default_rng([seed, image.id])
    height, width = (side // 2 if side >= 2 * _SHORTEST_SIDE else side for side in image.size_hw)
    top, left = (
        int(rng.integers(2)) * room for room in (image.height - height, image.width - width)
    )
    region = Region(top, left, top + height, left + width)
    whole = region.size_hw == image.size_hw
    clicks = sizing.expected_clicks(vertex_density * region.pixels, whole=whole)
    return PlannedTask(image.id, (Candidate(image.id, region, 0, 0, clicks),))
