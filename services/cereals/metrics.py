"""What the services count as they work. Every label takes a small, fixed set of values."""

from prometheus_client import Counter, Gauge, Histogram

GRPC_REQUESTS = Counter(
    "cereals_grpc_requests", "Finished gRPC calls.", ["service", "method", "code"]
)
GRPC_SECONDS = Histogram(
    "cereals_grpc_seconds",
    "Duration of gRPC calls.",
    ["service", "method"],
    buckets=(0.005, 0.02, 0.05, 0.1, 0.25, 1, 5, 30, 120),
)
MAPS_OPENED = Counter("cereals_selector_maps_opened", "Maps that the selector had to read.")
STEP_SECONDS = Histogram(
    "cereals_round_step_seconds",
    "Duration of the finished steps of rounds.",
    ["step"],
    buckets=(1, 10, 60, 300, 1800, 7200, 43200),
)
ROUND_FAILURES = Counter("cereals_round_failures", "Attempts at a step of a round that failed.")

# Ray runs several processes to a pod, and they come and go, so none of them can own a port.
# These metrics are in no registry: each process writes them to PROMETHEUS_MULTIPROC_DIR, and
# `telemetry` serves their sum.
IN_RAY = ("cereals_scorer_", "cereals_trainer_")
IMAGES_SCORED = Counter("cereals_scorer_images", "Images scored.", registry=None)
IMAGES_SET_ASIDE = Counter(
    "cereals_scorer_set_aside", "Images that could not be scored.", registry=None
)
SHARD_SECONDS = Histogram(
    "cereals_scorer_shard_seconds",
    "Time taken to score a shard.",
    buckets=(1, 5, 15, 60, 300, 1800),
    registry=None,
)
TRAINING_PROGRESS = Gauge(
    "cereals_trainer_progress_ratio",
    "Share of the running retrain that is done.",
    multiprocess_mode="mostrecent",
    registry=None,
)
