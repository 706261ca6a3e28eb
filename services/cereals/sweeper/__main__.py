"""`python -m cereals.sweeper REQUEST` sweeps a project's labels, as a RayJob does."""

import os
import sys
from pathlib import Path

from cereals.sweeper.job import Job
from cereals.sweeper.tuning import sweep
from cereals_common.errors import CerealsError
from cereals_common.project import Project
from cereals_common.sweeping.contest import Request

if __name__ == "__main__":
    try:
        project = Project.open(Path(os.environ.get("CEREALS_PROJECT", ".")))
        sweep(Job.of_project(project, Request.model_validate_json(sys.argv[1])))
    except CerealsError as error:
        sys.exit(str(error))
