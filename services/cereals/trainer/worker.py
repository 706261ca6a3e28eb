"""What each Ray Train worker does. Only a worker loads torch."""

import uuid
from datetime import timedelta
from typing import Any

from cereals.gpus import hide_unreserved_gpus, require_gpu
from cereals.local_ray import LOOPBACK, free_port, node_cores
from cereals_common.errors import CerealsError, DownloadError, UnavailableError
from cereals_common.project import Project
from cereals_common.settings.deployment import host_and_port


def work(config: dict[str, Any]) -> str | None:
    """Run one worker's part of a fit. An error that no restart would mend is returned as text."""
    hide_unreserved_gpus()
    import ray.train
    import torch

    from cereals import metrics
    from cereals.trainer.fit import fit_ordered

    context = ray.train.get_context()
    torch.set_num_threads(max(1, node_cores() // context.get_local_world_size()))
    try:
        project, leads = Project.open(config["folder"]), context.get_world_rank() == 0
        if project.settings.trainer.gpu is True:
            require_gpu()
        if context.get_world_size() > 1:
            _join_workers(context.get_world_rank(), context.get_world_size(), config["scratch"])
        fit_ordered(project, config["model_id"], leads, metrics.TRAINING_PROGRESS.set)
    except DownloadError as error:  # each new pod downloads, so the hub is a dependency
        raise UnavailableError(str(error)) from None
    except CerealsError as error:
        # Ray Train stops the other workers only if one raises; they would wait for this one.
        if isinstance(error, UnavailableError) or context.get_world_size() > 1:
            raise
        return str(error)
    return None


def _join_workers(rank: int, workers: int, scratch: str) -> None:
    """Form the workers' torch process group: through a file on one machine, or else TCP."""
    import ray
    import torch.distributed
    from ray.train.collective import broadcast_from_rank_zero

    address = ray.util.get_node_ip_address()
    if address == LOOPBACK:
        rendezvous = f"file://{scratch}/{uuid.uuid4().hex}"
    else:
        rendezvous = f"tcp://{host_and_port(address, free_port())}"
    torch.distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if ray.get_gpu_ids() else "gloo",
        init_method=broadcast_from_rank_zero(rendezvous),
        rank=rank,
        world_size=workers,
        timeout=timedelta(hours=1),
    )
