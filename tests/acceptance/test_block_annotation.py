"""Dense labels from half the blocks, through Ray Train and Ray Serve."""

import json

import numpy as np
from PIL import Image

from cereals_common.data.dataset import open_dataset
from cereals_common.inpainting.study import truth_of
from cereals_common.settings import Settings
from tests.support.commands import cereals, status_of, write_settings
from tests.support.watched import Watched


def test_imported_checkerboards_are_inpainted_to_the_agreement_asked(tmp_path, scenes):
    dataset, truths = open_dataset(scenes, Settings()), {}
    rows, columns = np.indices((96, 128)) // 16
    hinted = (rows + columns) % 2 == 0
    (tmp_path / "masks").mkdir()
    for image in dataset.train:
        name = image.uri.rpartition("/")[2].replace(".jpg", ".png")
        truths[name] = truth_of(dataset, image)
        Image.fromarray(np.where(hinted, truths[name], np.uint8(255))).save(
            tmp_path / "masks" / name
        )
    write_settings(tmp_path, trainer={"workers": 2})
    cereals("init", tmp_path, "--classes", scenes / "classes.txt")
    cereals("ingest", scenes / "train/images", cwd=tmp_path)
    cereals("import", "masks", cwd=tmp_path)

    with Watched(tmp_path, "inpaint", "--agreement", 0.95, "--json") as inpaint:
        output = inpaint.finish()
    summary = json.loads(output[output.rindex('{\n  "images"') :])
    cereals("export", "dense", "--inpainted", cwd=tmp_path)

    truth = np.array([*truths.values()])
    dense, origin = (
        np.array([Image.open(tmp_path / folder / name) for name in truths])
        for folder in ("dense", "dense/origin")
    )
    assert (origin[:, hinted] == 1).all() and np.array_equal(dense[:, hinted], truth[:, hinted])
    assert summary["kept"] == (origin == 2).sum() > truth.size / 4
    assert 0.94 < (dense == truth)[origin == 2].mean() < 0.98
    assert status_of(tmp_path)["miou"] is None
