import numpy as np
import pytest

from cereals_common.data.dataset import open_dataset
from cereals_common.errors import BadInputError, NotFoundError
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.raster import covered, rasterise
from cereals_common.geometry.regions import Region
from cereals_common.records import PoolImage
from cereals_common.settings import Settings
from tests.support.drawing import cvat_document, save

MASK = np.tile(np.array([0, 0, 1, 1, 1, 1, 255, 255], np.uint8), (8, 1))


def shade(value):
    return np.full((8, 8, 3), value, np.uint8)


def test_splits_are_numbered_in_order_with_each_image_once(tmp_path):
    save(tmp_path / "classes.txt", "a\nb")
    for name, value in {"val/a": 0, "train/b": 1, "train/a": 2, "val/copy": 1, "test/a": 3}.items():
        save(tmp_path / f"{name.replace('/', '/images/')}.png", shade(value))
        save(tmp_path / f"{name.replace('/', '/masks/')}.png", MASK)
    dataset = open_dataset(tmp_path, Settings())
    assert [(image.id, dataset.load(image)[0, 0, 0]) for image in dataset.train] == [(1, 2), (2, 1)]
    assert [(image.id, image.uri) for image in dataset.val] == [(3, f"{tmp_path}/val/images/a.png")]

    region = Region(2, 1, 5, 7)
    answer = dataset.answer(dataset.val[0], region)
    assert covered(answer, region).all() and dataset.simulated_clicks
    assert (rasterise(answer, region) == MASK[region.slices]).all()
    with pytest.raises(NotFoundError, match=r"stranger\.png"):
        dataset.answer(PoolImage(1, "0", "stranger.png", 8, 8), region)


def test_object_format_brings_its_classes_and_a_background(tmp_path):
    frames = ['<polygon label="Cat" points="1,1;4,1;4,4;1,4"/>'] * 5 + [""]
    meta = "<meta><task><labels><label><name>Cat</name></label></labels></task></meta><version>"
    save(tmp_path / "annotations.xml", cvat_document(*frames).replace("<version>", meta))
    for number in range(6):
        save(tmp_path / f"images/{number}.png", shade(number))
    dataset, whole = open_dataset(tmp_path, Settings()), Region(0, 0, 8, 8)
    assert (dataset.classes, len(dataset.train), len(dataset.val)) == (["background", "Cat"], 4, 1)
    patch = make_patch(dataset.val[0], whole, dataset.answer(dataset.val[0], whole))
    assert (np.bincount(patch.labels.ravel()).tolist(), patch.clicks) == ([55, 9], 4)
    assert not dataset.simulated_clicks


def test_incomplete_dataset_is_refused(tmp_path):
    save(tmp_path / "masks/a.png", MASK)
    with pytest.raises(BadInputError, match=r"needs a classes\.txt"):
        open_dataset(tmp_path, Settings())
    save(tmp_path / "classes.txt", "a\nb")
    with pytest.raises(BadInputError, match="0 training and 0 validation"):
        open_dataset(tmp_path, Settings())


def test_masks_that_would_be_misread_are_refused(tmp_path):
    save(tmp_path / "classes.txt", "a\nb\nc")
    for number in range(5):
        save(tmp_path / f"images/{number}.png", shade(number))
        save(tmp_path / f"masks/{number}.png", (MASK == 1).astype(np.uint8) * 255)
    with pytest.raises(BadInputError, match="only 0 and 255"):
        open_dataset(tmp_path, Settings())


@pytest.mark.parametrize(("kind", "clicks"), [("scenes", 150), ("objects", 50)])
def test_generated_scenes_are_seeded_and_fully_labelled(tmp_path, kind, clicks):
    generate_scenes(tmp_path / "one", 12, 0, kind)
    generate_scenes(tmp_path / "again", 1, 0, kind)
    dataset, again = (open_dataset(tmp_path / name, Settings()) for name in ("one", "again"))
    assert (len(dataset.train), len(dataset.val)) == (12, 3)
    assert again.train[0].sha256 == dataset.train[0].sha256
    whole = Region.whole(dataset.train[0].size_hw)
    patches = [make_patch(image, whole, dataset.answer(image, whole)) for image in dataset.train]
    assert np.unique([patch.labels for patch in patches]).tolist() == [*range(len(dataset.classes))]
    assert np.mean([patch.clicks for patch in patches]) == pytest.approx(clicks, rel=0.25)
