"""Folders laid out as public sets and labelling tools lay them out."""

import json

import numpy as np
import pytest
from PIL import Image

from cereals_common.data.dataset import open_dataset
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.data.sources import Patterns
from cereals_common.errors import BadInputError, UsageError
from cereals_common.project import Project
from cereals_common.settings import Settings
from tests.support.commands import cereals
from tests.support.drawing import box, coco_document, flat, save
from tests.support.importing import SIZE, block, photo, start, stored

# An image, its mask, and any other pictures of it. The number of each is put for #.
LAYOUTS = {
    "ADE20K": "images/training/ADE_train_#.jpg annotations/training/ADE_train_#.png",
    "ADE20K full": "a/ADE_train_#.jpg a/ADE_train_#_seg.png a/ADE_train_#_parts_1.png",
    "BDD": "images/10k/train/b1c#-6f7d.jpg labels/sem_seg/masks/train/b1c#-6f7d_train_id.png",
    "BUSI": "benign/benign(#).png benign/benign(#)_mask.png",
    "CamVid": "train/0001TP_#.png train_labels/0001TP_#_L.png",
    "Carvana": "train/0cdf#_01.jpg train_masks/0cdf#_01_mask.gif",
    "CHASE": "Image_#L.jpg Image_#L_1stHO.png",
    "COCO-Stuff": "train2017/00#.jpg stuffthingmaps/train2017/00#.png",
    "DeepCrack": "train_img/#-1.jpg train_lab/#-1.png",
    "DeepGlobe": "train/#_sat.jpg train/#_mask.png",
    "DRIVE": "training/images/#_training.tif training/1st_manual/#_manual1.gif",
    "DSB": "00a#/images/00a#.png 00a#/masks/f3#e.png",
    "FloodNet": "train/train-org-img/#.jpg train/train-label-img/#_lab.png",
    "Inria": "train/images/austin#.tif train/gt/austin#.tif",
    "ISIC": "ISIC_Input/ISIC_#.jpg ISIC_Training_GroundTruth/ISIC_#_segmentation.png",
    "keras": "images_prepped_train/#.png annotations_prepped_train/#.png",
    "KITTI": "image_2/#_10.png semantic/#_10.png instance/#_10.png",
    "LabelMe": "JPEGImages/#.jpg SegmentationClass/#.png SegmentationClassVisualization/#.jpg",
    "LabelMe folders": "#_json/img.png #_json/label.png #_json/label_viz.png",
    "LandCover.ai": "output/M-33-7_#.jpg output/M-33-7_#_m.png",
    "LIP": "train_images/#_4.jpg train_segmentations/#_4.png",
    "LoveDA": "Train/Urban/images_png/#.png Train/Urban/masks_png/#.png",
    "magnetic tile": "MT_Crack/Imgs/exp1_num_#.jpg MT_Crack/Imgs/exp1_num_#.png",
    "Mapillary": "images/x#Q.jpg v2.0/labels/x#Q.png v2.0/instances/x#Q.png v2.0/panoptic/x#Q.png",
    "mmsegmentation": "img_dir/train/#.jpg ann_dir/train/#.png",
    "MVTec": "bottle/faulty/broken/#.png bottle/ground_truth/broken/#_mask.png",
    "nnU-Net": "imagesTr/case_#_0000.png labelsTr/case_#.png",
    "Oxford pets": "images/pug_#.jpg annotations/trimaps/pug_#.png",
    "Potsdam": "2_Ortho_RGB/top_2_#_RGB.tif 5_Labels_all/top_2_#_label.tif",
    "prefixes": "all/image_#.png all/mask_#.png",
    "SegNet": "train/#.png trainannot/#.png",
    "Supervisely": "img/#.jpg masks_machine/#.png masks_human/#.png masks_instances/#/car_0.png",
    "unnamed": "A/#.png B/#.png",
    "VOC": "JPEGImages/2007_#.jpg SegmentationClass/2007_#.png SegmentationObject/2007_#.png",
    "xView2": "images/fire_#_pre_disaster.png targets/fire_#_pre_disaster_target.png",
}
OVERLAYS = ("Visualization", "_viz", "_human")


