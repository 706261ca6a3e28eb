"""Other makers' trainers on our exports, by the lines in the docs.

CEREALS_TEST_TRAINERS names the Python of an environment with ultralytics, faster-coco-eval,
transformers, datasets and accelerate.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cereals_common.data.dataset import open_dataset
from cereals_common.data.demo import demo_project
from cereals_common.data.export_dataset import export_dataset
from cereals_common.data.exporting import export_labels
from cereals_common.data.importing import import_labels
from cereals_common.settings import Settings

pytestmark = pytest.mark.long
OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}


@pytest.fixture
def labelled(tmp_path, scenes):
    project = demo_project(tmp_path / "project", scenes, open_dataset(scenes, Settings()))
    import_labels(project, scenes / "train")
    yield project
    project.ledger.close()


@pytest.fixture
def run(tmp_path):
    if not (python := os.environ.get("CEREALS_TEST_TRAINERS")):
        pytest.skip("CEREALS_TEST_TRAINERS does not name a Python with the trainers")
    homes = dict.fromkeys(("YOLO_CONFIG_DIR", "HF_HOME"), str(tmp_path))
    (tmp_path / "Ultralytics").mkdir()
    font = next(Path(python).parents[1].rglob("DejaVuSans.ttf"))  # or it would download one
    shutil.copy(font, tmp_path / "Ultralytics/Arial.ttf")

    def run(lines):
        options = {"cwd": tmp_path, "env": os.environ | OFFLINE | homes, "text": True}
        ended = subprocess.run([python, "-c", lines], capture_output=True, **options)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    return run


def documented(heading):
    page = (Path(__file__).parents[2] / "docs/exports.md").read_text()
    return re.search(rf"(?s)### {heading}\n.*?```python\n(.*?)```", page)[1]


def test_ultralytics_trains_on_the_dataset(labelled, run, tmp_path):
    export_dataset(labelled, tmp_path / "set")
    said = run(documented("Ultralytics"))
    assert all(f"{count} images, 0 missing masks, 0 corrupt" in said for count in (24, 6))
    assert "1 epochs completed" in said


def test_hugging_face_trains_on_the_dataset(labelled, run, tmp_path):
    export_dataset(labelled, tmp_path / "set")
    said = run(documented("Hugging Face") + "print(splits.num_rows)")
    assert re.search(r"'eval_loss': '?\d", said) and "{'train': 24, 'validation': 6}" in said


def test_ultralytics_converts_every_coco_mask(labelled, run, tmp_path):
    export_labels(labelled, tmp_path / "coco", "coco")
    run(
        "from ultralytics.data.converter import convert_coco\n"
        "convert_coco('coco', 'yolo', use_segments=True, cls91to80=False)"
    )
    lines = [
        line for file in tmp_path.glob("yolo/**/*.txt") for line in file.read_text().splitlines()
    ]
    assert len(lines) == (tmp_path / "coco/annotations.json").read_text().count('"iscrowd": 0') > 30
