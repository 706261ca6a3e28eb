"""`python -m cereals.trainer MODEL_ID` fits a model that the ledger has ordered, on Ray Train."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from cereals.local_ray import local_ray
from cereals.trainer.worker import work
from cereals_common.errors import CerealsError, UnavailableError
from cereals_common.ledger import models
from cereals_common.project import Project

_RESTARTS = 3
_WAITS_FOR_ROOM = 10  # of a minute each; by default Ray Train waits for ever
# More than half, so that no two workers share a GPU, and less than all, so that a scorer may.
_GPU_SHARE = 0.75


def fit(project: Project, model_id: int) -> None:
    """Train the ordered model on Ray Train's workers, restarting them if they fail."""
    import ray
    from ray.train import ControllerError, FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    settings, gpus = project.settings.trainer, ray.cluster_resources().get("GPU", 0)
    gpu = gpus > 0 if settings.gpu == "auto" else settings.gpu
    if gpu and gpus < settings.workers and not project.settings.kubernetes.job_template:
        raise CerealsError(f"trainer.workers is {settings.workers}, but Ray has {gpus:g} GPUs")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # Not TorchTrainer, whose rendezvous listens on every interface without a token, and which
        # loads torch in two more processes.
        trainer = DataParallelTrainer(
            work,
            train_loop_config={"folder": project.folder, "model_id": model_id, "scratch": scratch},
            scaling_config=ScalingConfig(
                num_workers=settings.workers,
                use_gpu=gpu,
                resources_per_worker={"GPU": _GPU_SHARE} if gpu else {"CPU": 1},
                placement_strategy="PACK" if gpu else "SPREAD",  # a worker uses its node's cores
            ),
            run_config=RunConfig(
                name=f"model-{model_id}",
                storage_path=scratch,
                failure_config=FailureConfig(  # type: ignore[call-arg]  # typed as the older API's
                    max_failures=_RESTARTS, controller_failure_limit=_WAITS_FOR_ROOM - 1
                ),
            ),
        )
        try:
            result: Any = trainer.fit()
        except WorkerGroupError as error:
            raise _explain([*error.worker_failures.values()], str(error)) from None
        except ControllerError as error:
            if project.settings.kubernetes.job_template:  # a lost node's successor is slow to come
                raise UnavailableError(f"no workers came: {error.controller_failure}") from None
            raise CerealsError(
                f"Ray could not start {settings.workers} workers; see that the scorer's replicas "
                "(scorer.min_replicas, cpus and gpus) leave a core or a GPU for each. "
                f"{error.controller_failure}"
            ) from None
    if result.return_value:
        raise CerealsError(result.return_value)


def _explain(failures: list[Exception], report: str) -> CerealsError:
    """The error to show for failed workers: our own if any, as it breaks the others' links."""
    own = (failure for failure in failures if isinstance(failure, CerealsError))
    return next(own, None) or CerealsError(
        f"training failed {_RESTARTS + 1} times: {report}\nIf a worker was killed, it most likely "
        "lacked memory: give it more, or lower training.memory_mb or training.batch_crops"
    )


def main(model_id: int) -> None:
    """Train a model of the project in `CEREALS_PROJECT`, unless it is trained already."""
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
    project = Project.open(Path(os.environ.get("CEREALS_PROJECT", ".")))
    # A fit can outlive the coordinator that launched it; the next one then only waits for it.
    with project.ledger.exclusive("trainer"):
        with project.ledger.read() as tx:
            if models.get(tx, model_id).key:
                return
        with local_ray(project.settings.trainer.workers):
            fit(project, model_id)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    except CerealsError as error:
        print(error)
        sys.exit(os.EX_TEMPFAIL if isinstance(error, UnavailableError) else 1)
