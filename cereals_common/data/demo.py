"""A throwaway project made from a labelled set."""

import os
from pathlib import Path

from cereals_common.data.dataset import Dataset
from cereals_common.data.importing import import_labels
from cereals_common.data.ingest import ingest
from cereals_common.errors import UsageError
from cereals_common.ledger import pool
from cereals_common.project import Project
from cereals_common.settings import SETTINGS_FILE

_SETTINGS = "gateway: {port: 0}\nconsole: {port: 0}\ntasks: {check_share: 0}\n"
"""Any free ports, and no paid checks of a robot that copies the true labels."""


def demo_project(folder: Path, path: Path, dataset: Dataset) -> Project:
    """Make a project whose pool is a dataset's images, and import its validation labels."""
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / SETTINGS_FILE).exists():
        (folder / SETTINGS_FILE).write_text(_SETTINGS)
    project = Project.create(folder, [(name, None) for name in dataset.classes])
    with project.ledger.read() as tx:
        if pool.count(tx):
            raise UsageError(
                f"the ledger at {project.ledger.engine.url} already holds a project; give the demo "
                "a new one, or go on with `cereals run --robot DATASET`"
            )
    for images in filter(None, (dataset.train, dataset.val)):
        ingest(project, os.path.commonpath([Path(image.uri).parent for image in images]))
    if dataset.val:
        import_labels(project, path, validation=1, only={image.sha256 for image in dataset.val})
    return project
