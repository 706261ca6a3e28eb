"""Labels into a project and out again."""

import json
import threading

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from cereals.vendor import robot
from cereals_common.data.dataset import open_dataset
from cereals_common.data.exporting import export_labels
from cereals_common.data.formats.cityscapes import TRAINING_NAMES
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.errors import BadInputError, UsageError
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.geometry.clicks import make_patch
from cereals_common.geometry.regions import Region
from cereals_common.ledger import classes, holdout, pool, tasks, vendors
from cereals_common.ledger.schema import work
from cereals_common.project import Project
from cereals_common.settings import Settings
from cereals_common.storage.store import image_key
from tests.support import labeling
from tests.support.commands import cereals
from tests.support.drawing import (
    DUBAI_COLOURS,
    box,
    coco_document,
    cvat_document,
    encoded,
    flat,
    save,
)
from tests.support.importing import start, stored
from tests.support.labeling import Office, blanket, office, planned  # noqa: F401
from tests.support.servers import wait_for

SQUARE = '<polygon label="A" points="1,1;4,1;4,4;1,4"/>'


def noise(folder, *names, size_hw=(8, 8)):
    random = np.random.default_rng(0)
    for name in names:
        save(folder / name, random.integers(256, size=(*size_hw, 3), dtype=np.uint8))
    return folder


def masks_in(folder):
    return {
        str(p.relative_to(folder)): np.array(Image.open(p)).tolist() for p in folder.rglob("*.png")
    }


def test_corrected_file_replaces_its_import_and_never_a_vendors_work(office, tmp_path):  # noqa: F811
    bought, waiting = Region(0, 0, 16, 16), Region(50, 50, 66, 66)
    office.open().publish([planned(bought), planned(waiting)])
    vendor = office.vendor()
    vendor.submit(vendor.lease(1).tasks[0], [blanket(2)])

    for class_id, outcome in [(0, (1, 0, 0)), (0, (0, 0, 1)), (1, (0, 1, 0))]:
        path = save(tmp_path / "labels/first.png", np.full((300, 400), class_id, np.uint8))
        done = import_labels(office.project, path)
        assert (done.new, done.replaced, done.unchanged) == outcome
        labels = stored(office.project)["first.png"]
        assert (labels[bought.slices] == 2).all() and (labels == class_id).sum() == 120_000 - 256
    assert sum((patch.labels != 255).sum() for patch in office.patches()) == 120_000
    assert office.rows(work.annotations) == 3
    assert office.counts() == {"done": 1, "withdrawn": 1}
    assert office.project.store.exists(image_key(office.ask(pool.get, 1).sha256))


def test_sparse_labels_leave_the_rest_of_their_image_for_sale(office, tmp_path):  # noqa: F811
    labels = np.full((300, 400), 255, np.uint8)
    labels[10:40, 20:90], labels[200:230, 300:330] = 0, 1
    import_labels(office.project, save(tmp_path / "labels/first.png", labels))
    assert office.ask(tasks.bought) == {1: [Region(10, 20, 40, 90), Region(200, 300, 230, 330)]}


def test_one_bad_file_stops_all_and_every_cause_is_named(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png", "1.png", "2.png"))
    frames = SQUARE, SQUARE.replace("A", "lorry"), SQUARE.replace("A", "van")
    with pytest.raises(BadInputError, match=r"(?s)nothing was imported.*'lorry'.*'van'"):
        import_labels(project, save(tmp_path / "x.xml", cvat_document(*frames)))
    assert stored(project) == {}
    project = start(tmp_path / "p", tmp_path / "images", names={"Lorry": "b", "van": None})
    import_labels(project, tmp_path / "x.xml")
    assert {name: ids[1, 1] for name, ids in stored(project).items()} == {"0.png": 0, "1.png": 1}


def test_ambiguous_and_conflicting_labels_are_refused(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "x/0.png", "y/0.png", "1.png"))
    with pytest.raises(BadInputError, match=r"fits several images.*x/0\.png.*y/0\.png"):
        import_labels(project, save(tmp_path / "x.xml", cvat_document(SQUARE)))
    save(tmp_path / "two/ann/1.png", np.zeros((8, 8), np.uint8))
    save(tmp_path / "two/gt/1.png", np.ones((8, 8), np.uint8))
    with pytest.raises(BadInputError, match=r"gt/1\.png: .* differently from .*ann/1\.png"):
        import_labels(project, tmp_path / "two")
    with pytest.raises(BadInputError, match="cereals ingest"):
        import_labels(project, save(tmp_path / "other/7.png", np.ones((8, 8), np.uint8)))


