"""What masks' values and unreadable shapes become, judged over the whole import."""

import io
import zipfile

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from cereals_common.data.importing import import_labels
from cereals_common.errors import BadInputError
from tests.support.drawing import box, coco_document, cvat_document, encoded, flat, save
from tests.support.importing import SIZE, block, photo, start, stored

CLASSES = ["background", "road", "car"]
WHITE = {"values": {0: "background", 255: "road"}}
COLOURS = {"colours": {"#000000": "background", "#ff0000": "road", "#00ff00": "car"}}
TWO = block(4) + block(30, 2)
RGB = np.uint8([(0, 0, 0), (255, 0, 0), (0, 255, 0)])


@pytest.fixture
def imported(tmp_path):
    """Import files for the images a.jpg and b.jpg, and return the labels of the first."""

    def run(files, **labels):
        for name in "ab":
            save(tmp_path / f"images/{name}.jpg", photo(name))
        for name, content in files.items():
            save(tmp_path / "x/y/labels" / name, content)
        project = start(tmp_path / "p", tmp_path / "images", CLASSES, **labels)
        import_labels(project, tmp_path / "x/y/labels")
        return stored(project)["a.jpg"]

    return run


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def paletted(indices, colours, **options):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return encoded(image, **options)


def blurred(pixels):
    return cv2.GaussianBlur(pixels, (3, 3), 0)


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("a.gif", encoded(TWO, "GIF"), {}),
        ("a.png", paletted(np.uint8([2, 0, 1])[TWO], [[1] * 3, [2] * 3, [0] * 3]), {}),
        ("a.tif", tiff(TWO.astype(np.float64)), {}),
        ("a.tif", tiff(TWO.astype(np.int64)), {}),
        ("a.webp", encoded(RGB[TWO], "WEBP", lossless=True), COLOURS),
        ("a.png", paletted(np.uint8([0, 255, 7])[TWO], RGB[[0] * 7 + [2] + [1] * 248]), COLOURS),
    ],
    ids=["GIF", "grey palette", "float", "64-bit", "WebP", "colour at index 255"],
)
def test_exact_masks_of_any_kind_are_read(imported, name, content, labels):
    assert (imported({name: content}, **labels) == TWO).all()


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("a.jpg", encoded(block(5, 255), "JPEG"), WHITE),
        ("a.jpg", encoded(np.dstack([block(5, 255)] * 3), "JPEG"), WHITE),
        ("a.png", blurred(block(5, 255)), WHITE),
        ("a.gif", encoded(blurred(block(5, 255)), "GIF"), WHITE),
        (
            "a.png",
            blurred(RGB[block(5)]),
            {"colours": {"#000000": "background", "#ff0000": "road"}},
        ),
        ("a.tif", tiff(blurred(block(5, dtype="f4"))), {"values": {0: "background", 1: "road"}}),
        ("a.tif", tiff(block(5) > 0), {}),
        ("a.tif", encoded(block(5) > 0, "TIFF"), {}),
    ],
    ids=["JPEG", "RGB JPEG", "blurred", "GIF", "red", "soft floats", "tifffile's bits", "Pillow's"],
)
def test_two_tone_masks_go_to_the_nearer_class(imported, name, content, labels):
    assert (imported({name: content}, **labels) == block(5)).all()


@pytest.mark.parametrize(("name", "pixels"), [("a.jpg", RGB[TWO]), ("a.png", blurred(RGB[TWO]))])
def test_blurred_colours_lose_their_edges_and_get_nothing_wrong(imported, name, pixels):
    labels = imported({name: pixels}, **COLOURS)
    assert ((labels == TWO) | (labels == 255)).all() and (labels == 255).mean() < 0.2


def test_transparent_negative_and_nan_pixels_have_no_label(imported):
    for name, content in [
        ("a.png", paletted(block(4), RGB, transparency=0)),
        ("a.png", np.dstack([block(4), block(4, 255)])),
        ("a.png", tiff(block(4, 1, np.nan, "f4"))),
        ("a.png", tiff(block(4, 1, -9999, "i2"))),
    ]:
        assert (imported({name: content}) == block(4, 1, 255)).all()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_classes.csv", "Pixel Value, Class\n0, background\n1, car\n2, road"),
        ("classes.txt", "background\ncar\nroad"),
        ("labels.txt", "__ignore__\n_background_\ncar\nroad"),
        ("id2label.json", {"2": "road", "1": "car", "0": "background"}),
        ("dataset.json", {"labels": {"background": 0, "car": 1, "road": 2}, "numTraining": 1}),
    ],
)
def test_names_that_come_with_masks_win_over_ids(imported, name, text):
    assert (imported({name: text, "a.png": block(4, 2) + block(30)}) == TWO).all()


def test_colours_may_come_with_the_masks(imported):
    table = "name,r,g,b\ncar,0,255,0\nroad,255,0,0\nbackground,0,0,0"
    assert (imported({"class_dict.csv": table, "a.png": RGB[TWO]}) == TWO).all()


