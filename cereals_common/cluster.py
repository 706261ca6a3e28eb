"""Settings for running retrains and sweeps on Kubernetes."""

from pathlib import Path

from pydantic import PositiveFloat

from cereals_common.section import Section


class KubernetesSettings(Section):
    job_template: Path | None = None
    """The RayJob from which each retrain and sweep is made. Unset, they run on a local Ray."""

    start_timeout_seconds: PositiveFloat = 1800
    """How long a job may wait for its pods, a new GPU node included, before it is given up."""

    poll_seconds: PositiveFloat = 5
    """How often a job's state is read."""
