import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from cereals_common.data import pictures as pictures_module
from cereals_common.data.images import decode, encode_jpeg, encode_png
from cereals_common.data.pictures import Pictures, erase_tiles
from cereals_common.geometry.regions import Region
from cereals_common.records import PoolImage
from cereals_common.settings.data import ImageSettings
from cereals_common.storage.store import FolderStore


def smooth(height, width):
    coarse = np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


class Source:
    def __init__(self, folder, pixels, encode=encode_png):
        self.data, self.reads, self.store = encode(pixels), 0, FolderStore(folder)
        self.image = PoolImage(1, "ab" * 32, "", *pixels.shape[:2])

    def read(self, _):
        self.reads += 1
        time.sleep(0.02)
        return self.data

    def pictures(self, **settings):
        return Pictures(self.store, self.read, ImageSettings(**settings))


@pytest.fixture
def all_are_huge(monkeypatch):
    monkeypatch.setattr(pictures_module, "_HUGE_PIXELS", 0)


@pytest.mark.usefixtures("all_are_huge")
@pytest.mark.parametrize("size_hw", [(1100, 1537), (1024, 512), (3, 2100), (1, 1)])
def test_any_box_of_a_lossless_image_comes_exactly_from_its_tiles(tmp_path, size_hw):
    random, pixels = np.random.default_rng(0), smooth(*size_hw)
    source = Source(tmp_path, pixels)
    source.pictures().prepare(source.image)
    boxes = [Region.whole(size_hw), Region(size_hw[0] - 1, size_hw[1] - 1, *size_hw)]
    for _ in range(8):
        (top, bottom), (left, right) = (
            sorted(random.integers(n, size=2).tolist()) for n in size_hw
        )
        boxes.append(Region(top, left, bottom + 1, right + 1))
    for box in boxes:
        assert np.array_equal(source.pictures().crop(source.image, box), pixels[box.slices])
        assert source.pictures().crop(source.image, box, (1, 1)).shape == (1, 1, 3)
    assert source.reads == 1


@pytest.mark.parametrize("huge", [False, True])
def test_a_reduced_box_of_a_jpeg_looks_like_the_box_resized(tmp_path, request, huge):
    if huge:
        request.getfixturevalue("all_are_huge")
    source = Source(tmp_path, smooth(1300, 2201), lambda pixels: encode_jpeg(pixels, 90))
    pixels, box = decode(source.data, ImageSettings()), Region(101, 333, 1290, 2200)
    for size_hw in (1189, 1867), (700, 1099), (297, 466), (120, 188):
        expected = cv2.resize(pixels[box.slices], size_hw[::-1], interpolation=cv2.INTER_AREA)
        shown = source.pictures().crop(source.image, box, size_hw)
        assert np.abs(shown - expected.astype(int)).mean() < 2.5
    assert len([*source.store.list("")]) == huge


@pytest.mark.usefixtures("all_are_huge")
def test_an_image_that_is_only_seen_from_afar_takes_little_room(tmp_path):
    source, whole = Source(tmp_path, smooth(1200, 1600)), Region(0, 0, 1200, 1600)
    seen = [source.pictures().crop(source.image, whole, (120, 160)) for _ in range(2)]
    [overview] = source.store.list("")
    source.pictures().prepare(source.image)

    assert np.array_equal(seen[0], source.pictures().crop(source.image, whole, (120, 160)))
    assert sum(each.size for each in source.store.list("")) > 10 * overview.size
    assert source.reads == 2


@pytest.mark.usefixtures("all_are_huge")
def test_a_reduced_box_shows_nothing_from_outside_it(tmp_path):
    pixels, box = np.full((1200, 1200, 3), 255, np.uint8), Region(101, 99, 1003, 1001)
    pixels[box.slices] = 0
    source = Source(tmp_path, pixels)
    assert not source.pictures().crop(source.image, box, (200, 200)).any()


@pytest.mark.parametrize("huge", [False, True])
def test_pictures_that_are_asked_for_at_once_share_one_decoding(tmp_path, request, huge):
    if huge:
        request.getfixturevalue("all_are_huge")
    source, together = Source(tmp_path, smooth(40, 60)), threading.Barrier(4)
    pictures = source.pictures()

    def spoil(_):
        together.wait()
        pictures.crop(source.image, Region(0, 0, 40, 60))[:] = 0

    with ThreadPoolExecutor(4) as threads:
        [*threads.map(spoil, range(4))]
    assert np.array_equal(pictures.crop(source.image, Region(0, 0, 40, 60)), smooth(40, 60))
    assert source.reads == 1


@pytest.mark.usefixtures("all_are_huge")
def test_tiles_follow_the_image_settings_and_all_are_erased_together(tmp_path):
    deep = np.full((8, 8), 1000, np.uint16)
    source, box = (
        Source(tmp_path, deep, lambda a: cv2.imencode(".png", a)[1].tobytes()),
        Region(0, 0, 1, 1),
    )
    shown = [source.pictures(value_range=(0, top)).crop(source.image, box) for top in (1000, 5000)]
    assert [each.max() for each in shown] == [255, 51]

    erase_tiles(source.store, {"cd" * 32})
    assert len([*source.store.list("")]) == 2
    erase_tiles(source.store, {source.image.sha256})
    assert not [*source.store.list("")]