@pytest.mark.parametrize(
    ("names", "labels", "fill", "said"),
    [
        ("ab", {}, 255, "unlabelled"),
        (["a", "_Background_"], {}, 1, "_Background_"),
        ("ab", {"background": "b"}, 1, "b"),
    ],
)
def test_undrawn_pixels_are_background_only_where_there_is_one(tmp_path, names, labels, fill, said):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png", "1.png"), names, **labels)
    done = import_labels(project, save(tmp_path / "x.xml", cvat_document(SQUARE, "", SQUARE)))
    assert (done.new, done.undrawn, done.missing, done.undrawn_pixels) == (1, 1, ["2.png"], said)
    assert [(ids == fill).sum() for ids in stored(project).values()] == [64 - 9]


@pytest.mark.parametrize("layout", ["{split}/{role}/1.png", "{role}/{split}/1.png"])
def test_labels_never_land_on_a_namesake_of_their_image(tmp_path, layout):
    train, val = (layout.format(split=split, role="images") for split in ("train", "val"))
    noise(tmp_path, train), noise(tmp_path, val, size_hw=(8, 9))
    mask = save(tmp_path / layout.format(split="val", role="masks"), np.ones((8, 8), np.uint8))
    with pytest.raises(BadInputError, match="add the images first"):
        import_labels(start(tmp_path / "p", (tmp_path / train).parent), mask)


def test_object_with_only_a_box_is_never_background(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "x.png"), ["a", "background"])
    document = coco_document([(1, [flat(box(1, 1, 4, 4))]), (1, [])])
    assert import_labels(project, save(tmp_path / "x.json", document)).skipped_shapes == {"box": 1}
    assert stored(project)["x.png"].diagonal().tolist() == [255, 0, 0, 0, 1, 1, 1, 1]


