import csv
import json

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from typer.testing import CliRunner

from cereals.cli.commands.export import app
from cereals_common.data.dataset import open_dataset
from cereals_common.data.export_dataset import export_dataset
from cereals_common.data.export_points import export_points
from cereals_common.data.exporting import export_labels
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.errors import NotFoundError, UsageError
from cereals_common.ledger import classes
from cereals_common.project import Project
from cereals_common.settings import Settings
from tests.support.labeling import answer, embedded, lease_sheets, sheet  # noqa: F401

NAMES = ["no", "=1+1", "ç: 'x'"]
SIZE_HW = (24, 32)


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)


def noise(seed, size_hw=SIZE_HW):
    return np.random.default_rng(seed).integers(0, 256, (*size_hw, 3), np.uint8)


def mask(seed):
    return np.random.default_rng(seed).choice(np.array([0, 1, 2, 255], np.uint8), SIZE_HW)


def read(path):
    return np.asarray(Image.open(path))


def rows_of(folder):
    return [*map(json.loads, (folder / "metadata.jsonl").read_text().splitlines())]


@pytest.fixture
def start(tmp_path):
    """Makes a project from the images below `pool`, and these, which each get a mask."""
    projects = []

    def start(*names):
        for seed, name in enumerate(names):
            if not (tmp_path / "pool" / name).exists():
                save(tmp_path / "pool" / name, noise(seed))
            save((tmp_path / "labels" / name).with_suffix(".png"), mask(seed))
        projects.append(Project.create(tmp_path / "project", [(name, None) for name in NAMES]))
        ingest(projects[-1], str(tmp_path / "pool"))
        if names:
            import_labels(projects[-1], tmp_path / "labels")
        return projects[-1]

    yield start
    for project in projects:
        project.ledger.close()


def test_dataset_splits_the_labelled_images_and_names_the_classes(start, tmp_path):
    save(tmp_path / "pool/unlabelled.png", noise(9))
    project, out = start("a.jpg", "b.png", "night/c.png"), tmp_path / "out"
    import_labels(project, tmp_path / "labels/night/c.png", validation=1)
    summary = export_dataset(project, out)

    assert (summary.train, summary.val, summary.val_chosen_here) == (2, 1, False)
    assert (out / "train/images/a.jpg").read_bytes() == (tmp_path / "pool/a.jpg").read_bytes()
    [row] = rows_of(out / "val")
    assert np.array_equal(read(out / "val" / row["file_name"]), noise(2))
    assert np.array_equal(read(out / "val" / row["label_file_name"]), mask(2))
    assert np.array_equal(read(out / "val/origin/c.png"), mask(2) != 255)
    assert row["source"].endswith("pool/night/c.png") and row["people"] == (mask(2) != 255).sum()
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == dict(enumerate(NAMES))
    assert [*json.loads((out / "id2label.json").read_text()).values()] == NAMES
    again = open_dataset(out, Settings())
    assert ([*again.classes], len(again.train), len(again.val)) == (NAMES, 2, 1)


def test_dataset_keeps_namesakes_apart_and_images_as_they_were_labelled(start, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "pool/turned.jpg", noise(7, SIZE_HW[::-1]), exif=exif)
    project = start("one/x.png", "two/X.png", "turned.jpg")
    summary = export_dataset(project, out := tmp_path / "out")

    assert (summary.train, summary.val, summary.val_chosen_here) == (2, 1, True)
    rows = {
        row["source"].partition("pool/")[2]: [
            read(out / split / row[key]) for key in ("file_name", "label_file_name")
        ]
        for split in ("train", "val")
        for row in rows_of(out / split)
    }
    for seed, name in enumerate(("one/x.png", "two/X.png")):
        np.testing.assert_equal(rows[name], [noise(seed), mask(seed)])
    assert np.array_equal(rows["turned.jpg"][0], np.rot90(read(tmp_path / "pool/turned.jpg"), -1))


def test_an_image_that_moves_to_validation_leaves_the_training_split(start, tmp_path):
    project, out = start("a.png", "b.png", "c.png", "d.png"), tmp_path / "out"
    for name in "ab":
        import_labels(project, tmp_path / f"labels/{name}.png", validation=1)
        export_dataset(project, out)
    assert sorted(path.stem for path in out.glob("train/*/*")) == [*"cccddd"]
    (out / "data.yaml").write_text("mine")
    with pytest.raises(UsageError, match=r"would overwrite .*data\.yaml"):
        export_dataset(project, out)


def test_dataset_without_labels_is_refused(start, tmp_path):
    save(tmp_path / "pool/a.png", noise(0))
    with pytest.raises(NotFoundError, match="no labels yet"):
        export_dataset(start(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_coco_marks_only_unlabelled_pixels_as_a_crowd(start, tmp_path):
    export_labels(start("a.png"), tmp_path / "out", "coco")
    written = COCO(tmp_path / "out/annotations.json")
    trained_on = written.loadAnns(written.getAnnIds(iscrowd=False))
    assert [entry["category_id"] for entry in trained_on] == [1, 2, 3]
    for entry in trained_on:
        assert np.array_equal(written.annToMask(entry), mask(0) == entry["category_id"] - 1)
    assert len(written.getAnnIds(iscrowd=True)) == 1


def test_answers_label_single_pixels_by_vote_and_are_all_in_the_table(embedded, tmp_path):  # noqa: F811
    office = embedded.open()
    image = office.add_image("=cmd.png", noise(1))
    office.do(classes.rename, "b", "+b")
    client, points = office.vendor(), [(image.id, 2, 3), (image.id, 5, 30), (1, 0, 0)]
    for given in ([1, 0, "unsure"], [1, 2, "unsure"], [0, "unsure", 2]):
        office.publish([sheet(*points)])
        answer(client, lease_sheets(client).tasks[0], given)

    assert export_labels(office.project, tmp_path / "masks") == 2
    expected = np.full(SIZE_HW, 255)
    expected[2, 3] = 1
    assert np.array_equal(read(tmp_path / "masks/=cmd.png"), expected)
    assert read(tmp_path / "masks/first.png")[0, :2].tolist() == [2, 255]

    assert export_points(office.project, tmp_path / "table") == 9
    with (tmp_path / "table/points.csv").open(encoding="utf-8-sig") as file:
        assert [*csv.reader(file)][:4] == [
            ["image", "x", "y", "class_id", "class", "split", "weight"],
            ["'=cmd.png", "3", "2", "1", "'+b", "train", "1.0"],
            ["'=cmd.png", "30", "5", "0", "a", "train", "1.0"],
            ["first.png", "0", "0", "255", "", "train", "1.0"],
        ]


@pytest.mark.parametrize("options", ["--format yolo", "--confident", "--format points --inpainted"])
def test_options_that_do_not_go_together_are_refused(options):
    assert isinstance(CliRunner().invoke(app, ["out", *options.split()]).exception, UsageError)
