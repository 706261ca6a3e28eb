"""A sweep's labels and store, and the functions that Ray's workers run for it."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cereals.gpus import hide_unreserved_gpus, require_gpu
from cereals_common.data.dataset import open_dataset
from cereals_common.experiments.live_set import LiveSet, Snapshot, take_snapshot
from cereals_common.experiments.overrides import settings_with
from cereals_common.experiments.sweep import SweepBudgets, SweepRequest, SweepResult, scores_of
from cereals_common.project import Project
from cereals_common.settings import Settings
from cereals_common.storage.s3 import S3Store
from cereals_common.storage.store import FolderStore, Store

if TYPE_CHECKING:
    from cereals_common.experiments.oracle import Oracle
    from cereals_common.experiments.simulation import RunConfig


@dataclass(frozen=True)
class SweepJob:
    folder: Path
    """The project's, or for a dataset that of the results."""
    request: SweepRequest
    settings: Settings = field(compare=False)
    labelled: Path | Snapshot = field(compare=False)

    @classmethod
    def of_dataset(
        cls, dataset: Path, out: Path, settings: Settings, request: SweepRequest
    ) -> "SweepJob":
        return cls(out.resolve(), request, _unlimited(settings), dataset.resolve())

    @classmethod
    def of_project(cls, project: Project, request: SweepRequest) -> "SweepJob":
        # The project's rounds are sized for its whole pool.
        settings = settings_with(_unlimited(project.settings), budget={"round": None})
        settings = settings.model_copy(update={"cache_dir": project.cache_dir})
        return cls(project.folder, request, settings, take_snapshot(project))

    @property
    def store(self) -> Store:
        if isinstance(self.labelled, Path):
            return FolderStore(self.folder)
        if url := self.settings.store.url:
            return S3Store(f"{url.rstrip('/')}/sweeps", self.settings.store)
        return FolderStore(Project(self.folder, self.settings).state / "store" / "sweeps")

    @property
    def run_config(self) -> "RunConfig":
        from cereals_common.experiments.simulation import RunConfig

        return RunConfig(self.settings, errors=self.request.errors)

    @property
    def outcome_key(self) -> str:
        digest = hashlib.sha256(self.request.model_dump_json().encode()).hexdigest()
        return f"outcomes/{digest[:20]}.json"


def prepare(job: SweepJob, threads: int) -> SweepBudgets:
    """Encode the images and simulate the current settings, to fix the budgets of all trials."""
    from cereals_common.experiments.trials import survey

    return survey(_oracle(job, threads), job.run_config, job.request.max_clicks)


def run_trial(config: dict[str, Any], job: SweepJob, budgets: SweepBudgets, threads: int) -> None:
    """Simulate one choice of settings and seed, and report its score at each budget to Tune."""
    from ray import tune

    from cereals_common.experiments.trials import points

    curve = points(_oracle(job, threads), job.run_config, *config["trial"])
    scores = []
    for score in scores_of(curve, budgets.start, budgets.budgets):
        scores.append(score)
        tune.report({"scores": tuple(scores)})


def time_trials(job: SweepJob, outcome: SweepResult, threads: int) -> SweepResult:
    """Add each trial's modelled seconds to the outcome, which takes one fit on every label."""
    from cereals_common.experiments.trials import with_times

    return with_times(_oracle(job, threads), job.run_config, outcome)


def _unlimited(settings: Settings) -> Settings:
    """The settings with no total budget and no stopping rule."""
    stop = {"target_miou": None, "plateau_rounds": None}
    return settings_with(settings, budget={"total": None}, stop=stop)


@cache
def _oracle(job: SweepJob, threads: int) -> "Oracle":
    """The oracle that answers from the job's labels, loaded once for all of a worker's trials."""
    import torch

    from cereals_common.experiments.oracle import Oracle, feature_cache

    hide_unreserved_gpus()
    if job.settings.trainer.gpu is True:
        require_gpu()
    torch.set_num_threads(threads)
    features = feature_cache(job.settings)
    if isinstance(job.labelled, Path):
        return Oracle(open_dataset(job.labelled, job.settings), features, job.store)
    return Oracle(LiveSet(Project(job.folder, job.settings), job.labelled), features, job.store)
