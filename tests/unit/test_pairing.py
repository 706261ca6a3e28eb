import pytest

from cereals_common.data.pairing import (
    Matcher,
    Named,
)
from cereals_common.errors import BadInputError


def find(name, *paths):
    found = Matcher(Named("/pool", path, key) for key, path in enumerate(paths)).find(
        name, any_ending=True
    )
    return found and found.path


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("/labels/a", "deep/a.JPG"),
        ("/labels/a_mask", "a.jpg"),
        ("/labels/a.jpg", "a.png"),
        ("/labels/a_L", "a.png"),
        ("/labels/7_mask", "7_sat.jpg"),
        ("/gtFine/bonn_0_1_gtFine_labelIds", "leftImg8bit/bonn_0_1_leftImg8bit.png"),
        ("/data/upload/3/e97d4735-a.jpg", "a.jpg"),
        ("/data/upload/3/e97d4735-my_photo.jpg", "my photo.jpg"),
        ("a_jpg.rf.0f3a9c.jpg", "a.jpg"),
        ("C:\\photos\\a.jpg", "a.jpg"),
        ("s3://bucket/a%20b.jpg", "a b.jpg"),
        ("a b+c%20e\u0301.png", "a b+c%20é.png"),
        ("/labels/frame.0001", "frame.0001.jpg"),
    ],
)
def test_label_finds_its_image_by_a_unique_name(name, path):
    assert find(name, "other.jpg", "frame.0002.jpg", "a b+c é.png", path) == path


@pytest.mark.parametrize(
    ("name", "path", "rival"),
    [
        ("/x/Tile 2/masks/a", "Tile 2/images/a.jpg", "Tile 1/images/a.jpg"),
        ("/x/labels/val/a", "images/val/a.jpg", "images/train/a.jpg"),
        ("/x/val_labels/a", "val/a.jpg", "train/a.jpg"),
        ("/x/a.png", "a.png", "a.jpg"),
        ("/x/a", "a.jpg", "sub/a.jpg"),
        ("/x/a_m", "a_m.jpg", "a.jpg"),
    ],
)
def test_the_more_alike_path_wins(name, path, rival):
    assert find(name, rival, path) == find(name, path, rival) == path


@pytest.mark.parametrize(
    "paths", [("one/a.jpg", "two/a.jpg"), ("a.jpg", "a.png"), ("a.jpg", "a.jpeg")]
)
def test_ambiguous_name_is_refused_with_its_candidates(paths):
    with pytest.raises(BadInputError, match=f"{paths[0]}, /pool/{paths[1]}"):
        find("/labels/a", *paths)


def test_unknown_name_finds_nothing():
    assert find("/labels/b", "a.jpg", "bb.jpg") is None
