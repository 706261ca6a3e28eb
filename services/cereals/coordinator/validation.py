"""Buying a small random validation set of regions or points, where none was imported."""

from collections.abc import Callable, Collection, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection

from cereals_common.geometry.regions import Region
from cereals_common.learning.index import Index, Points, points_of
from cereals_common.ledger import charges, checks, holdout, labels, models, pool, steering, tasks
from cereals_common.lineage import certain_answer, due_again
from cereals_common.project import Project
from cereals_common.quality.points import disputed, questions_due, stratified_sample
from cereals_common.quality.validation_tiles import tile_tasks
from cereals_common.records import Bought, Candidate, PlannedTask, PoolImage
from cereals_common.round import Selector, round_seed
from cereals_common.selection import sizing
from cereals_common.settings import Settings
from cereals_common.tasks.questions import sheets
from cereals_common.tasks.types import TYPES

Predict = Callable[[Points], NDArray[np.float32]]

_MOST_REPLACED = 2
"""Spoilt images are replaced until they are this many times the set, lest they empty the pool."""
_MOST_CELLS = 20_000
_SMALLEST_POOL = 8
_BUDGET_SHARE = 0.1


def choose_validation(project: Project, by_questions: bool = False) -> None:
    """Hold out random images to validate on, if there are none, or in place of spoilt ones."""
    settings = project.settings
    with project.ledger.read() as tx:
        held = {*holdout.validation_ids(tx)}
        # Labelled images are in the store, so they serve even once their files are gone.
        exists = held or labels.current(tx, validation=True)
        spoilt = len(held & checks.unlabellable_validation(tx))
        if (exists and not spoilt) or settings.validation.images == 0:
            return
        ids = pool.selectable_ids(tx)
        if len(ids) < _SMALLEST_POOL:
            return
        count = _image_count(tx, settings, ids, by_questions) - (len(held) - spoilt)
        if count <= 0 or spoilt > _MOST_REPLACED * (len(held) - spoilt + count):
            return
        chosen = untouched_images(tx, settings, count)
    with project.ledger.begin() as tx:
        holdout.hold_out(tx, chosen, settings.validation)


def untouched_images(tx: Connection, settings: Settings, count: int) -> list[int]:
    """Up to `count` random pool images that could be held out, having no label and no task."""
    touched = [*tasks.bought(tx), *{point[0] for point in tasks.asked(tx)}]
    among = np.setdiff1d(steering.selectable_ids(tx), touched).tolist()
    seed = settings.seed + len(holdout.validation_ids(tx))
    return holdout.choose(tx, among, count, settings.validation, seed, touched)


def _image_count(
    tx: Connection, settings: Settings, ids: NDArray[np.int64], by_questions: bool
) -> int:
    """How many validation images to have; fewer where drawing them would eat the budget."""
    count = settings.validation.image_count(len(ids), by_questions)
    return count if by_questions else _affordable(tx, settings, count, pool.get(tx, int(ids[0])))


def _affordable(tx: Connection, settings: Settings, count: int, image: PoolImage) -> int:
    """At most `count`: the tasks, on images like this one, that a tenth of the budget pays for."""
    total = charges.total_in_force(tx, settings)
    if settings.validation.images is not None or not total:
        return count
    density = sizing.vertex_density(0, 0, image.height * image.width)
    [task] = tile_tasks(image, settings.seed, density)
    each = settings.price.cost(total.unit, task.clicks, task.pixels)
    return min(count, int(_BUDGET_SHARE * float(total.amount / each)))


def validation_questions(
    project: Project, round_number: int, planned: Sequence[PlannedTask], selector: Selector
) -> list[PlannedTask]:
    """Sheets of points on the validation images, up to a fifth of all questions.

    There are none before the first model, nor where whole regions are labelled to validate on.
    """
    settings = project.settings
    with project.ledger.read() as tx:
        held, asked = {*holdout.validation_ids(tx)}, tasks.asked(tx)
        if not models.current(tx) or validates_on_regions(tx):
            return []
    own = sum(times for point, times in asked.items() if point[0] in held)
    coming = int(sum(TYPES[task.type].expected_effort(task.candidates).answers for task in planned))
    due = questions_due(asked.total() - own + coming, own)
    if 0 <= due < settings.tasks.sheet_size:
        return []
    # Past the fifth, as after `cereals validate`, only disputed answers are asked again.
    count, seed = due if due > 0 else questions_due(coming, 0), round_seed(settings, round_number)
    return point_sheets(project, selector.index(), selector.predict, count, seed, new=due > 0)