def write(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def pool_and_masks(folder, project, **options):
    found = ingest(project, str(folder), retry=True, **options)
    return found.new + found.unchanged, len(found.masks)


@pytest.mark.parametrize("name", LAYOUTS)
def test_known_layout_is_ingested_imported_and_replayed(tmp_path, name):
    root, (image, mask, *extras) = tmp_path / "set", LAYOUTS[name].split()
    for n in (11, 12, 13):
        write(root / image.replace("#", str(n)), photo(n))
        write(root / mask.replace("#", str(n)), block(n, value=2) + block(40))
        for extra in extras:
            is_overlay = any(word in extra for word in OVERLAYS)
            write(root / extra.replace("#", str(n)), photo(n) // 2 if is_overlay else block(n, 77))
    project = Project.create(tmp_path / "p", [(name, None) for name in "abc"])

    assert pool_and_masks(root, project) == (3, 3 + 3 * len(extras))
    assert import_labels(project, root).new == 3
    save(root / "classes.txt", "a\nb\nc")
    dataset = open_dataset(root, Settings())
    assert len(dataset.train) + len(dataset.val) == 3
    if name != "LabelMe folders":  # whose images all have one name
        for n in (11, 12, 13):
            labels = stored(project)[image.replace("#", str(n)).rpartition("/")[2]]
            assert (labels == block(n, value=2) + block(40)).all()


def test_photos_stay_whatever_they_are_called(tmp_path, project):
    on_white = np.pad(photo(0, (20, 20)), ((38, 38), (38, 38), (0, 0)), constant_values=255)
    for n, folder in enumerate(["with_mask", "wine labels", "mask", "targets"]):
        write(tmp_path / f"set/{folder}/1.png", np.roll(on_white, n, 0))
        write(tmp_path / f"set/{folder}/2.jpg", photo(folder))
    for path in ["other/1.png", "other/2.jpg", "cars/ford_gt.png", "cars/ford.png", "gt/2.png"]:
        write(tmp_path / "set" / path, photo(path))
    write(tmp_path / "set/gt/1.png", np.zeros((*SIZE, 3), np.uint8))  # a blank first frame
    assert pool_and_masks(tmp_path / "set", project) == (14, 0)


def test_a_rescan_obeys_the_saved_layout_and_judges_only_new_series(tmp_path, project):
    root = tmp_path / "set"
    write(root / "A/1.png", photo(1)), write(root / "B/1.png", block(1))
    assert pool_and_masks(root, project) == (1, 1)
    write(root / "A/2.png", block(2)), write(root / "B/2.png", photo(2))
    write(root / "C/1.png", block(3))

    found = ingest(project, str(root))
    assert (found.new, found.unchanged, found.masks) == (1, 1, ["C/1.png"])
    assert found.layout["images"] == {"A/{stem}.png": 1}


def test_patterns_overrule_the_guess_and_are_kept(tmp_path, project):
    root = tmp_path / "set"
    write(root / "scans/1.png", photo(1)), write(root / "masks/1.png", block(1))
    assert pool_and_masks(root, project, patterns=Patterns(images="*")) == (2, 0)
    assert pool_and_masks(root, project) == (2, 0)
    assert pool_and_masks(root, project, patterns=Patterns(images="scans/*")) == (1, 1)
    assert pool_and_masks(root, project, patterns=Patterns("", "")) == (1, 1)
    with pytest.raises(UsageError, match=r"\{name\}; a pattern may have"):
        ingest(project, str(root), patterns=Patterns("{name}.png"))


def test_patterns_pair_any_names_and_choose_among_annotators(tmp_path):
    write(tmp_path / "images/left-7-v2.jpg", photo(1))
    write(tmp_path / "drawn/ann/R7.png", block(1)), write(tmp_path / "drawn/bob/R7.png", block(2))
    project, labels = start(tmp_path / "p", tmp_path / "images"), tmp_path / "drawn"
    with pytest.raises(BadInputError, match="--labels"):
        import_labels(project, labels)
    with pytest.raises(UsageError, match="no file"):
        import_labels(project, labels, patterns=Patterns("eve/{stem}.png"))
    with pytest.raises(BadInputError, match="differently"):
        import_labels(project, labels, patterns=Patterns("R{stem}.png", "left-{stem}-v2.jpg"))
    done = import_labels(
        project, labels, patterns=Patterns("bob/R{stem}.png", "left-{stem}-v2.jpg")
    )
    assert (done.new, done.passed_over) == (1, {".png": 1})
    assert import_labels(project, labels).unchanged == 1
    assert (stored(project)["left-7-v2.jpg"] == block(2)).all()


@pytest.mark.parametrize(
    "form", ["{c}/a.png", "a_{c}.png", "a/{c}.png", "{c}_masks/a.jpg", "a_{c}_mask.png"]
)
def test_one_file_a_class_makes_one_label_with_the_smaller_on_top(tmp_path, form):
    write(tmp_path / "images/a.jpg", photo(1))
    road = np.pad(np.full((32, 48), 255, np.uint8), ((0, 16), (0, 16)))
    write(tmp_path / "m" / form.format(c="road"), road)
    write(tmp_path / "m" / form.format(c="fire_engine"), block(8, 255))
    project = start(tmp_path / "p", tmp_path / "images", ["background", "fire engine", "road"])
    import_labels(project, tmp_path / "m")
    assert (stored(project)["a.jpg"] == np.where(block(8), 1, road // 255 * 2)).all()


def test_folders_named_like_classes_do_not_change_masks_of_ids(tmp_path):
    for name in "bc":
        write(tmp_path / f"set/images/{name}/{name}1.jpg", photo(name))
        write(tmp_path / f"set/masks/{name}/{name}1.png", block(1) + block(30, 2))
    import_labels(project := start(tmp_path / "p", tmp_path / "set"), tmp_path / "set")
    assert [(ids == block(1) + block(30, 2)).all() for ids in stored(project).values()] == [1, 1]


@pytest.mark.parametrize(
    "names", [("a_mask", "a_mask_1"), ("a_1", "a_2"), ("a/masks/x", "a/masks/y")]
)
def test_several_masks_of_an_image_are_joined_unless_they_compete(tmp_path, names):
    write(tmp_path / "images/a.jpg", photo(1))
    project = start(tmp_path / "p", tmp_path / "images", "ab", values={0: "a", 255: "b"})
    write(tmp_path / f"m/{names[0]}.png", block(1, 255))
    write(tmp_path / f"m/{names[1]}.png", block(2, 255))
    with pytest.raises(BadInputError, match="differently"):
        import_labels(project, tmp_path / "m")
    write(tmp_path / f"m/{names[1]}.png", block(30, 255))
    import_labels(project, tmp_path / "m")
    assert (stored(project)["a.jpg"] == block(1) + block(30)).all()


def test_a_numbered_mask_beside_the_first_is_asked_about(tmp_path):
    write(tmp_path / "images/x.jpg", photo(1))
    write(tmp_path / "masks/x.png", block(1)), write(tmp_path / "masks/x_1.png", block(30))
    project, masks = start(tmp_path / "p", tmp_path / "images"), tmp_path / "masks"
    with pytest.raises(BadInputError, match=r"x_1\.png: it may be a second mask"):
        import_labels(project, masks)
    for pattern, labels in [("*.png", block(1) + block(30)), ("{stem}.png", block(1))]:
        import_labels(project, masks, patterns=Patterns(pattern))
        assert (stored(project)["x.jpg"] == labels).all()


@pytest.mark.parametrize(
    ("photos", "masks", "layers"),
    [
        ("train/images", "train/masks", ["train/origin"]),
        ("day", "out/day", ["out/origin/day", "out/uncertainty/day"]),
        ("origin", "masks", []),
    ],
)
def test_an_exports_layers_are_neither_images_nor_labels(tmp_path, project, photos, masks, layers):
    root = tmp_path / "set"
    save(root / ("out" if photos == "day" else "") / "class_names.txt", "x")
    write(root / photos / "1.png", photo(1)), write(root / masks / "1.png", block(1))
    for layer in layers:
        write(root / layer / "1.png", block(1) if "origin" in layer else photo(2)[..., 0])
    assert ingest(project, str(root)).layout["images"] == {f"{photos}/{{stem}}.png": 1}


def test_roboflow_masks_find_the_originals(tmp_path):
    write(tmp_path / "photos/a b.jpg", photo(1))
    write(tmp_path / "train/a_b_jpg.rf.0f3a.jpg", photo(1))
    write(tmp_path / "train/a_b_jpg.rf.0f3a_mask.png", block(1))
    done = import_labels(start(tmp_path / "p", tmp_path / "photos"), tmp_path / "train")
    assert done.new == 1


def test_an_outgrown_classes_file_does_not_hide_a_new_class(tmp_path):
    write(tmp_path / "images/a.jpg", photo(1)), write(tmp_path / "masks/a.png", block(1, 2))
    save(tmp_path / "classes.txt", "a\nb")
    assert import_labels(start(tmp_path / "p", tmp_path / "images"), tmp_path / "masks").shares["c"]


def test_mask_of_a_missing_image_stays_off_one_with_a_shorter_name(tmp_path):
    write(tmp_path / "images/a.jpg", photo(1)), write(tmp_path / "images/b.jpg", photo(2))
    write(tmp_path / "masks/a_flipped.png", block(1)), write(tmp_path / "masks/b.png", block(1))
    done = import_labels(start(tmp_path / "p", tmp_path / "images"), tmp_path / "masks")
    assert (done.new, done.missing) == (1, ["a_flipped"])


@pytest.mark.parametrize(
    "files",
    [("clip2/0001.jpg", "0002.jpg"), ("night\\0001.jpg", "clip1\\0002.jpg")],
)
def test_labels_stay_off_another_clips_frame(tmp_path, files):
    for n in (1, 2):
        write(tmp_path / f"clip1/000{n}.jpg", photo(n))
    document = coco_document([(2, [flat(box(1, 1, 9, 9))])], SIZE, files=files)
    project = start(tmp_path / "p", tmp_path / "clip1")
    assert import_labels(project, save(tmp_path / "x/x.json", document)).missing == [files[0]]
    assert stored(project) == {}


@pytest.mark.parametrize(
    ("change", "fits"),
    [
        (lambda pixels: np.array(Image.fromarray(pixels).resize((96, 96))), True),
        (lambda pixels: np.pad(pixels, ((1, 1), (0, 0), (0, 0))), False),
        (lambda pixels: pixels[:, ::-1], False),
    ],
    ids=["stretched", "padded", "flipped"],
)
def test_labels_of_a_changed_copy_go_to_the_original_only_if_it_was_scaled(tmp_path, change, fits):
    write(tmp_path / "photos/a.jpg", photo(1))
    write(tmp_path / "export/train/images/a_jpg.rf.0f3a.jpg", change(photo(1)))
    save(tmp_path / "export/train/labels/a_jpg.rf.0f3a.txt", "1 0 0 .5 0 .5 .5 0 .5")
    project = start(tmp_path / "p", tmp_path / "photos")
    if fits:
        assert import_labels(project, tmp_path / "export").shares["b"] == 0.25
    else:
        with pytest.raises(BadInputError, match="padded, cropped or augmented"):
            import_labels(project, tmp_path / "export")


def test_dry_run_shows_everything_and_stores_nothing(tmp_path):
    write(tmp_path / "set/images/a.jpg", photo(1)), write(tmp_path / "set/gt/a.png", block(1))
    save(tmp_path / "set/notes.pdf", "")
    project = start(tmp_path / "p", tmp_path / "set")
    kept = [*project.store.list("")]

    said = cereals("import", tmp_path / "set", "--dry-run", cwd=project.folder)
    for line in ["gt/{stem}.png (1)", "Would import masks: 1", "8.3%", ".pdf (1)", "contact-sheet"]:
        assert line in said
    assert (stored(project), [*project.store.list("")]) == ({}, kept)
    assert Image.open(project.folder / "import-contact-sheet.png").width > 1000
    done = json.loads(cereals("import", tmp_path / "set", "--json", cwd=project.folder))
    assert done["shares"] == pytest.approx({"a": 11 / 12, "b": 1 / 12, "c": 0})
