"""`python -m cereals.sweeper REQUEST` sweeps a project's labels, as a RayJob does."""

import os
import sys
from pathlib import Path

from cereals.sweeper.job import SweepJob
from cereals.sweeper.tuning import sweep
from cereals_common.errors import CerealsError
from cereals_common.experiments.sweep import SweepRequest
from cereals_common.project import Project

if __name__ == "__main__":
    try:
        project = Project.open(Path(os.environ.get("CEREALS_PROJECT", ".")))
        sweep(SweepJob.of_project(project, SweepRequest.model_validate_json(sys.argv[1])))
    except CerealsError as error:
        sys.exit(str(error))
