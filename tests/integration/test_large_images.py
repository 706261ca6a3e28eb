"""What a pool of a few huge images is asked for. Planning reads no pixel, so they are only rows."""

from itertools import combinations

import pytest
from sqlalchemy import select, update

from cereals.coordinator.validation import choose_validation, validation_regions
from cereals_common.ledger import checks, files, holdout, tasks
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from cereals_common.records import PoolImage
from tests.support.commands import write_settings


def validation_of(folder, side, **settings):
    write_settings(folder, classes=["a", "b"], **settings)
    project = Project.create(folder)
    images = [PoolImage(0, f"{n:064x}", f"/aerial/{n}.jpg", side, side) for n in range(8)]
    with project.ledger.begin() as tx:
        source = files.add_source(tx, "/aerial", 1)
        files.register(tx, source, [files.File(image.uri[8:], "", image) for image in images])
    choose_validation(project)
    return project, validation_regions(project, {}, 1 / 2000)


@pytest.mark.parametrize(
    ("side", "total", "count", "tile"),
    [
        (12_000, None, 26, 500),  # 5% of 549 frames, shared by two images
        (12_000, "10000 clicks", 6, 500),
        (1000, None, 2, 500),
    ],
)
def test_validation_is_many_small_tasks_within_a_tenth_of_the_budget(
    tmp_path, side, total, count, tile
):
    _, planned = validation_of(tmp_path, side, budget={"total": total})

    assert [task.candidates[0].region.size_hw for task in planned] == [(tile, tile)] * count
    assert max(task.clicks for task in planned) < 200
    for one, other in combinations((task.candidates[0] for task in planned), 2):
        assert one.image_id != other.image_id or not one.region.overlap(other.region)


def test_a_validation_image_is_spoilt_only_when_most_of_its_tiles_are(tmp_path):
    project, planned = validation_of(tmp_path, 12_000)
    with project.ledger.begin() as tx:
        tasks.publish(tx, planned, project.settings, 1, "validation")
        first = holdout.validation_ids(tx)[0]
        own = tx.scalars(select(work.tasks.c.id).filter_by(image_id=first)).all()
        for skipped, spoilt in (6, set()), (7, {first}):
            chosen = work.tasks.c.id.in_(own[:skipped])
            tx.execute(update(work.tasks).where(chosen).values(state="skipped"))
            assert checks.unlabellable_validation(tx) == spoilt
