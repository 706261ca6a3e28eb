"""Each reader and writer, against values worked out by hand and the format's own library."""

import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from cityscapesscripts.helpers import labels as cityscapes_labels
from cityscapesscripts.helpers.annotation import Annotation
from cityscapesscripts.preparation.json2labelImg import createLabelImage
from cvat_sdk import masks as cvat_masks
from hypothesis import given, settings
from hypothesis import strategies as st
from label_studio_sdk.converter import brush as studio_brush
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from cereals_common.data.formats import cityscapes, files
from cereals_common.data.formats.catalogue import WRITERS, read_labels
from cereals_common.data.formats.drawings import ImageShapes
from cereals_common.data.formats.label_studio import decode_brush, encode_brush
from cereals_common.errors import BadInputError, UsageError
from cereals_common.geometry.raster import rasterise
from cereals_common.geometry.regions import Region
from cereals_common.geometry.tracing import brushes
from tests.support.drawing import (
    box,
    coco_document,
    context,
    cvat_document,
    flat,
    label_arrays,
    labels_in,
    polygon,
    rings,
    save,
    trace,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

EIGHT = (8, 8)
SMALL = np.zeros((4, 6), bool)
SMALL[1, 2:5] = SMALL[2, 2] = True
SQUARE = '<polygon label="a" points="1,1;4,1;4,4;1,4"/>'


def one(path, content, size_hw=EIGHT, known=None):
    [labels] = labels_in(save(path, content), size_hw, known)[1]
    return labels


def filled(size_hw, *boxes):
    labels = np.full(size_hw, 255, np.uint8)
    for class_id, left, top, right, bottom in boxes:
        labels[top:bottom, left:right] = class_id
    return labels


def studio(*results, size_hw=EIGHT, **task):
    size = {"original_height": size_hw[0], "original_width": size_hw[1]}
    results = [{"id": id_, "type": kind, "value": value} | size for id_, kind, value in results]
    return [{"annotations": [{"result": results}], "data": {"image": "/data/x.png"}} | task]


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=40)
@given(labels=label_arrays, extra=rings, outline=st.sampled_from([trace, brushes]))
def test_written_shapes_read_back_as_the_same_pixels(tmp_path, name, labels, extra, outline):
    shapes = [*outline(labels), polygon(255, extra), polygon(2, box(0, 0, 1, 1))]
    WRITERS[name](
        tmp_path, [ImageShapes('é <&"> x.jpg', labels.shape, shapes)], ["a", "b <&>", "ç"]
    )
    recognised, [found] = labels_in(tmp_path, labels.shape, context(["A", "b <&>", "ç"]))
    assert recognised == name
    assert (found == rasterise(shapes, Region.whole(labels.shape))).all()


@given(labels=label_arrays, scale=st.sampled_from([1, 30]))
def test_coco_runs_agree_with_pycocotools(tmp_path, labels, scale):
    labels = labels.repeat(scale, 0).repeat(scale, 1)
    labels[0, 0] = 1
    runs = coco_masks.encode(np.asfortranarray(labels == 1))
    outline = runs | {"counts": runs["counts"].decode()}
    found = one(tmp_path / "x.json", coco_document([(2, outline)], labels.shape), labels.shape)
    assert ((found == 1) == (labels == 1)).all()

    WRITERS["coco"](tmp_path, [ImageShapes("x.png", labels.shape, brushes(labels))], "abc")
    written = COCO(tmp_path / "annotations.json")
    for entry in written.anns.values():
        assert (written.annToMask(entry) == (labels == entry["category_id"] - 1)).all()


def test_coco_parts_join_and_crowds_run_down_the_columns(tmp_path):
    parts = [flat(box(0, 0, 3, 3)), flat(box(2, 2, 5, 5))]
    crowd = {"size": [8, 8], "counts": [56, 2, 6]}
    found = one(tmp_path / "x.json", coco_document([(1, parts), (3, crowd)]))
    assert (found == filled(EIGHT, (0, 0, 0, 3, 3), (0, 2, 2, 5, 5), (2, 7, 0, 8, 2))).all()


def test_coco_polygon_differs_from_pycocotools_only_at_its_edge(tmp_path):
    outline = [[10.3, 7.9, 88.2, 20.4, 70.7, 91.5, 45.1, 50.2, 5.6, 80.8]]
    theirs = coco_masks.decode(coco_masks.frPyObjects(outline, 100, 100))[..., 0]
    ours = one(tmp_path / "x.json", coco_document([(1, outline)], (100, 100)), (100, 100)) == 0
    assert (ours != theirs).sum() < 0.01 * theirs.sum()