THIN = block(4, 255) + np.pad(np.full((1, 20), 128, np.uint8), ((40, 7), (0, 44)))
POSE = "0 .5 .5 .4 .8 .5 .2 2 .35 .5 2 .65 .5 1 .5 .85 0"
REFUSED = [
    ({"a.png": block(4, 255), "b.png": block(4)}, {}, "only 0 and 255"),
    ({"a.png": block(4, 255), "class_names.txt": "background\nroad"}, {}, "only 0 and 255"),
    ({"a.png": np.dstack([block(4, 255)] * 4)}, {}, "only 0 and 255"),
    ({"a.png": block(4, 65535, dtype="u2")}, {}, "only 0 and 65535"),
    ({"a.png": paletted(TWO, RGB), "b.png": paletted(block(4), RGB[::2])}, {}, "palettes differ"),
    ({"a.jpg": TWO}, {}, "JPEG"),
    ({"a.jpg": block(4, 255) + block(32, 128)}, WHITE, "JPEG"),
    ({"a.png": blurred(block(4, 255) + block(32, 128))}, WHITE, "undeclared value"),
    ({"a.png": THIN}, WHITE, "undeclared .* 128"),
    ({"road/a.png": block(4), "car/a.png": block(30), "bus/a.png": block(9)}, {}, "names none"),
    ({"a.txt": POSE}, {}, "pose"),
    ({"a.txt": "0 0 0 1 0 1 1", "classes.txt": "\n".join(CLASSES)}, {}, "count the background"),
    ({"a.csv": "filename,file_size,region_shape_attributes"}, {}, "VIA"),
    ({"a.jpg.json": {"objects": [{"classTitle": "car"}]}}, {}, "Supervisely.*COCO"),
    ({"a.json": {"item": {"name": "a.jpg"}, "annotations": [{"name": "car"}]}}, {}, "V7.*COCO"),
    ({"x.ndjson": {"data_row": {"external_id": "a.jpg"}}}, {}, "Labelbox"),
    ({"o.manifest": {"source-ref": "a.jpg"}, "0_2024-01-01.png": TWO}, {}, "SageMaker"),
    ({"task-1-annotation-1-by-1-tag-car-0.png": block(4, 255)}, {}, "Label Studio.*JSON"),
]


@pytest.mark.parametrize(("files", "labels", "cause"), REFUSED, ids=[row[2] for row in REFUSED])
def test_what_has_two_readings_or_none_is_refused_by_name(imported, files, labels, cause):
    with pytest.raises(BadInputError, match=cause):
        imported(files, **labels)


SMALL, LARGE = box(8, 8, 24, 24), box(0, 0, 48, 32)


def in_cvat(label, ring):
    return f'<polygon label="{label}" points="{";".join(f"{x},{y}" for x, y in ring)}"/>'


def in_yolo(number, ring):
    return " ".join(map(str, [number, *flat(np.divide(ring, SIZE[::-1]))]))


def in_coco(*annotations):
    return {"x.json": coco_document(annotations, SIZE, CLASSES, ["a.jpg"])}


def in_labelme(*shapes):
    keys = "label", "points", "shape_type"
    return {"a.json": {"shapes": [dict(zip(keys, shape, strict=False)) for shape in shapes]}}


def in_studio(*results):
    results = [{"type": kind, "value": value, "original_width": 64} for kind, value in results]
    return {"x.json": [{"data": {"image": "a.jpg"}, "annotations": [{"result": results}]}]}


def studio_polygon(label, ring):
    points = np.divide(ring, [0.64, 0.48]).tolist()
    return "polygonlabels", {"points": points, "polygonlabels": [label]}


CVAT = cvat_document(in_cvat("car", SMALL) + in_cvat("road", LARGE), size_hw=SIZE)


@pytest.mark.parametrize(
    "files",
    [
        in_coco((3, [flat(SMALL)]), (2, [flat(LARGE)])),
        {"a.txt": f"{in_yolo(0, SMALL)}\n{in_yolo(1, LARGE)}", "data.yaml": "names: [car, road]"},
        {"x.xml": CVAT.replace("0.png", "a.jpg")},
        in_labelme(("car", SMALL), ("road", LARGE)),
        in_studio(studio_polygon("car", SMALL), studio_polygon("road", LARGE)),
    ],
    ids=["coco", "yolo", "cvat", "labelme", "label-studio"],
)
def test_a_large_shape_listed_later_hides_no_small_one(imported, files):
    assert np.bincount(imported(files).ravel()).tolist() == [1536, 1280, 256]


@pytest.mark.parametrize(
    ("files", "unlabelled"),
    [
        (in_coco((2, [flat(LARGE)]), (3, [[]])), 4),
        (in_coco((2, [flat(SMALL)]), (3, [[0, 0, 2, 2]])), 4),
        (in_labelme(("road", SMALL), ("car", box(30, 30, 40, 40), "cuboid")), 100),
        (in_studio(studio_polygon("road", SMALL), ("bitmasklabels", {})), 48 * 64 - 256),
    ],
)
def test_an_area_that_cannot_be_read_is_unlabelled(imported, files, unlabelled):
    assert (imported(files) == 255).sum() == unlabelled


def test_archive_may_have_unmarked_utf8_names_and_backslashes(tmp_path):
    save(tmp_path / "images/道路.jpg", photo(1))
    with zipfile.ZipFile(path := tmp_path / "x.zip", "w") as archive:
        archive.writestr("masks\\abcdef.png", encoded(TWO))
    path.write_bytes(path.read_bytes().replace(b"abcdef", "道路".encode()))
    assert import_labels(start(tmp_path / "p", tmp_path / "images"), path).new == 1
