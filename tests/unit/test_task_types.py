"""What task types do without a database."""

from itertools import combinations

import numpy as np

from cereals_common.geometry.regions import Region
from cereals_common.geometry.shapes import Polygon
from cereals_common.records import NO_LABEL, Candidate, PlannedTask, PoolImage
from cereals_common.tasks.effort import Effort
from cereals_common.tasks.overlaps import without_overlaps
from cereals_common.tasks.questions import sheets
from cereals_common.tasks.types import TYPES

IMAGES = {1: PoolImage(1, "", "", 100, 100)}


def at(top, left, side=1, image=1):
    return Candidate(image, Region(top, left, top + side, left + side), 0, 0, 1)


def truth(image, region):
    """Class 0 on the upper half, with a square of class 1; the lower half has no label."""
    boxes = [(0, (-1, -1, 101, 50)), (1, (10, 10, 20, 20))]
    return [
        Polygon(class_id, (np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], float),))
        for class_id, (x0, y0, x1, y1) in boxes
    ]


def simulated(name, candidates):
    return TYPES[name].to_labels(
        candidates, IMAGES, TYPES[name].simulate(candidates, IMAGES, truth)
    )


def test_simulated_regions_give_the_true_labels_and_their_effort():
    labels = simulated("regions", [at(5, 5, 20), at(5, 50, 20)])
    assert [int(patch.labels.sum()) for patch in labels.patches] == [100, 0]
    assert labels.effort == Effort(tasks=1, shapes=3, clicks=4 + 4 + 4)


def test_simulated_questions_give_the_class_at_each_pixel():
    labels = simulated("questions", [at(10, 19), at(10, 20), at(70, 0)])
    assert [answer.class_id for answer in labels.answers] == [1, 0, NO_LABEL]
    assert labels.effort == Effort(answers=3)


def test_sheets_are_even_and_in_rank_order_with_an_image_s_questions_together():
    ranked = [at(0, x, image=1 + x % 2) for x in range(11)]
    found = [[each.region.left for each in sheet.candidates] for sheet in sheets(ranked, 5)]
    assert found == [[0, 2, 1], [4, 6, 3, 5], [8, 10, 7, 9]]
    assert sheets([], 5) == []


def test_overlapping_tasks_are_dropped_as_by_comparing_every_pair():
    random = np.random.default_rng(0)
    bought = [Region(0, 0, 150, 150), Region(200, 0, 201, 400)]
    planned = [
        PlannedTask(
            1, tuple(at(*random.integers(400, size=2), random.integers(1, 40)) for _ in "ab")
        )
        for _ in range(300)
    ]
    taken, expected = [*bought], []
    for index, plan in enumerate(planned):
        trial = taken + [each.region for each in plan.candidates]
        if not any(a.overlap(b) for a, b in combinations(trial, 2)):
            taken = trial
            expected.append(index)
    assert [index for index, _ in without_overlaps(planned, {1: bought})] == expected
    assert 20 < len(expected) < 280


def test_the_work_of_finding_overlaps_on_one_image_grows_with_the_tasks_alone(monkeypatch):
    calls, overlap = [], Region.overlap
    monkeypatch.setattr(Region, "overlap", lambda a, b: calls.append(1) or overlap(a, b))
    planned = [PlannedTask(1, (at(16 * y, 16 * x, 16),)) for y, x in np.ndindex(50, 50)]
    assert len([*without_overlaps(planned, {})]) == 2500
    assert len(calls) < 10 * 2500