def test_cvat_mask_is_runs_in_a_box(tmp_path):
    WRITERS["cvat"](
        tmp_path, [ImageShapes("x", (4, 6), brushes(np.where(SMALL, 0, 255).astype("u1")))], "a"
    )
    mask = ElementTree.parse(tmp_path / "annotations.xml").find("image/mask").attrib
    assert [mask[key] for key in ("rle", "left", "top", "width", "height")] == ["0, 4, 2", *"2132"]
    assert cvat_masks.encode_mask(SMALL) == [0, 4, 2, 2, 1, 4, 2]


@given(labels=label_arrays)
def test_cvat_masks_agree_with_its_sdk(tmp_path, labels):
    *runs, left, top, right, bottom = cvat_masks.encode_mask(labels == 1)
    where = f'left="{left}" top="{top}" width="{right - left + 1}" height="{bottom - top + 1}"'
    mask = f'<mask label="b" rle="{str(runs)[1:-1]}" {where}/>'
    found = one(tmp_path / "x.xml", cvat_document(mask, size_hw=labels.shape), labels.shape)
    assert ((found == 1) == (labels == 1)).all()


def test_cvat_draws_by_layer_and_then_by_order(tmp_path):
    shapes = [("a", 10, 2), ("b", -1, 8), ("c", 2, 6), ("b", 2, 4)]
    frame = "".join(
        f'<polygon label="{n}" z_order="{z}" points="0,0;{x},0;{x},8;0,8"/>' for n, z, x in shapes
    )
    assert one(tmp_path / "x.xml", cvat_document(frame))[0].tolist() == [0, 0, 1, 1, 2, 2, 1, 1]


def test_cvat_turns_boxes_and_ellipses_about_their_centres(tmp_path):
    turned = '<box label="b" xtl="1" ytl="3" xbr="7" ybr="5" rotation="90"/>'
    ellipse = '<ellipse label="c" cx="4" cy="4" rx="4" ry="1" rotation="45"/>'
    _, [first, second] = labels_in(save(tmp_path / "x.xml", cvat_document(turned, ellipse)), EIGHT)
    assert (first == filled(EIGHT, (1, 3, 1, 5, 7))).all()
    assert (second[1, 1], second[6, 6], second[1, 6]) == (2, 2, 255)


def test_cvat_frames_that_nobody_drew_on_stay_unlabelled(tmp_path):
    known = context(["background", "a"])
    line = '<polyline label="a" points="0,0;5,5"/>'
    _, found = labels_in(save(tmp_path / "x.xml", cvat_document(SQUARE, "", line)), EIGHT, known)
    assert [labels is None for labels in found] == [False, True, True]
    assert known.skipped == {"polyline": 1}


@pytest.mark.parametrize(("names", "rest"), [("ab", 255), (["a", "b", "Background"], 2)])
def test_cvat_colour_masks_follow_their_labelmap(tmp_path, names, rest):
    save(
        tmp_path / "labelmap.txt",
        "# label:color_rgb:parts:actions\r\nbackground:0,0,0::\r\nb:9,8,7::\r\nunused:1,1,1::",
    )
    drawn = np.array([[(0, 0, 0), (9, 8, 7), (224, 224, 192)]], np.uint8)
    save(tmp_path / "SegmentationClass/0.png", drawn)
    save(tmp_path / "SegmentationClass/1.png", drawn * 0)
    save(tmp_path / "SegmentationObject/0.png", drawn + 1)
    name, [first, second] = labels_in(tmp_path, (1, 3), context(names))
    assert (name, first.tolist(), second) == ("voc", [[rest, 1, 255]], None)


def test_label_studio_brush_is_as_it_writes_it():
    written = [0, 0, 0, 96, 57, 27, 254, 31, 0, 183, 255, 108, 2, 63, 252, 70, 0]
    assert encode_brush(SMALL) == written
    assert (decode_brush(written, (4, 6)) == SMALL).all()