def test_only_the_same_file_withdraws_labels_by_leaving_a_frame_empty(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png", "1.png"))
    import_labels(project, save(tmp_path / "job1.xml", cvat_document(SQUARE, "")))
    import_labels(project, save(tmp_path / "job2.xml", cvat_document("", SQUARE)))
    assert [*stored(project)] == ["0.png", "1.png"]
    assert import_labels(project, save(tmp_path / "job1.xml", cvat_document("", ""))).withdrawn == 1
    assert [*stored(project)] == ["1.png"]


@pytest.mark.parametrize("name", ["masks", "coco", "cvat", "labelme"])
def test_round_trip_gives_the_same_masks(tmp_path, name):
    files = ["a b+c%20é.png", "a.jpg", "a.png", "sub/a.jpg", "sub/more/a_seg.jpg"]
    images, names = noise(tmp_path / "images", *files), ["background", "b", "c"]
    first, second = start(tmp_path / "1", images, names), start(tmp_path / "2", images, names)
    random = np.random.default_rng(1)
    for file in files:
        labels = random.choice(np.array([0, 1, 2, 255], np.uint8), (8, 8))
        save(tmp_path / f"given/{file}.png", labels)
    import_labels(first, tmp_path / "given")
    assert export_labels(first, tmp_path / "out", name) == 5
    assert import_labels(first, tmp_path / "out").unchanged == 5
    assert import_labels(second, tmp_path / "out").format == name
    export_labels(second, tmp_path / "back")
    given, back = masks_in(tmp_path / "given"), masks_in(tmp_path / "back")
    assert [
        back[path]
        for path in (
            "a b+c%20é.png",
            "images/a.jpg.png",
            "images/a.png.png",
            "sub/a.png",
            "sub/more/a_seg.png",
        )
    ] == [given[f"{file}.png"] for file in files]


def test_export_of_two_sources_finds_its_images_again(tmp_path):
    noise(tmp_path, "images/1.png", "more/1.png", "more/rgb/1.png")
    project = start(tmp_path / "p", tmp_path / "images")
    import_labels(project, save(tmp_path / "1.png", np.ones((8, 8), np.uint8)))
    ingest(project, str(tmp_path / "more"))
    export_labels(project, tmp_path / "out")
    assert import_labels(project, tmp_path / "out").unchanged == 1


def test_labels_are_in_the_upright_frame(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "images/x.jpg", encoded(labeling.noise(8, 12), "JPEG", exif=exif))
    project = start(tmp_path / "p", tmp_path / "images")
    with pytest.raises(BadInputError, match=r"x\.png: the labels are 12×8 .* 8×12.*EXIF"):
        import_labels(project, save(tmp_path / "masks/x.png", np.ones((8, 12), np.uint8)))
    import_labels(project, save(tmp_path / "masks/x.png", np.ones((12, 8), np.uint8)))
    export_labels(project, tmp_path / "out")
    assert np.shape(masks_in(tmp_path / "out")["x.png"]) == (12, 8)


def test_export_neither_overwrites_an_image_nor_pairs_old_labels_with_new_pixels(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png"))
    import_labels(project, save(tmp_path / "x.xml", cvat_document(SQUARE)))
    with pytest.raises(UsageError, match="would overwrite"):
        export_labels(project, tmp_path / "images")
    ingest(project, str(noise(tmp_path / "images", "0.png", size_hw=(9, 9))))
    export_labels(project, tmp_path / "out")
    [name] = masks_in(tmp_path / "out")
    assert name.startswith("0.png.") and name != "0.png"


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("masks", "0.png"),
        ("coco", "annotations.json"),
        ("cvat", "annotations.xml"),
        ("labelme", "0.json"),
    ],
)
def test_export_replaces_only_what_it_wrote(tmp_path, name, file):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png"))
    import_labels(project, save(tmp_path / "x.xml", cvat_document(SQUARE)))
    assert [export_labels(project, tmp_path / "out", name) for _ in range(2)] == [1, 1]
    for folder in ("out", "originals"):
        own = save(tmp_path / folder / file, "mine")
        with pytest.raises(UsageError, match=f"would overwrite .*{folder}/{file}"):
            export_labels(project, tmp_path / folder, name)
        assert own.read_text() == "mine"


