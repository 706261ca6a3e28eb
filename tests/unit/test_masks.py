import numpy as np
import pytest
from hypothesis import given
from PIL import Image

from cereals_common.data.formats.classes import ClassEntry, read_classes
from cereals_common.data.formats.masks import read_mask, write_mask
from cereals_common.errors import BadInputError, UsageError
from tests.support.drawing import context, encoded, label_arrays, save

IDS = np.array([[0, 1], [2, 255]], np.uint8)
COLOURS = {"#000000": "a", "800000": "b", "0, 128, 0": "c", "#E0E0C0": None}
RGB = np.array([[(0, 0, 0), (128, 0, 0)], [(0, 128, 0), (224, 224, 192)]], np.uint8)


def palette(indices, colours=RGB):
    image = Image.fromarray(np.array(indices, np.uint8))
    image.putpalette([*colours.ravel()[:-3], *[*colours.ravel()[-3:]] * 253])
    return image


def read(pixels, names="abc", kind="PNG", **settings):
    return read_mask(encoded(pixels, kind), (2, 2), context(names, **settings)).tolist()


@pytest.mark.parametrize(
    "mask",
    [IDS, palette(IDS), IDS.astype(np.uint16), np.dstack([IDS] * 3)],
    ids=["grey", "palette", "16-bit", "grey as RGB"],
)
def test_ids_are_read_as_they_are(mask):
    assert read(mask) == read(mask, kind="TIFF") == IDS.tolist()


@pytest.mark.parametrize(
    "mask", [RGB, palette(IDS), palette([[2, 1], [0, 3]], RGB.reshape(4, 3)[[2, 1, 0, 3]])]
)
def test_declared_colours_give_the_same_ids(mask):
    assert read(mask, colours=COLOURS) == IDS.tolist()


def test_colours_may_come_with_the_classes():
    classes = [ClassEntry("a", "#008000"), ClassEntry("b", "#800000"), ClassEntry("c", "#000000")]
    assert read(palette(IDS), classes) == [[2, 1], [0, 255]]
    for_display = [ClassEntry("a", "#123456"), ClassEntry("b"), ClassEntry("c")]
    assert read(palette(IDS), for_display) == IDS.tolist()


def test_transparent_pixels_have_no_label():
    rgba = np.dstack([RGB, np.array([[0, 255], [255, 255]], np.uint8)])
    assert read(rgba, colours=COLOURS) == [[255, 1], [2, 255]]


def test_declared_values_may_make_255_a_class():
    values = {0: "a", 128: "B", 255: "c", 1000: None}
    assert read(np.array([[0, 128], [255, 0]], np.uint8), values=values) == [[0, 1], [2, 0]]
    assert read(np.array([[0, 128], [255, 1000]], np.uint16), values=values) == IDS.tolist()


def test_one_bit_masks_are_ids_or_black_and_white():
    assert read(IDS == 1) == [[0, 1], [0, 0]]
    assert read(IDS == 1, values={0: "a", 255: "c"}) == [[0, 2], [0, 0]]


@pytest.mark.parametrize(
    ("mask", "settings", "cause"),
    [
        (RGB, {"colours": {"#000000": "a", "#800000": "b", "#008000": "c"}}, "colour #e0e0c0"),
        (RGB, {}, "labels.colours"),
        (RGB * 0, {"colours": {"#800000": "b"}}, "colour #000000"),
        (palette(IDS), {"colours": {"#123456": "a"}}, "colour #000000, #800000"),
        (palette(IDS), {"colours": {"#000000": "c"}}, "colour #800000"),
        (IDS + 3, {}, "value 3, 4, 5; class ids run from 0 to 2"),
        (np.zeros((3, 2), np.uint8), {}, "the labels are 2×3 but the image is 2×2"),
        (IDS, {"kind": "JPEG"}, "JPEG"),
    ],
)
def test_mask_that_cannot_be_trusted_is_refused(mask, settings, cause):
    with pytest.raises(BadInputError, match=cause):
        read(mask, **settings)