@settings(max_examples=40)
@given(labels=label_arrays, scale=st.sampled_from([1, 25]))
def test_label_studio_brushes_agree_with_its_sdk(labels, scale):
    inside = (labels == 1).repeat(scale, 0).repeat(scale, 1)
    assert ((studio_brush.decode_rle(encode_brush(inside))[3::4] > 0) == inside.ravel()).all()
    coloured = inside[:12, :12, None] * np.array([9, 200, 0, 255], np.uint8)
    theirs = studio_brush.encode_rle(coloured.ravel())
    assert (decode_brush(theirs, coloured.shape[:2]) == inside[:12, :12]).all()


@given(ring=rings)
def test_percentages_and_fractions_give_the_same_pixels_as_coordinates(tmp_path, ring):
    size, fractions = (7, 13), np.divide(ring, (13, 7)).clip(-1, 2)
    expected = rasterise([polygon(1, np.clip(ring, -7, (26, 14)))], Region.whole(size))
    value = {"points": (fractions * 100).tolist(), "polygonlabels": ["B"]}
    assert (
        one(tmp_path / "x.json", studio((1, "polygonlabels", value), size_hw=size), size)
        == expected
    ).all()
    assert (
        one(tmp_path / "x.txt", " ".join(map(str, [1, *flat(fractions)])), size) == expected
    ).all()


def test_label_studio_reads_each_area_and_labels_given_apart(tmp_path):
    rectangle = {
        "x": 50,
        "y": 0,
        "width": 50,
        "height": 25,
        "rotation": 90,
        "rectanglelabels": ["a"],
    }
    rle = encode_brush(filled(EIGHT, (0, 0, 7, 8, 8)) == 0)
    ellipse = {"x": 75, "y": 50, "radiusX": 12.5, "radiusY": 12.5, "ellipselabels": ["c"]}
    results = [
        (1, "rectanglelabels", rectangle),
        (2, "brush", {"rle": rle}),
        (3, "ellipselabels", ellipse),
    ]
    found = one(tmp_path / "x.json", studio(*results, (2, "labels", {"rle": rle, "labels": ["b"]})))
    assert (found == filled(EIGHT, (0, 2, 0, 4, 4), (1, 0, 7, 8, 8), (2, 5, 3, 7, 5))).all()


def test_shape_with_no_class_leaves_its_pixels_unlabelled(tmp_path):
    corner = {"x": 0, "y": 0, "width": 25, "height": 25}
    square = {"points": [[12.5, 12.5], [50, 12.5], [50, 50], [12.5, 50]], "polygonlabels": ["a"]}
    documents = {
        "x.json": studio((1, "polygonlabels", square), (2, "rectangle", corner)),
        "x.xml": cvat_document(SQUARE + '<box label="" xtl="0" ytl="0" xbr="2" ybr="2"/>'),
    }
    for name, document in documents.items():
        assert one(tmp_path / name, document).diagonal()[:4].tolist() == [255, 255, 0, 0]


def test_label_studio_takes_the_latest_annotation_and_no_prediction(tmp_path):
    def annotation(name, **fields):
        value = {"points": box(0, 0, 100, 100), "polygonlabels": [name]}
        return studio((1, "polygonlabels", value))[0]["annotations"][0] | fields

    several = [annotation("b", updated_at="2"), annotation("a", updated_at="1")]
    several.append(annotation("c", updated_at="3", was_cancelled=True))
    assert (one(tmp_path / "x.json", studio(annotations=several)) == 1).all()
    assert one(tmp_path / "x.json", studio(annotations=[], predictions=several)) is None


@pytest.mark.parametrize(
    "link",
    ["/data/local-files/?d=set/x%20y.png", "https://b.example/set/x%20y.png?X-Amz-Expires=9&b=c"],
)
def test_label_studio_link_names_its_image(tmp_path, link):
    path = save(tmp_path / "x.json", studio(data={"note": "text", "photo": link}))
    assert read_labels(path, [path])[1].drawings[0].image.endswith("set/x%20y.png")


def test_labelme_reads_every_area(tmp_path):
    shapes = [
        ("a", "rectangle", [(3, 2), (0, 0)]),
        ("b", "circle", [(6, 2), (6, 3)]),
        ("c", "oriented_rectangle", box(0, 4, 2, 8)),
        ("a", None, box(4, 4, 8, 8)),
        ("__ignore__", "polygon", box(7, 7, 8, 8)),
        ("nose", "point", [(1, 1)]),
    ]
    shapes = [dict(zip(("label", "shape_type", "points"), shape, strict=True)) for shape in shapes]
    expected = filled(
        EIGHT, (0, 0, 0, 3, 2), (1, 5, 1, 7, 3), (2, 0, 4, 2, 8), (0, 4, 4, 8, 8), (255, 7, 7, 8, 8)
    )
    assert (
        one(tmp_path / "x.json", {"shapes": shapes, "imagePath": "..\\x.png"}) == expected
    ).all()