def test_withdrawn_labels_do_not_linger_in_an_export(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png", "1.png"))
    for frames in [(SQUARE, SQUARE), (SQUARE, "")]:
        import_labels(project, save(tmp_path / "x.xml", cvat_document(*frames)))
        export_labels(project, tmp_path / "out")
    assert [*masks_in(tmp_path / "out")] == ["0.png"]


@pytest.mark.parametrize("labels", [{}, {"values": {0: "b", 255: "c"}}])
def test_exported_masks_keep_their_classes_in_another_project(tmp_path, labels):
    first = start(tmp_path / "1", images := noise(tmp_path / "images", "0.png"))
    import_labels(first, save(tmp_path / "x.xml", cvat_document(SQUARE)))
    export_labels(first, tmp_path / "out")
    import_labels(second := start(tmp_path / "2", images, "cba", **labels), tmp_path / "out")
    assert stored(second)["0.png"].diagonal().tolist() == [255, 2, 2, 2, 255, 255, 255, 255]


def test_white_objects_on_black_never_pass_for_unlabelled(tmp_path):
    images = noise(tmp_path / "images", "0.png")
    mask = save(tmp_path / "masks/0.png", np.eye(8, dtype=np.uint8) * 255)
    with pytest.raises(BadInputError, match=r"only 0 and 255.*\{0: a, 255: b\}"):
        import_labels(start(tmp_path / "p", images, "ab"), mask)
    import_labels(project := start(tmp_path / "p", images, "ab", values={0: "a", 255: "b"}), mask)
    assert (stored(project)["0.png"] == np.eye(8)).all()


def test_white_is_never_dropped_unasked_among_many_coloured_classes(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png"), "ab")
    Office(project).do(classes.add, "c", "#123456")
    mask = save(tmp_path / "masks/0.png", np.eye(8, dtype=np.uint8) * 255)
    with pytest.raises(
        BadInputError, match=r"only 0 and 255.*\{0: a, 255: CLASS\}.*2: c, 255: null"
    ):
        import_labels(project, mask)


def test_a_colour_on_transparency_is_no_black_and_white_mask(tmp_path):
    project = Project.create(tmp_path / "p", [("road", "#804080"), ("car", None), ("sky", None)])
    ingest(project, str(noise(tmp_path / "images", "0.png")))
    rgba = np.eye(8, dtype=np.uint8)[..., None] * np.uint8([128, 64, 128, 255])
    import_labels(project, save(tmp_path / "masks/0.png", rgba))
    assert (stored(project)["0.png"] == np.where(np.eye(8), 0, 255)).all()


def test_labels_kept_elsewhere_never_land_on_another_clips_frame(tmp_path):
    noise(tmp_path / "clips", "monday/0.png", "friday/0.png", size_hw=(9, 9))  # of one length
    mask = save(tmp_path / "work/batch 1/masks/friday/0.png", np.ones((9, 9), np.uint8))
    with pytest.raises(BadInputError, match="add the images first"):
        import_labels(start(tmp_path / "p", tmp_path / "clips/monday"), mask)


def test_older_masks_beside_the_images_are_no_namesakes(tmp_path):
    project = start(tmp_path / "p", noise(tmp_path / "images", "0.png"))
    save(tmp_path / "drawn/0.png", np.zeros((8, 8), np.uint8))
    corrected = save(tmp_path / "corrected/drawn/0.png", np.ones((8, 8), np.uint8))
    assert import_labels(project, corrected).new == 1


def test_command_validates_on_all_or_on_a_share(tmp_path):
    images = noise(tmp_path / "images", *(f"{n}.png" for n in range(10)), size_hw=(32, 32))
    path = save(tmp_path / "x.xml", cvat_document(*[SQUARE] * 10, size_hw=(32, 32)))
    project = start(tmp_path / "p", images)
    assert "2 are for validation" in cereals(
        "import", path, "--validation", "20%", cwd=project.folder
    )
    assert import_labels(project, path, validation=0.2).validation == 2
    assert len(Office(project).ask(holdout.validation_ids)) == 2
    done = json.loads(cereals("import", "--validation", path, "--json", cwd=project.folder))
    assert (done["unchanged"], done["validation"]) == (10, 10)
    assert "10 images" in cereals("export", tmp_path / "out", cwd=project.folder)


@pytest.mark.parametrize("source", ["scenes", "objects", "dubai"])
def test_robot_through_the_gateway_gets_what_simulation_gets(tmp_path, request, source):
    if source == "dubai":
        folder = request.getfixturevalue("shared") / "data/dubai"
    else:
        generate_scenes(folder := tmp_path / "data", 2, 0, source)
    dataset = open_dataset(folder, Settings())
    desk = Office(start(tmp_path / "p", folder / "val", dataset.classes))
    regions = [
        Region(0, 0, 45, 45).shifted(y, x) for y in range(0, 136, 45) for x in range(0, 181, 45)
    ]
    whole = Region.whole(desk.ask(pool.get, 2).size_hw)
    with desk.stack:
        desk.open().publish(
            [
                planned(*regions[:3], clicks=99),
                *(planned(each, clicks=99) for each in regions[3:]),
                planned(whole, image=2, clicks=999),
            ]
        )
        stop = threading.Event()
        arguments = desk.address, desk.do(vendors.add, "robot"), dataset, stop
        (worker := threading.Thread(target=robot.work, args=arguments)).start()
        try:
            wait_for(lambda: desk.counts() == {"done": 19}, 60)
        finally:
            stop.set()
            worker.join()
    for got in desk.patches():
        simulated = make_patch(got.image, got.region, dataset.answer(got.image, got.region))
        assert (got.labels == simulated.labels).all() and got.clicks == simulated.clicks
        assert np.array_equal(got.vertices_xy, simulated.vertices_xy)


def test_dubai_as_published_needs_only_a_colour_map(shared, tmp_path):
    folder = shared / "data/dubai-as-published"
    with pytest.raises(BadInputError, match=r"undeclared colour .*#3c1098.*labels\.colours"):
        import_labels(start(tmp_path / "p", folder, [*DUBAI_COLOURS.values()][:5]), folder)
    project = start(tmp_path / "p", folder, [], colours=DUBAI_COLOURS)
    assert import_labels(project, folder).new == Office(project).ask(pool.count) == 27
    export_labels(project, tmp_path / "out")
    for mask in sorted(folder.glob("*/masks/*.png"))[::4]:
        colours = np.array(Image.open(mask).convert("RGB"))
        ids = np.array(Image.open(tmp_path / "out" / mask.parts[-3] / "images" / mask.name))
        for class_id, colour in enumerate([*DUBAI_COLOURS][:5]):
            assert ((colours == [*bytes.fromhex(colour)]).all(axis=2) == (ids == class_id)).all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("name", ["coco_instances", "coco_roboflow", "coco_stuff"])
def test_published_coco_files_agree_with_pycocotools(shared, tmp_path, name):
    folder = shared / "formats/datumaro/coco_dataset" / name
    import_labels(project := start(tmp_path, folder), folder)
    expected = {}
    for theirs in map(COCO, folder.rglob("*.json")):
        outlined = [entry for entry in theirs.anns.values() if entry["segmentation"]]
        for entry in sorted(outlined, key=lambda entry: -int(theirs.annToMask(entry).sum())):
            inside = theirs.annToMask(entry) > 0
            labels = expected.setdefault(
                theirs.imgs[entry["image_id"]]["file_name"], np.full(inside.shape, 255)
            )
            labels[inside] = "abc".index(theirs.cats[entry["category_id"]]["name"])
    np.testing.assert_equal(stored(project), expected)


CITY = "defaultcity_000001_000031_leftImg8bit.png"
PUBLISHED = [
    ("datumaro/cityscapes_dataset/dataset", TRAINING_NAMES, CITY, {14: 3}),
    ("datumaro/cityscapes_dataset/train_dataset", TRAINING_NAMES, CITY, {14: 3}),
    ("datumaro/cvat_dataset/for_images/export_project", ["label1"], "img0.jpg", {0: 8}),
    ("datumaro/cvat_dataset/for_images/export_task", ["label1"], "img0.jpg", {0: 8}),
    ("yolo-seg/yolov8_segmentation", ["label_2", "label_4"], "1.jpg", {0: 10, 1: 5}),
]


@pytest.mark.parametrize(("path", "names", "image", "pixels"), PUBLISHED)
def test_published_files_import(shared, tmp_path, path, names, image, pixels):
    folder = shared / "formats" / path
    import_labels(project := start(tmp_path, folder, names), folder)
    labels = stored(project)[image]
    assert {n: (labels == n).sum() for n in np.unique(labels[labels != 255])} == pixels


@pytest.mark.parametrize(
    ("path", "image", "size_hw"),
    [
        ("test_export_coco/data.json", "test_image1.jpg", (320, 500)),
        ("test_export_json_min/data.json", "example.png", (128, 128)),
        ("test_export_yolo/data_polygons.json", "000000000025.jpg", (426, 640)),
    ],
)
def test_published_label_studio_polygons_have_their_area(shared, tmp_path, path, image, size_hw):
    path, names = shared / "formats/label-studio-sdk" / path, ["airplane", "rectangle_label"]
    images = noise(tmp_path / "images", image, size_hw=size_hw)
    project = start(tmp_path / "p", images, names, names={"polygon_label": "airplane"})
    import_labels(project, path)
    results = json.loads(path.read_text())[0]["annotations"][0]["result"]
    [(x, y)] = [np.transpose(r["value"]["points"]) for r in results if "points" in r["value"]]
    area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 * np.prod(size_hw) / 100**2
    assert (stored(project)[image] == 0).sum() == pytest.approx(area, rel=0.03)


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("coco_dataset/coco_panoptic", "COCO panoptic"),
        ("voc_dataset/voc_dataset1", "undeclared colour"),
    ],
)
def test_published_files_of_other_kinds_are_refused_by_name(shared, tmp_path, path, cause):
    folder = shared / "formats/datumaro" / path
    with pytest.raises(BadInputError, match=cause):
        import_labels(start(tmp_path, folder), folder)


def test_every_pngsuite_image_ingests(shared, project):
    files = [*(shared / "formats/pngsuite").glob("*.png")]
    done = ingest(project, str(files[0].parent))
    assert (done.new + done.duplicates, done.set_aside) == (len(files), {})
