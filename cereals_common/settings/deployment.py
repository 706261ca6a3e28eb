"""Settings for where data is kept and where the services run."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr

from cereals_common.settings.section import Section

Port = Annotated[int, Field(ge=0, le=65535)]


def host_and_port(host: str, port: int) -> str:
    """HOST:PORT, with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class LedgerSettings(Section):
    """The database that records images, tasks, annotations and charges."""

    url: SecretStr | None = None
    """Such as `postgresql://user:password@host/database`. Unset: SQLite in the project's folder."""
    password: SecretStr | None = None
    """The password, where the URL has none."""


class S3Settings(Section):
    endpoint: str = "https://s3.amazonaws.com"
    """The S3 server, such as `http://minio:9000`."""
    region: str = "us-east-1"
    """The region in which a bucket is made, or looked for first."""
    access_key: SecretStr | None = None
    """The access key."""
    secret_key: SecretStr | None = None
    """The secret key."""
    workload_identity: bool = False
    """Ask the platform for credentials, in place of keys."""
    ca_file: Path | None = None
    """The certificate of a private authority that signed the server's."""


class StoreSettings(S3Settings):
    """Where labelled images, maps and models are kept."""

    url: str | None = Field(default=None, pattern=r"^s3://[^/]+")
    """Such as `s3://bucket/prefix`. Unset: a folder in the project's folder."""


class SourceSettings(S3Settings):
    """Where pool images come from. A bucket with no credentials here takes the store's."""

    url: str
    """A folder, or `s3://bucket/prefix`."""
    every: PositiveInt = 1
    """Take every Nth image of each folder, in the order of their names."""


class TrainerSettings(Section):
    """Ray Train."""

    workers: PositiveInt = 1
    """Data-parallel workers."""
    gpu: bool | Literal["auto"] = "auto"
    """Whether each worker takes a GPU. `auto`: if Ray has one when the fit starts."""
    light_fits: Literal["scorer", "ray-train"] = "scorer"
    """Where a round fits the head of a frozen encoder, with one worker. The scorer is running
    already, but needs the ledger; Ray Train starts anew each time, in a cluster as a RayJob."""


class ScorerSettings(Section):
    """Ray Serve."""

    url: str | None = None
    """The address of a running scorer. Unset, one is started on a local Ray."""
    min_replicas: NonNegativeInt = 1
    """Replicas kept while nothing is scored."""
    max_replicas: PositiveInt = 1
    """Replicas that share a round's shards."""
    cpus: NonNegativeFloat = 0
    """Cores that Ray reserves for a replica. With 0 it uses its machine's, and blocks no fit."""
    gpus: NonNegativeFloat | None = None
    """GPUs that Ray reserves for a replica. Unset: one, if Ray has any. It is then shared with
    the trainer, or with several replicas given back between rounds."""
    shard_size: int = Field(default=2048, ge=1, le=100_000)
    """The most images in a shard."""


class SelectorSettings(Section):
    """The gRPC service that ranks regions."""

    host: str = "127.0.0.1"
    """The address on which it listens."""
    port: Port = 50052
    """Its port under `cereals serve`."""
    address: str | None = None
    """HOST:PORT of a running selector. Unset, the coordinator starts its own."""


class ConsoleSettings(Section):
    """The web pages that show the campaign."""

    host: str = "127.0.0.1"
    """The address on which it listens."""
    port: Port = 8470
    """Its port; 0 takes any free one."""
    token: SecretStr | None = Field(default=None, min_length=16)
    """What people sign in with. Unset, one is made and kept in the project's folder."""


class LabellerSettings(Section):
    """The web page on which people answer questions."""

    host: str = "127.0.0.1"
    """The address on which it listens."""
    port: Port = 8090
    """Its port; 0 takes any free one. A browser keeps unsent answers for each port apart."""
    url: str | None = None
    """The address at which vendors reach it, for the links that `cereals vendor add` prints."""


class MetricsSettings(Section):
    """The plain HTTP port for `/metrics` and `/healthz`."""

    host: str = "127.0.0.1"
    """The address on which it listens."""
    port: Port = 0
    """Its port; 0 takes any free one."""


class KubernetesSettings(Section):
    job_template: Path | None = None
    """The RayJob from which each retrain and sweep is made. Unset, they run on a local Ray."""

    start_timeout_seconds: PositiveFloat = 1800
    """How long a job may wait for its pods, a new GPU node included, before it is given up."""

    poll_seconds: PositiveFloat = 5
    """How often a job's state is read."""