def test_yolo_numbers_follow_its_own_names(tmp_path):
    save(tmp_path / "data.yaml", "names: [c, no]")
    save(
        tmp_path / "labels/train/x.txt", "0 0 0 .5 0 .5 .5 0 .5\n\n1 0.5 0.5 1 0.5 1 1 0.5 1 0.9\n"
    )
    save(tmp_path / "labels/train/y.txt", "")
    save(tmp_path / "labels/notes.json", {"categories": [{"id": 0, "name": "c"}]})
    _, [found, empty] = labels_in(tmp_path / "labels", EIGHT, context(["no", "b", "c"]))
    assert (found == filled(EIGHT, (2, 0, 0, 4, 4), (0, 4, 4, 8, 8))).all() and empty is None


def test_yolo_without_names_never_takes_its_first_class_for_background(tmp_path):
    with pytest.raises(BadInputError, match=r"add a data\.yaml"):
        one(tmp_path / "x.txt", "0 0 0 1 0 1 1", known=context(["background", "a"]))


def test_cityscapes_ids_agree_with_its_scripts(tmp_path):
    known, ids = context(cityscapes.TRAINING_NAMES), np.arange(34, dtype=np.uint8)[None]
    found = one(tmp_path / "x_0_1_gtFine_labelIds.png", ids, ids.shape, known)
    assert found[0].tolist() == [cityscapes_labels.id2label[n].trainId for n in range(34)]


def test_cityscapes_polygons_differ_from_its_scripts_only_at_their_edges(tmp_path):
    drawn = [
        ("road", (0, 0, 60, 40)),
        ("cargroup", (5, 5, 30, 30)),
        ("license plate", (8, 8, 20, 20)),
    ]
    drawn += [("polegroup", (40, 5, 50, 30)), ("sky", (0, 0, 60, 40))]
    objects = [{"label": n, "polygon": box(*at), "deleted": int(n == "sky")} for n, at in drawn]
    document = {"imgHeight": 40, "imgWidth": 60, "objects": objects}
    (theirs := Annotation()).fromJsonText(json.dumps(document))
    save(tmp_path / "x_0_1_gtFine_labelIds.png", np.zeros((40, 60), np.uint8))
    save(tmp_path / "x_0_1_gtFine_polygons.json", document)
    _, [ours] = labels_in(tmp_path, (40, 60), context(cityscapes.TRAINING_NAMES))
    rows, columns = (ours != np.array(createLabelImage(theirs, "trainIds"))).nonzero()
    assert ((rows == 30) | (columns == 30) | (columns == 50)).all()
    assert (ours[0, 0], ours[10, 10], ours[10, 45]) == (0, 13, 255)


