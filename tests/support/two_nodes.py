"""A Ray head with two worker nodes, on loopback, serving the scorer of `CEREALS_PROJECT`.

It prints how to reach them, and replaces a dead node whenever it reads a line.
"""

import json
import os
import sys
from pathlib import Path

from cereals.local_ray import contained, free_port
from cereals_common.project import Project

with contained() as folder:
    os.environ["RAY_TMPDIR"] = str(folder)
    import ray
    from ray.cluster_utils import Cluster

    from cereals.scorer import app

    node = {"resources": {"TPU": 0}, "object_store_memory": 100 * 2**20}
    head = {"num_cpus": 0, "dashboard_port": free_port()}
    cluster = Cluster(True, head_node_args=node | head | {"include_dashboard": True})
    for _ in range(2):
        cluster.add_node(num_cpus=3, **node)
    ray.init(cluster.address, log_to_driver=False)
    reach = {
        "RAY_ADDRESS": cluster.address,
        "CEREALS_SCORER__URL": app.start(Project.open(Path(os.environ["CEREALS_PROJECT"]))),
        "METRICS": os.environ["PROMETHEUS_MULTIPROC_DIR"],
    }
    print(json.dumps({k: v for k, v in os.environ.items() if k.startswith("RAY_")} | reach))
    sys.stdout.flush()
    for _ in sys.stdin:
        cluster.add_node(num_cpus=3, wait=False, **node)
