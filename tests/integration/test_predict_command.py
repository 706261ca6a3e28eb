import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from cereals.cli.commands.predict import app
from cereals_common.errors import BadInputError, NotFoundError, UsageError
from cereals_common.learning.train import train
from cereals_common.models.files import dump_model
from tests.support.models import Pictures

PICTURES = Pictures()


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    path.write_bytes(dump_model(train(PICTURES.job(), PICTURES.load).model))
    return path


@pytest.fixture
def images(tmp_path):
    (tmp_path / "images/day 1").mkdir(parents=True)
    Image.fromarray(PICTURES.pixels[1]).save(tmp_path / "images/day 1/a b+é.png")
    return tmp_path / "images"


def predict(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def masks(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.png"))


def test_masks_are_upright_and_named_after_their_images(model_file, images, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PICTURES.pixels[2])).save(images / "b.JPG", exif=exif, quality=95)
    result = predict(images, tmp_path / "out", "--model", model_file, "--json")
    assert json.loads(result.stdout) == {"masks": 2, "classes": ["a", "b", "c"], "failed": {}}
    assert (tmp_path / "out/class_names.txt").read_text() == "a\nb\nc\n"
    for name, truth in ("day 1/a b+é.png", PICTURES.masks[1]), ("b.png", PICTURES.masks[2]):
        assert (np.asarray(Image.open(tmp_path / "out" / name)) == truth).mean() > 0.93


def test_a_bad_image_is_named_and_the_rest_are_predicted(model_file, images, tmp_path):
    (images / "bad.png").write_text("text")
    result = predict(images, tmp_path / "out", "--model", model_file)
    assert isinstance(result.exception, BadInputError)
    assert "bad.png: empty, or not an image" in result.stderr
    assert masks(tmp_path / "out") == ["day 1/a b+é.png"]


def test_images_and_peoples_labels_are_never_overwritten(model_file, images):
    before = (images / "day 1/a b+é.png").read_bytes()
    assert isinstance(predict(images, images, "--model", model_file).exception, UsageError)
    assert (images / "day 1/a b+é.png").read_bytes() == before


def test_a_second_run_does_not_predict_on_its_own_masks(model_file, images):
    for _ in range(2):
        assert predict(images, images / "out", "--model", model_file).exit_code == 0
    assert masks(images / "out") == ["day 1/a b+é.png"]


def test_a_prediction_that_someone_corrected_is_kept(model_file, images, tmp_path):
    predict(images, tmp_path / "out", "--model", model_file)
    (mask := tmp_path / "out/day 1/a b+é.png").write_bytes(b"corrected")
    error = predict(images, tmp_path / "out", "--model", model_file).exception
    assert isinstance(error, UsageError) and mask.read_bytes() == b"corrected"


def test_one_file_is_enough(model_file, images, tmp_path):
    predict(images / "day 1/a b+é.png", tmp_path / "out", "--model", model_file)
    assert masks(tmp_path / "out") == ["a b+é.png"]


def test_a_project_without_a_model_says_how_to_get_one(project, images, tmp_path):
    error = predict(images, tmp_path / "out", "--project", project.folder).exception
    assert isinstance(error, NotFoundError) and "cereals train" in str(error)
    assert not (tmp_path / "out").exists()