ENTITIES = (
    '<!DOCTYPE annotations [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><annotations>&b;</annotations>'
)
REFUSED = [
    ("x.xml", '<annotations><track label="a"/></annotations>', "CVAT for video"),
    ("x.xml", cvat_document('<box label="a" xtl="0" ytl="0" xbr="1" ybr="1"/>'), "boxes only"),
    ("x.xml", cvat_document(SQUARE.replace('"a"', '"lorry"')), "unknown class 'lorry'"),
    ("x.xml", cvat_document(SQUARE.replace("4,4", "nan,4")), "shape 0 has the coordinate nan"),
    ("x.xml", cvat_document(SQUARE, size_hw=(9, 8)), "labels are 8×9 but the image is 8×8"),
    ("x.xml", cvat_document(SQUARE)[:-9], "malformed"),
    (
        "x.xml",
        cvat_document(
            '<mask label="a" rle="9999999999" left="0" top="0" width="99999" height="99999"/>'
        ),
        "larger",
    ),
    ("x.xml", ENTITIES, "XML entities"),
    ("x.xml", "<annotations>" + "<a>" * 10**5, "nested deeper"),
    ("x.json", '{"images": ' + "[" * 10**5, "nested too deeply"),
    ("x.json", json.dumps(coco_document([])).encode("utf-16"), "save it as UTF-8"),
    ("x.json", coco_document([(1, [])]), "boxes only"),
    ("x.json", coco_document([(9, [[0, 0, 1, 1, 2, 0]])]), "category 9"),
    ("x.json", coco_document([(1, {"size": [8, 8], "counts": [1, 10**12]})]), "runs do not fill"),
    ("x.json", coco_document([(1, {"size": [8, 8], "counts": "11"})]), "runs do not fill"),
    ("x.json", coco_document([(1, {"size": [10**5] * 2, "counts": "1"})]), "100000×100000"),
    ("x.json", coco_document([(1, [[0, 1] * 1_000_001])]), "limit is 1,000,000"),
    ("x.json", {"annotations": [{"segments_info": []}]}, "panoptic"),
    ("x.json", [{"image": "x.png", "label": [{"original_width": 8}]}], "JSON-MIN"),
    ("x.json", studio((1, "rectanglelabels", {})), "boxes only"),
    ("x.json", studio((1, "brushlabels", {"rle": [255] * 9, "brushlabels": ["a"]})), "a brush has"),
    ("x.json", {"shapes": [{"label": "a"}]}, "'points' is missing"),
    ("x.txt", "0 0.5 0.5 0.2 0.2\n", "boxes only"),
    ("x.txt", "7 0 0 1 0 1 1\n", "class 7 has no name"),
    ("x.txt", "0 0 0 8 0 8 8\n", "not a fraction"),
    ("x.zip", "no archive", "malformed"),
    ("x.csv", "a,b", "holds no labels"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[row[2] for row in REFUSED])
def test_wrong_file_is_refused_by_name(tmp_path, name, content, cause):
    with pytest.raises(BadInputError, match=f"{name}.*{cause}"):
        one(tmp_path / name, content)


SAMPLES = [
    (
        "x.json",
        json.dumps(
            coco_document([(1, [flat(box(1, 1, 4, 4))]), (2, {"size": EIGHT, "counts": "0P2"})])
        ),
    ),
    (
        "x.json",
        json.dumps(
            studio((1, "brushlabels", {"rle": encode_brush(np.eye(8) > 0), "brushlabels": ["a"]}))
        ),
    ),
    (
        "x.json",
        json.dumps(
            {"shapes": [{"label": "a", "shape_type": "circle", "points": [[1, 1], [2, 2]]}]}
        ),
    ),
    (
        "x.xml",
        cvat_document(
            SQUARE + '<mask label="a" rle="1, 3" left="0" top="0" width="2" height="2"/>'
        ),
    ),
    ("x.txt", "0 0.1 0.1 0.9 0.1 0.5 0.9\n"),
]


@pytest.mark.parametrize(("name", "text"), SAMPLES, ids=range(len(SAMPLES)))
@given(at=st.integers(0, 10**4), damage=st.sampled_from(["", "-", "0", "1e99", '"', ",", "[]"]))
def test_damaged_file_is_read_or_refused(tmp_path, name, text, at, damage):
    at %= len(text)
    try:
        _, found = labels_in(save(tmp_path / name, text[:at] + damage + text[at + 1 :]), EIGHT)
    except BadInputError as error:
        assert name in str(error)
    else:
        assert all(labels is None or labels.shape == EIGHT for labels in found)


def test_two_formats_in_one_folder_need_a_choice(tmp_path):
    both = [
        save(tmp_path / "x.xml", cvat_document(SQUARE)),
        save(tmp_path / "x.txt", SAMPLES[-1][1]),
    ]
    with pytest.raises(UsageError, match=r"cvat \(x.xml\) and yolo \(x.txt\).*--format"):
        read_labels(tmp_path, both)
    assert read_labels(tmp_path, both, "yolo")[0] == "yolo"


def test_archive_is_read_unless_it_unpacks_past_the_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(path := tmp_path / "task.zip", "w") as archive:
        archive.writestr("annotations.xml", cvat_document(SQUARE))
        archive.writestr("__MACOSX/annotations.xml", "<annotations>")
    assert (labels_in(path, EIGHT)[1][0] == 0).sum() == 9
    monkeypatch.setattr(files, "MAX_ARCHIVE_BYTES", 100)
    with pytest.raises(BadInputError, match=r"task\.zip: it unpacks to"):
        labels_in(path, EIGHT)


def test_text_past_the_limit_is_refused_unread(tmp_path):
    with save(tmp_path / "x.json", coco_document([])).open("r+b") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(BadInputError, match="over the limit of 1,073,741,824"):
        labels_in(tmp_path, EIGHT)
