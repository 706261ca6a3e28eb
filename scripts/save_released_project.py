"""Saves a small project as tests/released/VERSION.zip, which every later release must open.

Beside the project is what this release reads from it.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from cereals_common.data.dataset import open_dataset
from cereals_common.data.demo import demo_project
from cereals_common.experiments.scenes import generate_scenes
from cereals_common.settings import load_settings
from cereals_common.storage.release import VERSION
from tests.support.commands import write_settings
from tests.support.direct import direct_coordinator, robot_working, wait_until_answered
from tests.support.models import TINY
from tests.support.released import contents
from tests.support.servers import ROOT

with tempfile.TemporaryDirectory() as scratch:
    scenes, folder = Path(scratch, "scenes"), Path(scratch, "project")
    generate_scenes(scenes, 8, seed=0, size_hw=(64, 96))
    write_settings(
        folder,
        cache_dir="../cache",
        selection={"region_size": 24},
        training=TINY["training"] | {"self_training": False},  # one model file, not two
        round={"returned_share": 1},
        retention={"rounds": 1},
        price={"currency": "USD", "fee": 0.05, "per_click": 0.002},
        budget={"total": "100 money", "round": "0.5 money"},
    )
    dataset = open_dataset(scenes, load_settings(folder))
    project = demo_project(folder, scenes, dataset)
    with direct_coordinator(project) as coordinator:
        with robot_working(project, dataset):
            coordinator.run(1)
            wait_until_answered(project)
        coordinator.run(1)  # its tasks stay queued
    (folder / "contents.json").write_text(json.dumps(contents(project), indent=1))
    project.ledger.close()
    for leftover in [*project.state.glob("*token"), *project.state.glob("*.lock")]:
        leftover.unlink()
    shutil.rmtree(project.state / "store/checkpoints", ignore_errors=True)
    shutil.make_archive(str(ROOT / "tests/released" / VERSION), "zip", folder)
