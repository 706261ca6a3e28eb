"""A sweep on Ray Tune."""

import logging
import math
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from cereals.local_ray import local_ray
from cereals.sweeper.job import SweepJob, prepare, run_trial, time_trials
from cereals_common.errors import CerealsError
from cereals_common.experiments.sweep import SweepBudgets, SweepResult, decide
from cereals_common.settings.selection import SelectionSettings

Report = Callable[[str, int, int], None]

_TRIAL_BYTES = 3e9
_TRIALS_PER_GPU = 4
_ENVIRONMENT = {
    # Tune would take Ctrl-C for the end of one search, and the sweep would go on.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints on stdout, however quiet it is told to be
}


@dataclass(frozen=True)
class TrialResources:
    cpus: int
    gpus: float


def trial_share(node: Mapping[str, float], gpu: bool) -> TrialResources:
    """A node's cores and GPUs, divided among as many trials as fit in its memory."""
    cpus, gpus = int(node["CPU"]), int(node.get("GPU", 0)) if gpu else 0
    trials = max(1, min(cpus, int(node["memory"] / _TRIAL_BYTES), _TRIALS_PER_GPU * gpus or cpus))
    return TrialResources(cpus // trials, gpus and math.floor(100 / math.ceil(trials / gpus)) / 100)


def sweep(job: SweepJob, report: Report = lambda doing, done, total: None) -> SweepResult:
    """Run the sweep, reusing stored rounds, and store its result. Call it from the main thread."""
    os.environ.update(_ENVIRONMENT)
    report("starting Ray", 0, 0)
    with local_ray():
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        node = max(nodes, key=lambda resources: resources.get("CPU", 0))
        share, cpus = trial_share(node, job.settings.trainer.gpu is not False), int(node["CPU"])
        report("encoding the images, and simulating the current settings", 0, 0)
        # With any retries at all, Ray repeats for ever a task that it kills for memory.
        alone = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus, max_calls=1, max_retries=0)
        try:
            budgets = ray.get(alone(prepare).remote(job, cpus))
            run = partial(_run_trials, job, budgets, share, report)
            outcome = decide(job.request, job.settings.selection, budgets, run)
            report("training on every label, to time the trials", 0, 0)
            outcome = ray.get(alone(time_trials).remote(job, outcome, cpus))
        except ray.exceptions.OutOfMemoryError:
            raise  # for `local_ray` to explain
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), CerealsError | OSError):
                raise cause from None
            raise CerealsError(f"a trial failed; the same command resumes: {error}") from None
    job.store.put(job.outcome_key, outcome.model_dump_json().encode())
    return outcome


def _run_trials(
    job: SweepJob,
    budgets: SweepBudgets,
    share: TrialResources,
    report: Report,
    grid: list[tuple[SelectionSettings, int]],
    stopping: bool,
) -> list[Sequence[float]]:
    """Simulate each (settings, seed) with Tune, and return its scores; `stopping` ends laggards."""
    from ray import tune

    doing = "trying settings" if stopping else "testing the leader on new seeds"
    scores: dict[tuple[SelectionSettings, int], Sequence[float]] = {}

    class Progress(tune.Callback):
        def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            scores[trial.config["trial"]] = trial.last_result["scores"]
            report(doing, len(scores), len(grid))

        def __reduce__(self) -> tuple[type, tuple[()]]:
            return tune.Callback, ()  # Tune pickles its callbacks, and a progress bar holds a lock

    report(doing, 0, len(grid))
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # a trial's error is raised below
    trainable = tune.with_parameters(run_trial, job=job, budgets=budgets, threads=share.cpus)
    # Rounds are in the store, so Tune's own files need be neither shared nor kept.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        results = tune.Tuner(
            tune.with_resources(trainable, {"cpu": share.cpus, "gpu": share.gpus}),
            param_space={"trial": tune.grid_search(grid)},
            tune_config=tune.TuneConfig(
                reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                stop=lambda trial_id, result: stopping and budgets.is_behind(result["scores"]),
                callbacks=[Progress()],
                failure_config=tune.FailureConfig(fail_fast=True),
                verbose=0,
            ),
        ).fit()
        for error in results.errors:
            raise error
    return [scores[trial] for trial in grid]
