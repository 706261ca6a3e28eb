"""The robot gives, through the gateway, exactly what simulation computes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cereals.vendor import robot
from cereals_common.data.dataset import open_dataset
from cereals_common.data.ingest import ingest
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.ledger import pool
from cereals_common.project import Project
from cereals_common.settings import Settings
from tests.support.labeling import Office, noise, planned, sheet
from tests.support.servers import wait_for


def as_masks(dataset, folder):
    """The same images with masks, some of whose pixels have no label."""
    for split in ("train", "val"):
        for kind in ("images", "masks"):
            (folder / split / kind).mkdir(parents=True)
        for image in getattr(dataset, split):
            whole = Region.whole(image.size_hw)
            labels = make_patch(image, whole, dataset.answer(image, whole)).labels.copy()
            labels[50:70] = 255
            Image.fromarray(labels).save(folder / split / f"masks/{image.id}.png")
            Image.open(image.uri).save(folder / split / f"images/{image.id}.png")
    (folder / "classes.txt").write_text("\n".join(dataset.classes))
    return open_dataset(folder, Settings())


@pytest.mark.parametrize("labels", ["polygons", "masks"])
def test_the_robots_patches_and_answers_are_those_of_simulation(tmp_path, labels):
    generate_scenes(tmp_path / "polygons", 3)
    dataset = open_dataset(tmp_path / "polygons", Settings())
    if labels == "masks":
        dataset = as_masks(dataset, tmp_path / "masks")
    office = Office(Project.create(tmp_path / "project", [(n, None) for n in dataset.classes]))
    ingest(office.project, str(tmp_path / labels / "train/images"))
    stranger = office.add_image("stranger.png", noise(8, 8))
    grid = [Region(y, x, y + 48, x + 64) for y in range(0, 192, 48) for x in range(0, 256, 64)]
    wanted = [
        *(planned(region, image=1) for region in grid),
        planned(*grid[3:12], image=2),
        planned(Region(0, 0, 192, 256), image=3),
    ]

    points = [(1 + n % 3, 16 * n + 4, 23 * n) for n in range(11)]

    stop = threading.Event()
    with office.stack, ThreadPoolExecutor(1) as threads:
        client = office.open().vendor()
        office.publish([*wanted, planned(Region(0, 0, 8, 8), image=stranger.id)])
        office.publish([sheet(*points[:6]), sheet((stranger.id, 1, 1), *points[6:])])
        client.lease(2)  # as if an earlier robot had been interrupted
        working = threads.submit(robot.work, office.address, client.token, dataset, stop)
        try:
            wait_for(lambda: working.done() or office.counts() == {"done": 20, "skipped": 2})
        finally:
            stop.set()
        working.result()

    asked = [(task.image_id, c.region) for task in wanted for c in task.candidates]
    for patch, (image_id, region) in zip(office.patches(), asked, strict=True):
        image = office.ask(pool.get, image_id)
        expected = make_patch(image, region, dataset.answer(image, region))
        assert (patch.image, patch.region, patch.clicks) == (image, region, expected.clicks)
        assert np.array_equal(patch.labels, expected.labels)
        assert np.array_equal(patch.vertices_xy, expected.vertices_xy)
    assert sorted((a.image.id, a.y, a.x) for a in office.answers()) == sorted(points)
    for answer in office.answers():
        whole = Region.whole(answer.image.size_hw)
        truth = rasterise(dataset.answer(answer.image, whole), whole)
        assert answer.class_id == truth[answer.y, answer.x]
    office.ledger.close()