def validates_on_regions(tx: Connection) -> bool:
    """Whether any validation label is drawn, in which case models are not measured on points."""
    drawn = labels.patches(tx, labels.current(tx, validation=True), outdated=True)
    return any(patch.has_labels for patch in drawn)


def point_sheets(
    project: Project, index: Index, predict: Predict, count: int, seed: int, new: bool = True
) -> list[PlannedTask]:
    """Up to `count` validation questions: outdated and disputed ones again, then `new` ones."""
    with project.ledger.read() as tx:
        images, asked = pool.by_id(tx, _askable_ids(tx)), tasks.asked(tx)
        given = labels.answers(tx, labels.current(tx, validation=True), outdated=True)
        answers = [each for each in given if each.image.id in images]
    rng = np.random.default_rng(seed)
    chosen: list[tuple[list[int], float]] = []
    if answers:
        odds = predict(points_of(answers))
        indexed = ~np.isnan(odds[:, 0])
        certain = [*map(certain_answer, compress(answers, indexed))]
        old = due_again(answers, asked)
        again = [old[at] for at in rng.permutation(len(old))]  # any part of them is a fair sample
        again += disputed(certain, odds[indexed].argmax(1).tolist(), asked)
        chosen = [([each.image.id, each.y, each.x], each.weight) for each in again[:count]]
    if new and len(chosen) < count:
        cells = index.cells(images)
        ids, rows, sizes = np.unique(cells.image_ids, return_inverse=True, return_counts=True)
        areas = (np.array([images[i].height * images[i].width for i in ids.tolist()]) / sizes)[rows]
        free = np.flatnonzero([tuple(point) not in asked for point in cells.points.tolist()])
        if len(free := rng.permutation(free)[: max(_MOST_CELLS, 4 * count)]):
            points = cells.points[free]
            strata = predict(points).argmax(1), cells.edge[free], areas[free]
            drawn, weights = stratified_sample(*strata, count - len(chosen), rng)
            chosen += zip(points[drawn].tolist(), weights.tolist(), strict=True)
    questions = [
        Candidate(image_id, Region(y, x, y + 1, x + 1), 0, 0, 1, weight)
        for (image_id, y, x), weight in chosen
    ]
    # Shuffled, so that nobody can tell a sheet of disputed answers.
    shuffled = [questions[at] for at in rng.permutation(len(questions))]
    return sheets(shuffled, project.settings.tasks.sheet_size)


def validation_regions(
    project: Project, bought: Bought, vertex_density: float
) -> list[PlannedTask]:
    """The tasks of each validation image that has neither labels nor a task yet."""
    with project.ledger.read() as tx:
        new = _askable_ids(tx) - set(bought)
        return region_tasks(tx, project.settings, new, vertex_density)


def region_tasks(
    tx: Connection, settings: Settings, image_ids: Collection[int], vertex_density: float
) -> list[PlannedTask]:
    """Tasks to validate on these images. Large ones share as many as their frames would have."""
    if not (images := [*pool.by_id(tx, image_ids).values()]):
        return []
    frames = round(pool.count(tx) * sizing.frame_count(images) / len(images))
    count = _affordable(tx, settings, settings.validation.image_count(frames, False), images[0])
    each = count // max(1, len(holdout.validation_ids(tx)))
    return [task for i in images for task in tile_tasks(i, settings.seed, vertex_density, each)]


def _askable_ids(tx: Connection) -> set[int]:
    """The validation images that are in no folder which is left out."""
    return {*holdout.validation_ids(tx)} - {*steering.left_out_ids(tx).tolist()}