def test_map_to_an_unknown_class_is_a_settings_error():
    with pytest.raises(UsageError, match="'lorry'"):
        context(values={1: "lorry"})
    with pytest.raises(ValueError, match="'12345' is not a colour"):
        context(colours={"12345": "a"})


@given(labels=label_arrays)
def test_written_mask_reads_the_same_here_and_in_pillow(tmp_path, labels):
    write_mask(path := tmp_path / "new/mask.png", labels)
    assert (np.array(Image.open(path)) == labels).all()
    assert (read_mask(path.read_bytes(), labels.shape, context()) == labels).all()


def test_classes_file_works_as_people_save_it(tmp_path):
    text = "\ufeff road \r\n\r\ncafe\u0301\t#FF0000\r\n"
    text += "traffic  light, 1, 2, 3\r\nlane #2\r\nsea 3C1098\r\nold facade"
    assert read_classes(save(tmp_path / "classes.txt", text)) == [
        ClassEntry("road"),
        ClassEntry("café", "#ff0000"),
        ClassEntry("traffic light", "#010203"),
        ClassEntry("lane #2"),
        ClassEntry("sea", "#3c1098"),
        ClassEntry("old facade"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "__ignore__\nroad\nfire engine",
        "# my classes\nroad  # paved\n// soon: bus\nfire engine,",
        "Classes:\n- road\n- fire engine",
        "class\nroad\nfire engine",
        "road, fire engine",
        "0 road\n1 fire engine\n255 void",
        "1: fire engine\n0: road",
        "0. road\n1. fire engine",
        '0,"road"\n1,"fire engine"',
        "road\t0\nfire engine\t1",
        "road = 0\nfire engine = 1",
        "road 0\nfire engine 1",
        "0\xa0road\n1\xa0fire\xa0engine",
        'id,name\n0.0,road\n1.0,"fire\nengine"',
        "My classes;;\nNote;Name;ID\nred;fire engine;1\n;road;0\n;;",
    ],
)
def test_classes_may_have_numbers_comments_and_a_heading(tmp_path, text):
    entries = read_classes(save(tmp_path / "classes.txt", text))
    assert entries == [ClassEntry("road"), ClassEntry("fire engine")]


@pytest.mark.parametrize(
    "text",
    [
        "128 64 128\troad",
        "road (128, 64, 128)",
        "0 road 128 64 128",
        "0,road,#804080",
        "#804080 road",
        "road:128,64,128::",
        "name,r,g,b\nroad,128,64,128",
    ],
)
def test_a_class_may_have_its_colour_on_either_side(tmp_path, text):
    assert read_classes(save(tmp_path / "classes.txt", text)) == [ClassEntry("road", "#804080")]


@pytest.mark.parametrize("text", ["lane 1\nlane 2", "2 wheeler\n4 wheeler", "label\ncap", "0\n1"])
def test_numbers_and_headings_that_are_names_stay(tmp_path, text):
    assert [e.name for e in read_classes(save(tmp_path / "classes.txt", text))] == text.split("\n")


@pytest.mark.parametrize("dashes", [" -- ", "\xa0--\xa0"])
def test_a_class_may_have_a_description(tmp_path, dashes):
    path = save(tmp_path / "classes.txt", f"road #804080{dashes}paved, with its kerbs; lane # 1")
    assert read_classes(path) == [ClassEntry("road", "#804080", "paved, with its kerbs; lane # 1")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n \n", "0 classes"),
        ("1 road\n2 car", "none is 0"),
        ("id,r,g,b\n0,1,2,3", "has no name"),
        ("0 road\n0 car", "same number"),
        ("road\nRoad", "'Road' twice"),
        ("road #ff00", "'#ff00' is not a colour"),
        ("café".encode("latin-1"), "save it as UTF-8"),
        ("\n".join(map(str, range(256))), "256 classes"),
    ],
)
def test_bad_classes_file_is_refused(tmp_path, content, cause):
    with pytest.raises(BadInputError, match=rf"classes\.txt: .*{cause}"):
        read_classes(save(tmp_path / "classes.txt", content))
